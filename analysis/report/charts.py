"""The pages of plots. A report takes about as long as they do, so their number is bounded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from nightring import files
from nightring.analysis.figures import insights
from nightring.analysis.figures.curves import Curve
from nightring.analysis.report import plots
from nightring.analysis.report.blocks import Block, Heading, Picture, Text, figure, section, table
from nightring.analysis.report.style import LINES, svg
from nightring.analysis.review import Figures, Review
from nightring.analysis.view import faults
from nightring.units import count, format_date, size_name
from nightring.wording import clip

MOST_TRENDS, MOST_CURVES = 8, 12


def trends(review: Review) -> Iterator[Block]:
    every = review.figures.values()
    ranked = sorted(every, key=lambda f: (f.result.urgency, -abs(f.trends[0].change or 0)))
    followed = [f.trends[0] for f in ranked]
    followed += [trend for f in ranked for trend in f.trends[1:]]
    if not (followed := [trend for trend in followed if len(trend.points) > 1]):
        return
    unusual = [trend for trend in followed if trend.status in ("regressed", "watch")]
    picture = svg(plots.over_nights((unusual or followed)[:MOST_TRENDS]))
    if unusual:
        text = "Normal nights fall in the band around the baseline. A dashed line marks a drop."
        if len(unusual) > MOST_TRENDS:
            text += f" These are the worst of {len(unusual):,} series that are not normal."
        yield Heading("Trends")
        yield Text(text, quiet=True)
    yield Picture("trends.svg", picture, is_routine=not unusual)
    accepted = [
        {
            "Task": f.name,
            "Figure": trend.label,
            "On": format_date(a.at),
            "By": a.by,
            "For how long": faults.until(a.until),
            "Reason": a.reason,
        }
        for f in every
        for trend in f.trends
        for a in trend.accepted
    ]
    yield from section(Heading("Accepted as the new normal"), table("wwlwwW", accepted))


def curves(review: Review) -> Iterator[Block]:
    groups = defaultdict[str, list[tuple[Figures, Curve]]](list)
    for figures in review.figures.values():
        for curve in figures.reading.curves:
            title = f"{curve.collective or 'unnamed collective'} ({curve.tool})"
            groups[title].append((figures, curve))
    titles = list(groups)[:MOST_CURVES]
    shown = [
        title for title in titles if any(is_worth_showing(review, f) for f, _ in groups[title])
    ]
    if shown:
        text = "Bus bandwidth allows for the number of ranks, so it compares across node counts."
        if len(shown) < len(groups):
            text += " For the other collectives, see plots/ and measurements.csv."
        yield Heading("Bandwidth and latency against size")
        yield Text(text, quiet=True)
    taken: set[str] = set()
    for title in titles:
        taken.add(slug := files.slug(title, taken))
        if title in shown:
            yield Heading(clip(title, 80), 2)
        picture = svg(plots.against_size(_lines(groups[title])))
        yield Picture(f"size-{slug}.svg", picture, is_routine=title not in shown)


def is_worth_showing(review: Review, figures: Figures) -> bool:
    """Whether a task's figures are worth a place in the PDF beyond its line on page 1.

    They are if something is wrong, or if no history or floor says that all is well.
    """
    is_asked_for = review.info.kind == "import"
    is_odd = figures.result.state != "passed" or bool(insights.dips(figures.curve))
    return is_asked_for or is_odd or not figures.judged


def _lines(group: list[tuple[Figures, Curve]]) -> dict[str, list[tuple[Curve, Curve | None]]]:
    """A line for each node count of one benchmark, or else for each task. The first get colours."""
    benchmarks = {figures.reading.benchmark for figures, _ in group}
    shapes = {(curve.nodes, curve.sizes[-1]) for _, curve in group if curve.nodes}
    by_nodes = len(benchmarks) == 1 and len(shapes) == len(group) > 1
    lines = defaultdict[str, list[tuple[Curve, Curve | None]]](list)
    low = []
    for figures, curve in sorted(group, key=lambda e: (e[1].nodes, -(e[1].busbw[-1] or 0))):
        label = count(curve.nodes, "node") if by_nodes else figures.name
        lines[label].append((curve, figures.baseline(curve)))
        if figures.result.state != "passed":
            low.append(label)
    chosen = list(dict.fromkeys([*low, *plots.spread(list(lines), len(LINES)), *lines]))
    return {k: lines[k] for k in sorted(lines, key=lambda k: k not in chosen[: len(LINES)])}


def scaling(review: Review) -> Iterator[Block]:
    alike = defaultdict[tuple[str, str | None, str | None], list[Curve]](list)
    for figures in review.figures.values():
        for curve in figures.reading.curves:
            name = figures.reading.benchmark
            if review.info.kind == "import" or len(figures.reading.curves) > 1:
                name = f"{curve.collective or name} ({curve.tool})"
            alike[name, curve.dtype, curve.device].append(curve)
    lines: dict[str, plots.Points] = {}
    for (name, _, device), measured in alike.items():
        sizes = sorted({curve.sizes[-1] for curve in measured}, reverse=True)
        for size in sizes:  # the largest that several node counts have
            if len(points := _by_nodes(measured, size)) > 1:
                label = f"{clip(name, 24)}, {size_name(size)}"
                lines[f"{label}, {device}" if label in lines else label] = points
                break
    if not lines:
        return
    picture = Picture("scaling.svg", svg(plots.against_nodes(lines)))
    if not any(is_worth_showing(review, figures) for figures in review.in_order):
        yield replace(picture, is_routine=True)
        return
    rows = [
        {
            "Task": step.task,
            "Size": size_name(step.size),
            "Nodes": f"{step.nodes:,}",
            "Bus bw.\n(GB/s)": figure(step.busbw),
            "Against\nnodes": f"{step.base_nodes:,}",
            "Their bus bw.\n(GB/s)": figure(step.base_busbw),
            "Efficiency": f"{step.efficiency:.0%}",
        }
        for step in insights.scaling(figures.reading for figures in review.in_order)
    ]
    yield from section(
        Heading("Scaling"),
        [picture, *table("wrrrrrr", rows)],
        note="On a fabric that scales, bus bandwidth stays level from two nodes up. "
        "A single node does not use the network.",
    )


def _by_nodes(curves: list[Curve], size: int) -> plots.Points:
    rates = defaultdict[int, list[float]](list)
    for curve in curves:
        if curve.nodes and (i := curve.index(size)) is not None and (rate := curve.busbw[i]):
            rates[curve.nodes].append(rate)
    return [(nodes, median(rates[nodes])) for nodes in sorted(rates)]
