"""What the stored runs know of some nodes: their tests, partners, versions and ports."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from nightring.analysis.fleet import Fleet
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.node_facts import NOT_COUNTED, NodeHistory, NodeTest
from nightring.errors import UserError
from nightring.model import Fault
from nightring.runs import snapshots
from nightring.runs.store import RunStore
from nightring.workflows.ticket import Opened, ticket

MOST_RUNS = 10  # for each node; faults are shown however old they are
_OF_JOB = ("gpu", "cuda", "nccl", "nccl-tests", "jax")
_OF_FIRST_NODE = ("driver", "kernel", "nics", "link_gbps")  # a job reads these on no other


def histories(
    runs: Path,
    fleet: Fleet,
    names: Sequence[str],
    faults: Sequence[Fault],
    most_runs: int = MOST_RUNS,
) -> dict[str, NodeHistory]:
    @cache
    def open_run(name: str) -> Opened:
        store = RunStore(runs / name)
        return store, store.hunt_reports()

    found = {name: NodeHistory() for name in names}
    for night in reversed(fleet.nights):
        wanted = (name for name, history in found.items() if history.runs < most_runs)
        blamed = {row.part.name for row in night.faults}
        took_part = [n for n in wanted if n in blamed or any(g.holds(n) for g in night.others)]
        if not took_part:
            continue
        with suppress(UserError):  # the fleet's loading has told what is damaged
            store, hunts = open_run(night.run)
            for name in took_part:
                found[name].runs += 1
                found[name].versions = _versions(store, name) | found[name].versions
            for name, test in _tests(store, hunts, set(took_part)):
                found[name].tests.append(test)
    for name, readings in snapshots.latest(runs, fleet.nights, names).items():
        found[name].snapshot = snapshot = readings.latest
        own = {"kernel": snapshot.kernel, "driver": snapshot.driver}
        found[name].versions |= {key: value for key, value in own.items() if value}
    for fault in (fault for fault in faults if fault.part.name in found):
        found[fault.part.name].tickets.append(ticket(runs, open_run, fleet, fault))
    for fault in reversed(fleet.all_faults):
        if fault.closed_at is not None and fault.part.name in found:
            found[fault.part.name].closed.append(fault)
    return found


def _versions(store: RunStore, node: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for attempt in (a for tried in store.run.attempts.values() for a in tried if node in a.hosts):
        names = _OF_JOB + _OF_FIRST_NODE if attempt.hosts[0] == node else _OF_JOB
        found |= {name: attempt.facts[name] for name in names if name in attempt.facts}
    return found


def _tests(
    store: RunStore, hunts: Mapping[str, HuntReport], nodes: set[str]
) -> Iterator[tuple[str, NodeTest]]:
    run, name = store.run, store.folder.name
    at = run.info.started_at
    for task in run.info.tasks:
        for label, test, usual in hunts[task.name].every_test() if task.name in hunts else ():
            for node in nodes.intersection(test.nodes):
                partners = tuple(other for other in test.nodes if other != node)
                result = test.failure or ("low" if test.low else "passed")
                if hunts[task.name].has_other_cause(test, node):
                    result += NOT_COUNTED
                yield (
                    node,
                    NodeTest(name, at, task.name, partners, result, test.busbw, usual, label),
                )
        for attempt in run.tried(task) if task.kind == "benchmark" else ():
            for node in nodes.intersection(attempt.hosts) if attempt.outcome else ():
                assert attempt.outcome
                partners = tuple(other for other in attempt.hosts if other != node)
                result = "low" if attempt.outcome.watch else attempt.outcome.verdict
                figure = attempt.outcome.bandwidth
                busbw = figure.busbw if figure else None
                yield node, NodeTest(name, at, task.name, partners, result, busbw, None)
