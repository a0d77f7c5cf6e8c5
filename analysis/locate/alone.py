"""Single-node tests, which show a fault inside a node, such as slow NVLink."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median_high, median_low

from nightring.analysis.expected import credible_level, is_credible, is_low
from nightring.analysis.locate.report import DRIFT, Culprit, Doubt, HuntReport, by_switch
from nightring.analysis.locate.scores import MAD_TO_SIGMA, SIGMAS
from nightring.analysis.locate.trials import by_node, median_busbw
from nightring.hostlist import in_order
from nightring.model import Speed, Trial

REFERENCES = 3  # healthy nodes that are tested for comparison
TOLERANCE = 0.07  # wider than that of pairs, as GPUs differ more than links do
AGREEING, MOST_TESTS = 3, 4  # low tests that name a node, if their figures agree and if not


def worth_testing(report: HuntReport) -> list[str]:
    """After the pairs: the nodes in doubt, and a few healthy ones to compare them with."""
    if report.level is None:  # nothing works, and a few nodes may show why
        return report.hosts[: REFERENCES + 1]
    doubted = [*report.nodes, *report.suspects]
    low = {*doubted, *(node for test in report.tests if test.low for node in test.nodes)}
    others = sorted((n for n in report.hosts if n not in doubted), key=low.__contains__)
    return [*doubted, *others[:REFERENCES]] if doubted else []


def worth_repeating(report: HuntReport) -> list[str]:
    """The nodes that have been low in every test alone, and are not yet named."""
    named = set(report.nodes)
    return [
        node
        for node, own in by_node(report.singles).items()
        if node not in named and len(own) < MOST_TESTS and all(test.low for test in own)
    ]


def with_singles(
    report: HuntReport, singles: Sequence[Trial], healthy: Collection[str] = ()
) -> HuntReport:
    """The report with these tests added, and with what they show. `healthy` nodes are known so."""
    figures = {test.nodes[0]: test.busbw for test in singles if test.busbw is not None}
    if not figures:  # the probe may be unable to run on one node
        return replace(report, tests=(*report.tests, *singles))
    peers = list(figures.values())
    earlier = report.usual_alone.busbw if report.usual_alone else 0.0
    reaching = [figure for figure in peers if earlier and not is_low(figure, earlier, DRIFT)]
    usual, tolerance = _healthy_level(peers, report.tolerance)
    if reaching and is_low(usual, earlier, DRIFT):
        usual = median_high(reaching)
    singles = [
        replace(t, low=t.busbw is None or is_low(t.busbw, usual, tolerance)) for t in singles
    ]
    tests = by_node(singles)
    low = {node: own for node, own in tests.items() if all(test.low for test in own)}
    culprits = [
        replace(c, where="node" if c.node in low else "network")
        # A flaky node that passes once has shown nothing.
        if c.node in low or (c.node in tests and c.kind != "flaky")
        else c
        for c in report.culprits
    ]
    broken = [test.nodes[0] for test in singles if test.busbw is None]
    if len(report.hosts) == 2 and report.level is None and broken:  # pairs cannot tell these apart
        culprits = [Culprit(broken[0], "dead", len(report.pairs), len(report.pairs), 1.0, "node")]
    named = {culprit.node for culprit in culprits}
    good = tests.keys() - low.keys()
    is_vouched_for = bool(reaching) or not good.isdisjoint(healthy)
    can_compare = is_vouched_for or is_credible(len(good), len(tests))
    bad = [
        _culprit(node, own, usual)
        for node, own in low.items()
        if node in named or (can_compare and _is_proof(own, usual * tolerance))
    ]
    suspects = {*report.suspects, *low} - named - {culprit.node for culprit in bad}
    return replace(
        report,
        tests=tuple(sorted((*report.tests, *singles), key=lambda test: test.round)),
        culprits=tuple(culprits),
        bad_alone=tuple(bad),
        level_alone=usual or None,
        suspects=in_order(suspects),
    )


def _healthy_level(figures: Sequence[float], of_pairs: float) -> tuple[float, float]:
    """With its tolerance. Nodes with a clearly higher figure outweigh the majority."""
    middle = median_high(figures)
    if not middle or len(figures) <= REFERENCES + 1:  # too few to show their own scatter
        return middle, max(TOLERANCE, of_pairs)
    sigma = MAD_TO_SIGMA * median_low(abs(figure / middle - 1) for figure in figures)
    tolerance = max(TOLERANCE, SIGMAS * sigma)
    return credible_level(figures, tolerance), tolerance


def of_each_node(
    topology: Mapping[str, Sequence[str]],
    singles: Sequence[Trial],
    left_out: Mapping[str, str],
    usual: Speed | None = None,
) -> HuntReport:
    """The report of a hunt with no pairs. `left_out` gives the reason for each node."""
    kept = [test for test in singles if test.nodes[0] not in left_out]
    nodes = [node for under in topology.values() for node in under if node not in left_out]
    report = HuntReport(by_switch(nodes, topology), untested=dict(left_out), usual_alone=usual)
    report = with_singles(report, kept)
    if kept and all(test.busbw is None for test in kept):
        return replace(report, doubt=Doubt.FAILED_EVERYWHERE)
    return report


def _is_proof(lows: Sequence[Trial], margin: float) -> bool:
    figures = [test.busbw or 0.0 for test in lows]
    return len(lows) >= (AGREEING if max(figures) - min(figures) <= margin else MOST_TESTS)


def _culprit(node: str, lows: Sequence[Trial], usual: float) -> Culprit:
    figure = median_busbw(lows)
    loss = 1 - figure / usual if figure else 1.0
    return Culprit(node, "slow" if figure else "dead", len(lows), len(lows), loss, "node")
