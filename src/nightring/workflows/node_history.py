"""What the stored runs know of some nodes: their tests, partners, versions and ports."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nightring.analysis.fleet import Fleet
from nightring.analysis.locate.report import HuntReport
from nightring.errors import UserError
from nightring.hardware import NodeSnapshot
from nightring.model import Fault, Trial
from nightring.runs import snapshots
from nightring.runs.store import RunStore
from nightring.workflows.ticket import Ticket, ticket

MOST_RUNS = 10  # for each node; faults are shown however old they are
_VERSIONS = ("gpu", "driver", "cuda", "nccl", "nccl-tests", "jax", "kernel", "nics", "link_gbps")


@dataclass(frozen=True)
class NodeTest:
    run: str
    at: float
    task: str
    partners: tuple[str, ...]  # none if it ran alone
    result: str
    busbw: float | None
    usual: float | None  # what its peers gave
    device: str | None = None  # that it tested by itself


@dataclass
class NodeHistory:
    tests: list[NodeTest] = field(default_factory=list)  # the latest first
    versions: dict[str, str] = field(default_factory=dict)  # from jobs that began on this node
    runs: int = 0
    snapshot: NodeSnapshot | None = None  # its latest
    tickets: list[Ticket] = field(default_factory=list)  # for its open and accepted faults


def histories(
    runs: Path, fleet: Fleet, names: Sequence[str], faults: Sequence[Fault]
) -> dict[str, NodeHistory]:
    found = {name: NodeHistory() for name in names}
    for night in reversed(fleet.nights):
        wanted = (name for name, history in found.items() if history.runs < MOST_RUNS)
        blamed = {row.part.name for row in night.faults}
        took_part = [n for n in wanted if n in blamed or any(g.holds(n) for g in night.others)]
        if not took_part:
            continue
        with suppress(UserError):  # the fleet's loading has told what is damaged
            store = RunStore(runs / night.run)
            for name in took_part:
                found[name].runs += 1
                found[name].versions = _versions(store, name) | found[name].versions
            for name, test in _tests(store, set(took_part)):
                found[name].tests.append(test)
    for name, readings in snapshots.latest(runs, fleet.nights, names).items():
        found[name].snapshot = snapshot = readings.latest
        own = {"kernel": snapshot.kernel, "driver": snapshot.driver}
        found[name].versions |= {key: value for key, value in own.items() if value}
    for fault in (fault for fault in faults if fault.part.name in found):
        found[fault.part.name].tickets.append(ticket(runs, fleet, fault))
    return found


def _versions(store: RunStore, node: str) -> dict[str, str]:
    """A job reads them on its first node only."""
    attempts = (a for tried in store.run.attempts.values() for a in tried if a.hosts[:1] == (node,))
    return {name: a.facts[name] for a in attempts for name in _VERSIONS if name in a.facts}


def _trials(report: HuntReport) -> Iterator[tuple[str | None, Trial, float | None]]:
    """Each with the device that it tested by itself, and with what its peers gave."""
    for test in report.tests:
        yield None, test, report.level if test.nodes[1:] else report.level_alone
    if racks := report.racks:
        yield from (("nvlink", test, racks.level) for test in racks.tests)
    for result in report.rails:
        yield from (("+".join(result.rail.cards), test, result.usual) for test in result.tests)


def _tests(store: RunStore, nodes: set[str]) -> Iterator[tuple[str, NodeTest]]:
    run, name, hunts = store.run, store.folder.name, store.hunt_reports()
    at = run.info.started_at
    for task in run.info.tasks:
        for label, test, usual in _trials(hunts[task.name]) if task.name in hunts else ():
            for node in nodes.intersection(test.nodes):
                partners = tuple(other for other in test.nodes if other != node)
                result = test.failure or ("low" if test.low else "passed")
                yield (
                    node,
                    NodeTest(name, at, task.name, partners, result, test.busbw, usual, label),
                )
        for attempt in run.tried(task) if task.kind == "benchmark" else ():
            for node in nodes.intersection(attempt.hosts) if attempt.outcome else ():
                assert attempt.outcome
                partners = tuple(other for other in attempt.hosts if other != node)
                result, figure = attempt.outcome.verdict, attempt.outcome.bandwidth
                busbw = figure.busbw if figure else None
                yield node, NodeTest(name, at, task.name, partners, result, busbw, None)
