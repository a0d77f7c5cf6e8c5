"""A run's report as the contents of its files."""

import io
from collections.abc import Iterator

from nightring.analysis.logs.measurements import write_csv
from nightring.analysis.report import charts, evidence, records, rows
from nightring.analysis.report.blocks import Picture
from nightring.analysis.report.comparisons import comparisons
from nightring.analysis.report.junit import junit
from nightring.analysis.report.markdown import markdown
from nightring.analysis.report.metrics import metrics
from nightring.analysis.report.pdf import typeset
from nightring.analysis.report.sources import Sources
from nightring.analysis.report.style import styled
from nightring.analysis.review import Review
from nightring.analysis.summary import Summary

PLOT_PREFIXES = "trends.", "size-", "scaling.", "pairs-"


def render(review: Review, summary: Summary, sources: Sources) -> Iterator[tuple[str, str | bytes]]:
    """Each file's name and content. Those that programs read come first, in case the PDF fails."""
    table = io.StringIO()
    write_csv(table, rows.measurement_rows(review.run, sources.logs), rows.COLUMNS)
    yield "measurements.csv", table.getvalue()
    yield "junit.xml", junit(review, summary)
    yield "metrics.prom", metrics(review)
    yield "report.md", markdown(review, summary)
    with styled():
        blocks = [
            *records.open_faults(review),
            *records.warnings(review),
            *evidence.hunts(review, sources),
            *evidence.failures(review, summary.findings, sources),
            *charts.trends(review),
            *charts.curves(review),
            *charts.scaling(review),
            *comparisons(review, sources),
            *records.coverage(review),
            *records.attempts(review),
            *records.reproduction(review, sources),
        ]
    yield from ((f"plots/{b.file}", b.svg) for b in blocks if isinstance(b, Picture))
    yield "report.pdf", typeset(review, summary, blocks)
