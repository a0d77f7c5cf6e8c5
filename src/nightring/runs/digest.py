"""What a run stores for later ones as it closes. Readers never write either file.

parts.json says how each part did in each test. digest.json is a cache of the run's Night, with
which a year of history loads quickly.
"""

import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightring import files
from nightring.analysis import parts
from nightring.analysis.figures import curves
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.trends.nights import FleetNight, Night, pack
from nightring.errors import UserError
from nightring.model import MEASURED, PartResult
from nightring.runs.figures import StoredFigures
from nightring.runs.records import adapter, load_record, save_record
from nightring.runs.store import RunStore

FILE, PARTS = "digest.json", "parts.json"
_LAYOUT = "5"  # raise it when a digest would come out differently
_WITH_FIGURES = ("0.1.0 2", "3", "4")  # layouts that are right only in their figures


@dataclass(frozen=True)
class _Digest:
    stamp: str
    night: Night


@dataclass(frozen=True)
class _FleetDigest:
    stamp: str
    night: FleetNight


@dataclass(frozen=True)
class _Parts:
    rows: list[PartResult]


def _stamp(folder: Path, layout: str = _LAYOUT) -> str:
    """With a checksum of run.json, which survives a copy; less `ended_at`, which comes last."""
    stored = re.sub(rb'"ended_at": [\w.]+', b"", (folder / "run.json").read_bytes())
    return f"{layout} {zlib.crc32(stored)}"


def save(store: RunStore) -> None:
    hunts = store.hunt_reports()
    results = list(parts.part_results(store.run, hunts))
    save_record(store.folder / PARTS, _Parts(results), indent=None)
    night = _with_parts(_with_figures(store), store, results, hunts)
    if not night.lost:  # or its figures would not count again once they are restored
        digest = _Digest(_stamp(store.folder), night)
        files.write(store.folder / FILE, adapter(_Digest).dump_json(digest))


def load(folder: Path, store: RunStore | None = None) -> Night:
    """A run's night, from its other files if its digest is missing, stale or damaged."""
    night: Night | None = None
    with suppress(OSError, ValueError):
        digest: _Digest = adapter(_Digest).validate_json((folder / FILE).read_bytes())
        layout = digest.stamp.rpartition(" ")[0]
        if layout in (_LAYOUT, *_WITH_FIGURES) and digest.stamp == _stamp(folder, layout):
            night = replace(digest.night, run=folder.name)
            if layout == _LAYOUT:
                return night
    store = store or RunStore(folder)
    night = night or _with_figures(store)
    return _with_parts(night, store, part_results(store), store.hunt_reports())


def load_parts(folder: Path) -> FleetNight:
    """The same without the benchmarks' figures, which is much quicker."""
    with suppress(OSError, ValueError):
        digest: _FleetDigest = adapter(_FleetDigest).validate_json((folder / FILE).read_bytes())
        if digest.stamp == _stamp(folder):
            return replace(digest.night, run=folder.name)
    store = RunStore(folder)
    return _with_parts(heading(store), store, part_results(store), store.hunt_reports())


def so_far(store: RunStore, ending: Mapping[str, HuntReport] | None = None) -> FleetNight:
    """Of an open run. `ending` has the report of a hunt that is being judged, by its task."""
    hunts = {**store.hunt_reports(), **(ending or {})}
    return _with_parts(heading(store), store, list(parts.part_results(store.run, hunts)), hunts)


def part_results(store: RunStore) -> list[PartResult]:
    """As they were stored. Those of an open run, or of the first release, are worked out."""
    with suppress(UserError):
        if store.run.info.ended_at and (stored := load_record(store.folder / PARTS, _Parts)):
            return stored.rows
    return list(parts.part_results(store.run, store.hunt_reports()))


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


def _with_parts(
    night: Night, store: RunStore, results: Sequence[PartResult], hunts: Mapping[str, HuntReport]
) -> Night:
    info = store.run.info
    nodes = info.cluster.nodes if info.cluster else ()
    attempts = (attempt for tried in store.run.attempts.values() for attempt in tried)
    warnings = (warning for a in attempts if a.health for warning in a.health.warnings)
    return replace(
        night,
        warnings=tuple(dict.fromkeys(warnings)),
        origin="logs" if info.holds_given_logs else "local" if info.is_local else "cluster",
        faults=tuple(result for result in results if result.is_fault),
        others=parts.alike(results),
        suspicion={node: held for hunt in hunts.values() for node, held in hunt.suspicion.items()},
        members=pack(node.name for node in nodes),
        out_of_service=tuple(node.name for node in nodes if not node.in_service),
    )
