"""The cluster's parts: how each did in a run's tests, and over the nights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Final

from nightring.analysis import verdicts
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.trends.nights import Night
from nightring.model import MEASURED, Attempt, Outcome, Part, PartResult, Run, Task, Trial

OFFENDER_DAYS = 30


def part_results(run: Run, hunts: Mapping[str, HuntReport]) -> Iterator[PartResult]:
    """A node that only held a job has no row. `hunts` is by task."""
    for task in (*run.info.benchmarks, *run.info.hunts):
        tried = run.tried(task)
        for attempt, outcome in zip(tried, verdicts.outcomes(tried), strict=False):
            if task.kind == "benchmark" or outcome.cause:
                yield from _of_attempt(task, attempt, outcome)
    for name, report in hunts.items():
        yield from _of_hunt(name, report)


def _of_attempt(task: Task, attempt: Attempt, outcome: Outcome) -> Iterator[PartResult]:
    if outcome.node:
        fault = outcome.cause or outcome.verdict
        yield PartResult(Part("node", outcome.node), "log", fault, None, task.name)
    if outcome.verdict in MEASURED:
        # All ranks see the same time, so a low figure does not say which node is slow.
        result = "passed" if outcome.verdict == "passed" and not outcome.watch else "unclear"
        busbw = outcome.bandwidth.busbw if outcome.bandwidth else None
        test: Final = "collective" if task.nodes > 1 else "alone"
        for node in attempt.hosts:
            yield PartResult(Part("node", node), test, result, busbw, task.name)


def _of_hunt(task: str, report: HuntReport) -> Iterator[PartResult]:
    faults = {culprit.node: culprit.kind for culprit in report.culprits}
    suspects, pairs = set(report.suspects), defaultdict[str, list[Trial]](list)
    for test in report.pairs:
        for node in test.nodes:
            pairs[node].append(test)
    for node, tests in pairs.items():
        figures = [test.busbw for test in tests if test.busbw]
        if figures or node in faults:
            unclear = report.doubt or node in suspects or all(test.low for test in tests)
            result = faults.get(node) or ("unclear" if unclear else "passed")
            busbw = median(figures) if figures else None
            yield PartResult(Part("node", node), "pairs", result, busbw, task)
    inside = {culprit.node for culprit in report.culprits if culprit.where == "node"}
    for test in report.tests:
        if len(test.nodes) == 1 and (test.nodes[0] in inside or test.busbw is not None):
            node, result = test.nodes[0], "unclear" if test.low else "passed"
            if node in inside:
                result = "dead" if test.busbw is None else "slow"
            yield PartResult(Part("node", node), "alone", result, test.busbw, task)
    for switch in report.switches:
        yield PartResult(Part("switch", switch), "uplink", "uplink", None, task)


def tested_nodes(results: Iterable[PartResult]) -> tuple[str, ...]:
    """The nodes that have a result across the network."""
    return tuple(dict.fromkeys(r.part.name for r in results if r.test in ("collective", "pairs")))


def last_tested(nights: Iterable[Night]) -> dict[str, float]:
    """For each node, the start of the latest of these nights, oldest first, that tested it."""
    return {node: night.at for night in nights for node in night.tested}


def least_recently_tested(nodes: Iterable[str], nights: Iterable[Night]) -> list[str]:
    """The nodes, with those that were never tested first. Equal ones keep their order."""
    tested = last_tested(nights)
    return sorted(nodes, key=lambda node: tested.get(node, 0.0))


def repeat_offenders(nights: Sequence[Night]) -> dict[str, list[tuple[Night, PartResult]]]:
    """The nodes that two runs or more have blamed lately, worst first, with each run's blame."""
    blamed = defaultdict[str, dict[str, tuple[Night, PartResult]]](dict)
    for night in nights:
        if night.at >= nights[-1].at - OFFENDER_DAYS * 86400:
            for fault in (fault for fault in night.faults if fault.part.kind == "node"):
                blamed[fault.part.name].setdefault(night.run, (night, fault))
    worst_first = sorted(blamed, key=lambda node: -len(blamed[node]))
    return {node: list(blamed[node].values()) for node in worst_first if len(blamed[node]) > 1}
