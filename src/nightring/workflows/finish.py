"""Closing a run: its report, telling the operator, and tidying up."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

from nightring import files
from nightring.analysis.review import Review
from nightring.analysis.summary import Summary, summarise
from nightring.errors import Say, SchedulerError, UserError, say_nothing
from nightring.model import RunInfo, Service
from nightring.runs import digest, retention
from nightring.runs.catalogue import alike, is_superseded, schedule_folders
from nightring.runs.store import RunStore
from nightring.schedulers import client
from nightring.suites.load import load_site
from nightring.suites.site import Site
from nightring.workflows import notices
from nightring.workflows.report import load_review, write_report

Act = Callable[[RunStore], Service]  # drains or resumes nodes, by the results of a run


def finish(store: RunStore, say: Say = say_nothing, act: Act | None = None) -> Summary:
    """Safe to repeat. The run counts as open, for `resume`, until its report is written."""
    info = store.run.info = replace(store.run.info, ended_at=store.run.info.ended_at or time.time())
    site = Site()
    if info.kind != "import":
        with _warning("nobody was told of this run", say):
            site = current_site(store)
    digest.save(store)
    if act:
        store.save_service(act(store))
    review = load_review(store, closing=True)
    summary = summarise(review)
    try:
        write_report(store, review, summary)
    finally:  # a bad night must be heard of even if it has no PDF
        with _warning("the metrics were not copied", say):
            _export_metrics(store, site, review)
        with _warning("nobody was told of this run", say):
            _notify(store, site, review, summary, say)
    if info.scheduled:
        drop_turns(info)
    store.save_info(info)
    retention.tidy(store.folder.parent, info.site, site.retention, time.time(), say)
    return summary


def current_site(store: RunStore) -> Site:
    """The run's site file as it is now, for what a run may not store, such as notice URLs."""
    path = store.run.info.site_file
    return load_site(Path(path)) if path else Site()


def turn_name(info: RunInfo) -> str:
    """Of the jobs in which a scheduled run's coordinator takes its turns."""
    return f"nightring-{info.id.rpartition('-')[2]}-turn"


def drop_turns(info: RunInfo) -> None:
    with suppress(SchedulerError):  # a turn with nothing to do ends at once
        client.cancel(turn_name(info), "--state=PENDING")


@contextmanager
def _warning(what: str, say: Say) -> Iterator[None]:
    """What goes wrong here changes no verdict."""
    try:
        yield
    except (UserError, OSError) as error:
        say(f"Warning: {what}: {error}")


def _notify(store: RunStore, site: Site, review: Review, summary: Summary, say: Say) -> None:
    info, runs = store.run.info, store.folder.parent
    if site.notify.urls or site.notify.heartbeat:
        is_night = info.scheduled or not schedule_folders(runs)  # or it would hide one that died
        began = info.kind == "suite" and info.cluster is not None
        notices.keep(store, site, review, summary, heartbeat=is_night and began)
        notices.deliver(runs, say, held=store.folder)


def _export_metrics(store: RunStore, site: Site, review: Review) -> None:
    from nightring.analysis.report.metrics import metrics

    info = store.run.info
    if not site.textfile_dir or (info.is_local and schedule_folders(store.folder.parent)):
        return
    hides = review.verdict != "failed" and _is_partial(store)
    if not (hides or is_superseded(store)):
        name = f"nightring-{files.slug(info.site)}-{files.slug(info.suite)}.prom"
        files.publish(Path(site.textfile_dir, name), metrics(review))


def _is_partial(store: RunStore) -> bool:
    """Whether it was picked by hand from a suite, whose other tasks may still be bad."""
    info = store.run.info
    mine = _planned(info)
    earlier = (other.run.info for other in islice(alike(store, earlier=True), notices.LOOK_BACK))
    same = takewhile(lambda other: other.suite_settings == info.suite_settings, earlier)
    return not info.scheduled and any(mine < _planned(other) for other in same)


def _planned(info: RunInfo) -> set[str]:
    return {task.name for task in info.tasks if not task.follows}
