"""One notice for each run: whether to speak, and keeping it until every channel has it.

It waits in the run's folder as notice-kept.json, and becomes notice.json once it is delivered.
"""

import os
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from nightring.analysis.review import Review
from nightring.analysis.view import news
from nightring.analysis.view.status import Status
from nightring.errors import Say, UserError
from nightring.runs import catalogue, lock
from nightring.runs.records import load_record, save_record
from nightring.runs.store import RunStore
from nightring.secrets import hide, secrets_in
from nightring.suites.load import load_site
from nightring.suites.site import Site
from nightring.wording import plain
from nightring.workflows.channels import Tone, find_channels, ping

KEPT, SENT = "notice-kept.json", "notice.json"
_FRESH_S = 86400.0  # an older heartbeat would vouch for a night that it knows nothing of
LOOK_BACK = 30  # runs


@dataclass(frozen=True)
class Notice:
    site_file: str
    at: float
    title: str
    body: str
    tone: Tone | None  # None: there is only a heartbeat to send
    heartbeat: bool = False  # still to be called
    reached: tuple[str, ...] = ()  # the channels' keys


def keep(store: RunStore, site: Site, review: Review, status: Status, heartbeat: bool) -> None:
    """Store the run's notice, unless it has one or there is nothing to send."""
    run, settings = store.run, site.notify
    heartbeat = heartbeat and settings.heartbeat is not None
    if any((store.folder / name).exists() for name in (KEPT, SENT)):
        return
    word, tone = _news(store, review, status, settings.when) if settings.urls else ("", None)
    if not (tone or heartbeat):
        return
    secrets = [
        *(url.get_secret_value() for url in (*settings.urls, settings.heartbeat) if url),
        *secrets_in(os.environ | site.env).values(),
    ]
    title = f"{word}: {status.subject}"
    lines = [*status.lines(), f"Run: {store.folder}"]
    if bad := [f"{plain(name)} ({run.results[name].verdict})" for name in news.not_passed(run)]:
        lines.append(f"Did not pass: {', '.join(bad)}")  # last, as a channel may cut the notice
    body = hide("\n".join(lines), secrets)
    at = run.info.ended_at or time.time()
    save_record(store.folder / KEPT, Notice(str(site.file), at, title, body, tone, heartbeat))


def _news(store: RunStore, review: Review, status: Status, when: str) -> tuple[str, Tone | None]:
    run, verdict = store.run, status.verdict
    if when == "never" or (when == "bad" and news.was_called_off(run) and not review.at_fault):
        return "", None
    if verdict == "failed" and news.has_only_known_faults(status.items):
        return "FAILED, NOTHING NEW", "warning"
    if verdict != "passed":
        return status.banner, "failure" if verdict == "failed" else "warning"
    if review.at_fault:  # nobody reads a night's terminal
        return f"{status.banner}, WITH A NODE AT FAULT", "warning"
    earlier = [other.run for other in islice(catalogue.alike(store, earlier=True), LOOK_BACK)]
    # Two hunts may be of other nodes, so only suites are compared.
    have_tasks_recovered = run.info.kind == "suite" and news.has_recovered(run, earlier)
    if not (have_tasks_recovered or review.fleet.closed or news.follows_bad_fleet(review)):
        return status.banner, "success" if when == "always" else None
    if any(not fault.is_waived for fault in news.unmended(review)):
        return f"{status.banner}, WITH A FAULT STILL OPEN", "warning"
    is_whole = news.is_a_recovery(review, have_tasks_recovered, earlier)
    return "RECOVERED" if is_whole else status.banner, "success"


def kept(runs: Path) -> list[Path]:
    """The folders of the runs whose notice has yet to arrive, oldest first."""
    return catalogue.folders(runs, holding=KEPT)


def deliver(runs: Path, say: Say, held: Path | None = None) -> None:
    """Send what is kept. `held` is a run whose lock the caller has."""
    failed: set[str] = set()  # these get nothing newer, so that notices arrive in order
    for folder in kept(runs):
        try:
            with nullcontext() if folder == held else lock.driving(folder):
                _deliver(folder, failed, say)
        except lock.Busy:
            continue
        except (UserError, OSError) as error:
            say(f"Warning: the notice of {folder.name} is kept: {error}")


def _deliver(folder: Path, failed: set[str], say: Say) -> None:
    if (notice := load_record(folder / KEPT, Notice)) is None:
        return
    site = load_site(Path(notice.site_file))
    channels, faults = find_channels(site) if notice.tone else ([], [])
    for channel in (channel for channel in channels if channel.key not in notice.reached):
        assert notice.tone
        pdf = folder / "report.pdf"
        if channel.key not in failed and channel.send(notice.title, notice.body, notice.tone, pdf):
            notice = replace(notice, reached=(*notice.reached, channel.key))
            save_record(folder / KEPT, notice)
            say(f"Sent to {channel.name}: {notice.title}")
        else:
            failed.add(channel.key)
            faults.append(f"{channel.name} did not take it.")
    if notice.heartbeat and (url := site.notify.heartbeat) and time.time() < notice.at + _FRESH_S:
        if "heartbeat" not in failed and ping(url.get_secret_value()):
            save_record(folder / KEPT, replace(notice, heartbeat=False))
        else:
            failed.add("heartbeat")
            faults.append("The heartbeat URL did not answer.")
    if faults:
        raise UserError(f"{' '.join(faults)} `nightring schedule check` sends it again.")
    (folder / KEPT).replace(folder / SENT)
