"""report.md: the first page again, for a ticket, a chat or a CI job's summary."""

import re

from nightring.analysis.report.blocks import Badge, Cell, Grid
from nightring.analysis.report.overview import overview
from nightring.analysis.review import Review
from nightring.analysis.summary import Summary
from nightring.model import Finding
from nightring.wording import plain

# Every character that can start markup, HTML, a link, a mention or an emoji inside a line.
_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def _text(text: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", plain(text).strip())
    return re.sub(r"^(\d*)([-+=.)])(?=\s|[-=]|$)", r"\1\\\2", escaped)


def _advice(text: str) -> str:
    pieces = enumerate(text.split("`"))
    return "".join(f"`{p}`" if i % 2 else _SPECIAL.sub(r"\\\g<0>", p) for i, p in pieces)


def _cell(cell: Cell) -> str:
    if isinstance(cell, Badge):
        return _text(f"{cell.text}: {cell.note}" if cell.note else cell.text)
    return _text(cell) if isinstance(cell, str) else ""


def _finding(finding: Finding) -> str:
    text = f"**New:** {_text(finding.text)}" if finding.new else _text(finding.text)
    return f"{text}\n  **What to do:** {_advice(finding.advice)}" if finding.advice else text


def _table(table: Grid) -> list[str]:
    rows = [list(map(_cell, row)) for row in table.rows]
    columns = [
        (_text(title), "---:" if shape == "r" else "---", *cells)
        for title, shape, *cells in zip(table.columns, table.shapes, *rows, strict=True)
        if any(cells)
    ]
    return [f"| {' | '.join(row)} |" for row in zip(*columns, strict=True)]


def markdown(review: Review, summary: Summary) -> str:
    table = overview(review)
    parts = [
        f"# {summary.verdict.upper()}: {_text(summary.subject)}",
        f"**{_text(summary.headline)}.** {_text(summary.culprit)}".strip(),
    ]
    if summary.caveat:
        parts.append(f"> {_text(summary.caveat)}")
    for title, items in [
        ("What needs attention", list(map(_finding, summary.findings))),
        ("Since the previous run", list(map(_text, summary.news))),
        ("Notes", list(map(_text, summary.notes))),
    ]:
        if items:
            parts += [f"## {title}", "\n".join(f"- {item}" for item in items)]
    if table.rows:
        parts += ["## Tasks", "\n".join(_table(table))]
    return "\n\n".join(parts) + "\n"
