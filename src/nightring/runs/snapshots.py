"""Reading stored snapshots: an attempt's, or each node's latest."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from nightring.analysis.trends.nights import FleetNight
from nightring.errors import UserError
from nightring.hardware import FILE, Readings
from nightring.runs.records import adapter, damaged
from nightring.runs.store import RunStore

_MOST_TRIES = 3  # runs that are opened for a node whose snapshots are missing or damaged
_NODE = re.compile(rb'\{"node":"([^"]*)"')


def load(folder: Path, nodes: Collection[str]) -> dict[str, Readings] | None:
    """Of these nodes, in an attempt's folder. None if it took no snapshots."""
    path, wanted, found = folder / FILE, {node.encode() for node in nodes}, {}
    try:
        with gzip.open(path) as lines:
            for line in lines:
                if (name := _NODE.match(line)) and name[1] in wanted:
                    readings: Readings = adapter(Readings).validate_json(line)
                    found[readings.node] = readings
    except FileNotFoundError:
        return None
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise damaged(path, str(error).partition("\n")[0]) from None
    return found


def of_run(store: RunStore, nodes: Collection[str]) -> dict[str, Readings]:
    """The latest of each of these nodes. A damaged file is passed over."""
    found: dict[str, Readings] = {}
    run = store.run
    read = [(task, a) for task in run.info.tasks for a in run.tried(task) if a.health]
    for task, attempt in sorted(read, key=lambda entry: entry[1].ended_at or 0):
        if wanted := set(attempt.hosts).intersection(nodes):
            with suppress(UserError):
                found |= load(store.path(task, attempt.number), wanted) or {}
    return found


def latest(runs: Path, nights: Sequence[FleetNight], nodes: Collection[str]) -> dict[str, Readings]:
    """Each node's latest in these nights, which are oldest first."""
    found: dict[str, Readings] = {}
    left, tries = set(nodes), Counter[str]()
    for night in reversed(nights):
        if not left:
            break
        if wanted := night.nodes_in("snapshot") & left:
            with suppress(UserError):  # the history says which runs are damaged
                found |= of_run(RunStore(runs / night.run), wanted)
            tries.update(wanted)
            left = {node for node in left if node not in found and tries[node] < _MOST_TRIES}
    return found
