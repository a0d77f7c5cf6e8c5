"""What the stored runs know of some nodes: their tests, partners and versions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nightring.analysis.fleet import Fleet
from nightring.errors import UserError
from nightring.runs.store import RunStore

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


@dataclass
class NodeHistory:
    tests: list[NodeTest] = field(default_factory=list)  # the latest first
    versions: dict[str, str] = field(default_factory=dict)  # from jobs that began on this node
    runs: int = 0


def histories(runs: Path, fleet: Fleet, names: Sequence[str]) -> dict[str, NodeHistory]:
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
    return found


def _versions(store: RunStore, node: str) -> dict[str, str]:
    """A job reads them on its first node only."""
    attempts = (a for tried in store.run.attempts.values() for a in tried if a.hosts[:1] == (node,))
    return {name: a.facts[name] for a in attempts for name in _VERSIONS if name in a.facts}


def _tests(store: RunStore, nodes: set[str]) -> Iterator[tuple[str, NodeTest]]:
    run, name, hunts = store.run, store.folder.name, store.hunt_reports()
    at = run.info.started_at
    for task in run.info.tasks:
        for test in hunts[task.name].tests if task.name in hunts else ():
            report = hunts[task.name]
            for node in nodes.intersection(test.nodes):
                partners = tuple(other for other in test.nodes if other != node)
                result = test.failure or ("low" if test.low else "passed")
                usual = report.level if partners else report.level_alone
                yield node, NodeTest(name, at, task.name, partners, result, test.busbw, usual)
        for attempt in run.tried(task) if task.kind == "benchmark" else ():
            for node in nodes.intersection(attempt.hosts) if attempt.outcome else ():
                assert attempt.outcome
                partners = tuple(other for other in attempt.hosts if other != node)
                result, figure = attempt.outcome.verdict, attempt.outcome.bandwidth
                busbw = figure.busbw if figure else None
                yield node, NodeTest(name, at, task.name, partners, result, busbw, None)
