"""Asking nodes for their snapshots: on the host, with a shell, and within a time limit."""

import gzip
import json
import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path

from nightring import files
from nightring.analysis.hardware.reading import read_snapshot
from nightring.driver import inventory
from nightring.driver.launch import Command, on_each_node
from nightring.driver.ranks import Ranks
from nightring.hardware import FILE, NodeSnapshot, Readings
from nightring.model import Launch

# The functions of snapshot.sh, and the seconds that each may take.
EVERYTHING = {"files": 10, "kernel_log": 5, "smi": 30}
FILES_ONLY = {"files": 5}
START_S = 5.0  # with no word from any node, before those that have not begun are given up
_LINE = re.compile(r"(\d+/ *\d+): (.*)")  # our label for the srun, and its label for the node


def _launch(reads: Mapping[str, int], root: Path = Path("/")) -> Launch:
    lines = ['cd "$2" && echo "@node ${SLURMD_NODENAME:-here}"']
    for read, seconds in reads.items():
        lines.append(f'timeout -s KILL {seconds} sh -c "$1 {read}"; echo "@{read} $?"')
    lines.append("echo @end")
    return Launch(("/bin/sh", "-c", "\n".join(lines), "snapshot", inventory.script(), str(root)))


def of_nodes(
    hosts: Sequence[str],
    give_up: Callable[[], bool] = lambda: False,
    together: bool = True,
    reads: Mapping[str, int] = EVERYTHING,
) -> dict[str, NodeSnapshot]:
    """Of those that answer. One srun is cheaper, but a dead node may hold up the others in it."""
    sruns = on_each_node(_launch(reads), hosts, os.environ, together) if hosts else []
    labelled = [replace(srun, label=f"{number}/") for number, srun in enumerate(sruns)]
    found = _ask(labelled, len(hosts), sum(reads.values()), give_up)
    return {host: found[host] for host in hosts if host in found}


def of_this_machine(
    reads: Mapping[str, int] = EVERYTHING, root: Path = Path("/")
) -> NodeSnapshot | None:
    command = Command(list(_launch(reads, root).argv), dict(os.environ), "0/0: ")
    return next(iter(_ask([command], 1, sum(reads.values()), lambda: False).values()), None)


def _ask(
    commands: Sequence[Command], nodes: int, limit_s: float, give_up: Callable[[], bool]
) -> dict[str, NodeSnapshot]:
    """It does not wait for the commands to end: one that is stuck in a driver never does."""
    printed, ended, was_cut_off = defaultdict[str, list[str]](list), 0, False
    with suppress(OSError), closing(Ranks(commands, None)) as ranks:
        latest_start = time.monotonic()
        while ended < nodes and not give_up():
            done = ranks.done
            lines = ranks.read(0.05)
            for found in filter(None, map(_LINE.match, lines)):
                latest_start = latest_start if found[1] in printed else time.monotonic()
                printed[found[1]].append(found[2].strip())
                ended += found[2] == "@end"
            patience = START_S + (limit_s if ended < len(printed) else 0)
            if (done and not lines) or time.monotonic() > latest_start + patience:
                break
        was_cut_off = ranks.done or give_up()
        if ended == nodes:
            ranks.wait_for_output_to_end()
        if not ranks.done:
            ranks.signal(signal.SIGTERM)
            ranks.wait_for_output_to_end()
    # A snapshot that was killed halfway lacks devices through no fault of its node.
    kept = (lines for lines in printed.values() if "@end" in lines or not was_cut_off)
    return dict(_snapshots(kept))


def _snapshots(printed: Iterable[list[str]]) -> Iterable[tuple[str, NodeSnapshot]]:
    """A task prolog may print lines before ours."""
    for lines in printed:
        first = next((i for i, line in enumerate(lines) if line.startswith("@node ")), None)
        if first is not None and any(line.startswith("@files ") for line in lines):
            node = lines[first].removeprefix("@node ")
            yield node, read_snapshot(lines[first + 1 :], time.time())


def save(folder: Path, nodes: Iterable[Readings]) -> None:
    lines = "".join(json.dumps(asdict(node), separators=(",", ":")) + "\n" for node in nodes)
    files.write(folder / FILE, gzip.compress(lines.encode(), compresslevel=6))
