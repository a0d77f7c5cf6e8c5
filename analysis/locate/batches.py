"""A survey's batches, against each other. One batch alone cannot see that all of it is slow."""

from collections.abc import Iterable, Sequence

from nightring.analysis.expected import is_low
from nightring.analysis.locate.alone import TOLERANCE
from nightring.analysis.locate.report import SMALL_COST, Doubt, HuntReport


def best(reports: Iterable[HuntReport]) -> HuntReport | None:
    return max((r for r in reports if r.level), key=lambda r: r.level or 0.0, default=None)


def loss(report: HuntReport, top: HuntReport) -> float:
    """The share by which its good pairs are under those of the best batch."""
    if report.level and report.probe != top.probe:
        return 0.0  # only one of them was split by rail
    return 1 - (report.level or 0.0) / (top.level or 1.0)


def slow_alone(batches: Sequence[HuntReport]) -> list[str]:
    """The nodes whose latest batch was under the best one in the tests of each node alone."""
    top = max((report.level_alone or 0.0 for report in batches), default=0.0)
    is_slow: dict[str, bool] = {}
    for report in batches:
        level, on_gpus = report.level_alone, report.probe and report.probe.gpus
        is_behind = bool(level and on_gpus) and is_low(level, top, TOLERANCE)
        is_slow |= dict.fromkeys(report.hosts, is_behind)
    return [node for node, is_behind in is_slow.items() if is_behind]


def left_behind(batches: Sequence[HuntReport]) -> list[str]:
    """The nodes whose latest batch was far under the best one, with no culprit to explain it."""
    top = best(batches)
    if top is None or top.is_poor:
        return []
    is_behind: dict[str, bool] = {}
    for report in batches:
        is_far = report.is_poor or loss(report, top) > SMALL_COST
        if report.doubt is Doubt.SLOW_PATH:
            continue  # its nodes have passed
        is_poor = bool(report.level) and is_far and not report.is_impaired
        is_behind |= dict.fromkeys(report.hosts, is_poor) | dict.fromkeys(report.nodes, False)
    return [node for node, is_poor in is_behind.items() if is_poor]
