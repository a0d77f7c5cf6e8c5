"""Single-node tests, which tell a fault inside a node from one in its network."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from nightring.analysis.locate.report import Culprit, HuntReport
from nightring.model import Trial

REFERENCES = 3  # healthy nodes that are tested for comparison
TOLERANCE = 0.07  # wider than that of pairs, as there is one test of each node


def worth_testing(report: HuntReport) -> list[str]:
    """The nodes under suspicion, and a few healthy ones to compare them with."""
    if report.level is None:  # nothing works, and a few nodes may show why
        return report.hosts[: REFERENCES + 1]
    doubted = [*report.nodes, *report.suspects]
    low = {*doubted, *(node for test in report.tests if test.low for node in test.nodes)}
    others = sorted((n for n in report.hosts if n not in doubted), key=low.__contains__)
    return [*doubted, *others[:REFERENCES]] if doubted else []


def with_singles(report: HuntReport, singles: Sequence[Trial]) -> HuntReport:
    """The report with these tests added, and with the place of each fault that they show."""
    doubted = {*report.nodes, *report.suspects}
    usual = [t.busbw for t in singles if t.nodes[0] not in doubted and t.busbw is not None]
    if not usual:  # the probe may be unable to run on one node
        return replace(report, tests=(*report.tests, *singles))
    floor = median(usual) * (1 - max(TOLERANCE, report.tolerance))
    singles = [replace(test, low=test.busbw is None or test.busbw < floor) for test in singles]
    inside = {test.nodes[0]: test.low for test in singles}
    culprits = [
        replace(c, where="node" if inside[c.node] else "network")
        # A flaky node that passes once has shown nothing.
        if c.node in inside and (inside[c.node] or c.kind != "flaky")
        else c
        for c in report.culprits
    ]
    broken = [test.nodes[0] for test in singles if test.busbw is None]
    if len(report.hosts) == 2 and report.level is None and broken:  # pairs cannot tell these apart
        culprits = [Culprit(broken[0], "dead", len(report.pairs), len(report.pairs), 1.0, "node")]
    return replace(report, tests=(*report.tests, *singles), culprits=tuple(culprits))
