"""Loading the earlier nights, and what was accepted, as plain data."""

import getpass
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from nightring.analysis.fleet import Fleet
from nightring.analysis.trends.nights import Acceptance, FleetNight, Night
from nightring.analysis.trends.series import History
from nightring.errors import UserError
from nightring.runs import catalogue, digest
from nightring.runs.records import load_record, save_record
from nightring.runs.store import RunStore
from nightring.wording import listing

_ACCEPTED = "accepted"  # a folder beside the runs, with one file for each acceptance
N = TypeVar("N", bound=FleetNight)


def load_nights(runs: Path, skip: str = "") -> tuple[list[Night], list[str]]:
    """Every site's nights, oldest first; and a sentence for each damaged run."""
    return _load(digest.load, runs, None, skip)


def load_fleet(runs: Path, site: str | None) -> tuple[Fleet, list[str]]:
    """That of a site; by default, of the latest run on a cluster. It reads no figures."""
    nights, damaged = _load(digest.load_parts, runs, site)
    nights = [night for night in nights if night.origin != "local"]
    if nights and site is None:
        latest = next((n for n in reversed(nights) if n.origin == "cluster"), nights[-1])
        nights = [night for night in nights if night.site == latest.site]
    return Fleet(nights, _acceptances(runs, damaged), time.time()), damaged


def load_local_nights(runs: Path, site: str | None) -> list[FleetNight]:
    """The runs on one machine, which are part of no fleet."""
    return [night for night in _load(digest.load_parts, runs, site)[0] if night.origin == "local"]


def _load(
    read: Callable[[Path], N], runs: Path, site: str | None, skip: str = ""
) -> tuple[list[N], list[str]]:
    nights, damaged = [], []
    for folder in catalogue.folders(runs):
        try:
            night = read(folder) if folder.name != skip else None
            if night and site in (None, night.site):
                nights.append(night)
        except (UserError, OSError) as error:
            damaged.append(f"Run {folder.name} is left out of the history: {error}")
    return sorted(nights, key=lambda night: night.order), damaged


def load_history(store: RunStore) -> History:
    """The runs of its site that began before this one."""
    runs, mine = store.folder.parent, digest.heading(store)
    every, damaged = load_nights(runs, skip=mine.run)
    earlier = [night for night in every if night.order < mine.order]
    nights = [night for night in earlier if night.site == mine.site]
    sites = mine.site, catalogue.IMPORTED_SITE
    imported = [night for night in earlier if night.origin == "logs" and night.site in sites]
    damaged += (
        f"Run {night.run} is damaged: it has no figures for {listing(night.lost)}. "
        "Restore its files."
        for night in nights
        if night.lost
    )
    return History(nights, _acceptances(runs, damaged), damaged, imported)


def _acceptances(runs: Path, damaged: list[str]) -> list[Acceptance]:
    """A sentence is added to `damaged` for each that cannot be read."""
    accepted = []
    for path in sorted((runs / _ACCEPTED).glob("*.json")):
        try:
            if acceptance := load_record(path, Acceptance):
                accepted.append(acceptance)
        except UserError:
            damaged.append(f"{path} is damaged. Remove it, and accept that task or node again.")
    return accepted


def save_acceptance(
    runs: Path, name: str, series: str, night: FleetNight, reason: str, until: float | None
) -> None:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    acceptance = Acceptance(series, night.run, night.at, reason, user, time.time(), until, name)
    save_record(runs / _ACCEPTED / f"{catalogue.new_id(name, acceptance.at)}.json", acceptance)
