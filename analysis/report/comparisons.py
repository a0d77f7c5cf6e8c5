"""The tables that say whether a figure is good, with no history needed."""

from collections.abc import Iterator, Mapping, Sequence

from nightring.analysis.figures import insights
from nightring.analysis.logs.tables import Log
from nightring.analysis.report.blocks import Block, Heading, figure, section, table
from nightring.analysis.report.charts import is_worth_showing
from nightring.analysis.report.sources import Sources
from nightring.analysis.review import Figures, Review
from nightring.units import size_name
from nightring.wording import listing


def comparisons(review: Review, sources: Sources) -> Iterator[Block]:
    shown = [figures for figures in review.in_order if is_worth_showing(review, figures)]
    logs = {
        figures.name: sources.logs[figures.name]
        for figures in shown
        if figures.name in sources.logs
    }
    parts = _ceilings(shown), _floors(review), _tools(review), _sweeps(shown), _steps(logs)
    return section(Heading("The figures in detail"), *parts)


def _ceilings(shown: Sequence[Figures]) -> Iterator[Block]:
    rows = [
        {
            "Task": figures.name,
            "Bus bw.\n(GB/s)": figure(share.busbw),
            "Ceiling\n(GB/s)": figure(share.ceiling),
            "Share": f"{share.share:.0%}",
            "Basis": share.basis,
        }
        for figures in shown
        if (share := figures.share)
    ]
    note = "The largest size against what the NICs allow. NCCL can beat 100% by a shorter way."
    return section(Heading("Against the line rate", 2), table("wrrrw", rows), note=note)


def _floors(review: Review) -> Iterator[Block]:
    rows = []
    for figures in review.in_order:
        if figures.floor:
            rows.append({"Task": figures.name, "Result": figures.floor.sentence})
        if (floor := figures.result.task.min_busbw) and (measured := figures.curve.bandwidth):
            text = f"{figure(measured.busbw)} GB/s at {size_name(measured.size)}"
            text += f", against the suite's {floor:g} GB/s"
            rows.append({"Task": figures.name, "Result": text})
    return section(Heading("Against floors", 2), table("wW", rows))


def _tools(review: Review) -> Iterator[Block]:
    rows = [
        {
            "JAX task": versus.jax_task,
            "NCCL task": versus.nccl_task,
            "Size": size_name(versus.size),
            "JAX\n(GB/s)": figure(versus.jax_busbw),
            "NCCL\n(GB/s)": figure(versus.nccl_busbw),
            "JAX as a\nshare": f"{versus.ratio:.0%}",
        }
        for versus in insights.jax_against_nccl(figures.reading for figures in review.in_order)
    ]
    return section(Heading("JAX against NCCL", 2), table("wwrrrr", rows))


def _sweeps(shown: Sequence[Figures]) -> Iterator[Block]:
    rows = []
    for figures in shown:
        several = len(figures.reading.curves) > 1
        for curve in figures.reading.curves:
            fit, dips = insights.fit(curve), insights.dips(curve)
            row = {
                "Task": f"{figures.name}, {curve.collective}" if several else figures.name,
                "Latency\n(µs)": figure(fit.latency_us if fit else None, 3),
                "Top bus bw.\n(GB/s)": figure(fit.busbw if fit else None),
                "Size for half\nthe top speed": size_name(fit.half_size) if fit else "",
                "Dips": listing([f"{dip.depth:.0%} at {size_name(dip.size)}" for dip in dips], 2),
            }
            if fit or dips:
                rows.append(row)
    note = "The fit is time = latency + size ÷ bandwidth. A dip is slower than the sizes beside it."
    return section(Heading("Sweeps", 2), table("wrrrl", rows), note=note)


def _steps(logs: Mapping[str, Log]) -> Iterator[Block]:
    rows = [
        {
            "Task": name,
            "Size": size_name(row.size_bytes),
            "Steps": str(row.steps),
            "Median\n(µs)": figure(row.time_us or None),
            "p99\n(µs)": figure(row.p99_us or None),
            "Worst\n(µs)": figure(row.worst_us or None),
        }
        for name, log in logs.items()
        for row in log.measurements
        if row.steps
    ]
    return section(Heading("JAX step times", 2), table("wrrrrr", rows))
