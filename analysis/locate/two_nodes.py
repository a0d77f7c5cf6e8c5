"""A hunt on two nodes has no other pair to compare with. It goes by what good pairs gave lately."""

from dataclasses import replace

from nightring.analysis.locate.report import NO_SWITCH, SMALL_COST, Culprit, Doubt, HuntReport
from nightring.analysis.locate.scores import LEAST_TOLERANCE
from nightring.analysis.locate.trials import is_low, median_busbw
from nightring.model import Memory

_PROOF, _DEAD_PROOF = 3, 2  # low tests


def against_memory(report: HuntReport, memory: Memory, is_survey: bool) -> HuntReport:
    """The report, less its doubt where something else can judge the pair."""
    if len(report.hosts) != 2:
        return report
    if report.level is None:
        return _with_dead_node(report, memory)
    usual = next((level for probe, level in memory.levels if probe == report.probe), None)
    if usual is None:
        report = replace(report, is_compared=False)
        # A survey has nothing better to try, and its report says if speed was not judged.
        return replace(report, doubt=None) if is_survey or report.line_rate else report
    tests = tuple(replace(t, low=is_low(t.busbw, usual, LEAST_TOLERANCE)) for t in report.pairs)
    if not all(test.low for test in tests):
        return replace(report, doubt=None)
    loss = 1 - median_busbw(tests) / usual
    report = replace(report, tests=tests, doubt=Doubt.SLOW_PAIR, line_rate=None)
    if (node := _only_unknown(report, memory)) is None:
        return report
    crosses = len(report.topology) > 1
    if loss <= SMALL_COST and (crosses or NO_SWITCH in report.topology):
        cleared = tuple(replace(test, low=False) for test in tests)
        return replace(report, tests=cleared, doubt=None, remote=(node,), cross_switch_cost=loss)
    if len(tests) < _PROOF:
        return replace(report, suspects=(node,))
    culprit = Culprit(node, "slow", len(tests), len(tests), loss)
    return replace(report, doubt=None, culprits=(culprit,))


def _only_unknown(report: HuntReport, memory: Memory) -> str | None:
    """The node that must be the cause, as its partner and their uplinks are known to be good."""
    unknown = [node for node in report.hosts if node not in memory.healthy]
    meets_bad_uplink = len(report.topology) > 1 and set(report.topology) & set(memory.bad_switches)
    return unknown[0] if len(unknown) == 1 and not meets_bad_uplink else None


def _with_dead_node(report: HuntReport, memory: Memory) -> HuntReport:
    """Across switches, a dead uplink would fail the pair just as well."""
    node, failed = _only_unknown(report, memory), len(report.pairs)
    if node is None or failed < _DEAD_PROOF or len(report.topology) > 1:
        return report
    return replace(report, culprits=(Culprit(node, "dead", failed, failed, 1.0),))
