"""A survey's batches, against each other. One batch alone cannot see that all of it is slow."""

from collections.abc import Iterable, Sequence

from nightring.analysis.locate.report import SMALL_COST, Doubt, HuntReport


def best(reports: Iterable[HuntReport]) -> HuntReport | None:
    return max((r for r in reports if r.level), key=lambda r: r.level or 0.0, default=None)


def loss(report: HuntReport, top: HuntReport) -> float:
    """The share by which its good pairs are under those of the best batch."""
    if report.level and report.probe != top.probe:
        return 0.0  # only one of them was split by rail
    return 1 - (report.level or 0.0) / (top.level or 1.0)


def left_behind(batches: Sequence[HuntReport]) -> list[str]:
    """The nodes whose latest batch was far under the best one, with no culprit to explain it."""
    top = best(batches)
    if top is None or top.is_poor:
        return []
    is_behind: dict[str, bool] = {}
    for report in batches:
        is_low = report.is_poor or loss(report, top) > SMALL_COST
        if report.doubt is Doubt.SLOW_PATH:
            continue  # its nodes have passed
        is_poor = bool(report.level) and is_low and not report.culprits and not report.is_impaired
        is_behind |= dict.fromkeys(report.hosts, is_poor)
    return [node for node, is_poor in is_behind.items() if is_poor]
