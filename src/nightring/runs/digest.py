"""What a run stores for later ones as it closes. Readers never write either file.

parts.json says how each part did in each test. digest.json is a cache of the run's Night, with
which a year of history loads quickly.
"""

import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightring import files
from nightring.analysis import fleet
from nightring.analysis.figures import curves
from nightring.analysis.trends.nights import Night
from nightring.errors import UserError
from nightring.model import MEASURED, PartResult
from nightring.runs.figures import StoredFigures
from nightring.runs.records import adapter, load_record, save_record
from nightring.runs.store import RunStore

FILE, PARTS = "digest.json", "parts.json"
_LAYOUT = 3  # raise it when a digest would come out differently
_FIRST_LAYOUT = "0.1.0 2"  # has the right figures, but counts every node of a job as tested


@dataclass(frozen=True)
class _Digest:
    stamp: str
    night: Night


@dataclass(frozen=True)
class _Parts:
    results: list[PartResult]


def _checksum(folder: Path) -> int:
    """Of run.json, so that it survives a copy; less `ended_at`, which is stored last."""
    return zlib.crc32(re.sub(rb'"ended_at": [\w.]+', b"", (folder / "run.json").read_bytes()))


def save(store: RunStore) -> None:
    results = list(fleet.part_results(store.run, store.hunt_reports()))
    save_record(store.folder / PARTS, _Parts(results), indent=None)
    night = _with_parts(_with_figures(store), store, results)
    digest = _Digest(f"{_LAYOUT} {_checksum(store.folder)}", night)
    if not night.lost:  # or its figures would not count again once they are restored
        files.write(store.folder / FILE, adapter(_Digest).dump_json(digest))


def load(folder: Path, store: RunStore | None = None) -> Night:
    """A run's night, from its other files if its digest is missing, stale or damaged."""
    night: Night | None = None
    with suppress(OSError, ValueError):
        digest: _Digest = adapter(_Digest).validate_json((folder / FILE).read_bytes())
        layout, _, checksum = digest.stamp.rpartition(" ")
        if checksum == str(_checksum(folder)) and layout in (str(_LAYOUT), _FIRST_LAYOUT):
            night = replace(digest.night, run=folder.name)
            if layout != _FIRST_LAYOUT:
                return night
    store = store or RunStore(folder)
    return _with_parts(night or _with_figures(store), store, part_results(store))


def part_results(store: RunStore) -> list[PartResult]:
    """As they were stored. Those of an open run, or of the first release, are worked out."""
    with suppress(UserError):
        if store.run.info.ended_at and (parts := load_record(store.folder / PARTS, _Parts)):
            return parts.results
    return list(fleet.part_results(store.run, store.hunt_reports()))


def heading(store: RunStore) -> Night:
    """A run's night with nothing measured yet."""
    info = store.run.info
    partition = info.cluster.partition if info.cluster else store.site.partition
    return Night(store.folder.name, info.started_at, info.site, partition, store.run.on_cpus)


def _with_figures(store: RunStore) -> Night:
    run, figures, readings = store.run, StoredFigures(store), []
    for task in run.info.benchmarks if run.info.kind != "hunt" else ():
        if (attempt := run.standing(task)) and run.outcome(task).verdict in MEASURED:
            readings.append(curves.read(task, attempt, figures.load(task, attempt)))
    return replace(
        heading(store),
        readings={reading.task: reading for reading in readings if reading.curves},
        lost=tuple(reading.task for reading in readings if not reading.curves),
    )


def _with_parts(night: Night, store: RunStore, results: Sequence[PartResult]) -> Night:
    tested = () if store.run.info.is_local else fleet.tested_nodes(results)
    return replace(night, tested=tested, faults=tuple(r for r in results if r.is_fault))
