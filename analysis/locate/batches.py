"""A survey's batches, against each other. One batch alone cannot see that all of it is slow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from nightring.analysis.locate.report import SMALL_COST, HuntReport
from nightring.model import Task
from nightring.wording import hosts


def best(reports: Iterable[HuntReport]) -> HuntReport | None:
    return max((r for r in reports if r.level), key=lambda r: r.level or 0.0, default=None)


def loss(report: HuntReport, top: HuntReport) -> float:
    """The share by which its good pairs are under those of the best batch."""
    return 1 - (report.level or 0.0) / (top.level or 1.0)


def compared(tasks: Iterable[Task], reports: Mapping[str, HuntReport]) -> dict[str, HuntReport]:
    """By task. A batch that is far under the best clears nobody, and does not blame the fabric."""
    surveys = defaultdict[str, list[str]](list)
    for task in tasks:
        if task.hunt and task.hunt.batch_of and task.name in reports:
            surveys[task.hunt.batch_of].append(task.name)
    found = dict(reports)
    for names in surveys.values():
        top = best(reports[name] for name in names)
        for name in names:
            report = reports[name]
            if top is None or top.is_under_line_rate or not report.level or report.culprits:
                continue
            if report.is_under_line_rate or loss(report, top) > SMALL_COST:
                doubt = (
                    f"The batch of {hosts(report.hosts, 80)} gave {loss(report, top):.0%} less "
                    "than the best batch."
                )
                found[name] = replace(report, doubt=doubt, line_rate=None)
    return found
