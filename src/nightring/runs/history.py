"""Loading the earlier nights, and the regressions that were accepted, as plain data."""

from pathlib import Path

from nightring.analysis.trends.nights import Night
from nightring.analysis.trends.series import Acceptance, History
from nightring.errors import UserError
from nightring.runs import catalogue, digest
from nightring.runs.records import load_record, save_record
from nightring.runs.store import RunStore
from nightring.wording import listing

_ACCEPTED = "accepted"  # a folder beside the runs, with one file for each acceptance


def load_nights(runs: Path, site: str | None, skip: str = "") -> tuple[list[Night], list[str]]:
    """A site's nights, or every site's, oldest first; and a sentence for each damaged run."""
    nights, damaged = [], []
    for folder in catalogue.folders(runs):
        try:
            night = digest.load(folder) if folder.name != skip else None
            if night and site in (None, night.site):
                nights.append(night)
        except (UserError, OSError) as error:
            damaged.append(f"Run {folder.name} is left out of the history: {error}")
    return sorted(nights, key=lambda night: night.order), damaged


def load_history(store: RunStore) -> History:
    """The runs of its site that began before this one."""
    runs, mine = store.folder.parent, digest.heading(store)
    nights, damaged = load_nights(runs, mine.site, skip=mine.run)
    nights = [night for night in nights if night.order < mine.order]
    damaged += (
        f"Run {night.run} is damaged: it has no figures for {listing(night.lost)}. "
        "Restore its files."
        for night in nights
        if night.lost
    )
    accepted = []
    for path in sorted((runs / _ACCEPTED).glob("*.json")):
        try:
            if acceptance := load_record(path, Acceptance):
                accepted.append(acceptance)
        except UserError:
            damaged.append(f"{path} is damaged. Remove it, and accept that task again.")
    return History(nights, accepted, damaged)


def save_acceptance(runs: Path, name: str, acceptance: Acceptance) -> None:
    save_record(runs / _ACCEPTED / f"{catalogue.new_id(name, acceptance.at)}.json", acceptance)
