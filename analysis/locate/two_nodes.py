"""A hunt on two nodes has no other pair to compare with. It goes by what good pairs gave lately."""

from dataclasses import replace

from nightring.analysis.locate.report import NO_SWITCH, SMALL_COST, Culprit, HuntReport
from nightring.analysis.locate.scores import LEAST_TOLERANCE
from nightring.analysis.locate.trials import median_busbw
from nightring.model import Memory

_PROOF = 3  # low tests


def against_memory(report: HuntReport, memory: Memory, is_survey: bool) -> HuntReport:
    """The report, less its doubt where something else can judge the pair."""
    if len(report.hosts) != 2 or report.level is None:
        return report
    usual = memory.usual.get(report.probe)
    if usual is None:
        # A survey has nothing better to try, and its report says if speed was not judged.
        return replace(report, doubt="") if is_survey or report.line_rate else report
    floor = usual * (1 - LEAST_TOLERANCE)
    tests = tuple(replace(test, low=(test.busbw or 0) < floor) for test in report.pairs)
    if not all(test.low for test in tests):
        return replace(report, doubt="")
    loss = 1 - median_busbw(tests) / usual
    doubt = (
        f"The pair is {loss:.0%} slower than good pairs were lately, and either may be the cause."
    )
    report = replace(report, tests=tests, doubt=doubt, line_rate=None)
    unknown = [node for node in report.hosts if node not in memory.healthy]
    crosses = len(report.topology) > 1
    if len(unknown) != 1 or (crosses and not set(report.topology).isdisjoint(memory.bad_switches)):
        return report
    if loss <= SMALL_COST and (crosses or NO_SWITCH in report.topology):
        cleared = tuple(replace(test, low=False) for test in tests)
        return replace(report, tests=cleared, doubt="", remote=(*unknown,), cross_switch_cost=loss)
    if len(tests) < _PROOF:
        return replace(report, suspects=(*unknown,))
    culprit = Culprit(unknown[0], "slow", len(tests), len(tests), loss)
    return replace(report, doubt="", culprits=(culprit,))
