"""What a report is made of. Every string in a block is plain text, never markup."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nightring.units import format_figure
from nightring.wording import clip


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1
    anchor: str | None = None  # page 1 refers to it by this
    kind: str = "heading"


@dataclass(frozen=True)
class Text:
    text: str
    lead: str = ""  # in bold, before the text
    quiet: bool = False  # it introduces what follows
    commands: bool = False  # our own words, with commands in backticks
    kind: str = "text"


@dataclass(frozen=True)
class Code:
    lines: Sequence[str]
    kind: str = "code"


@dataclass(frozen=True)
class Picture:
    file: str  # in plots/
    svg: str
    kind: str = "picture"


@dataclass(frozen=True)
class Badge:
    verdict: str
    text: str
    note: str = ""  # runs on through the rest of the row, which is empty
    kind: str = "badge"


@dataclass(frozen=True)
class Spark:
    """A word-sized plot of the latest nights, with heights from 0 to 1."""

    heights: Sequence[float]
    band: Sequence[float] = ()
    kind: str = "spark"


Cell = str | Badge | Spark


@dataclass(frozen=True)
class Grid:
    columns: Sequence[str]
    shapes: str  # a letter for each column: l(eft), r(ight), w(rapping) or W(ider)
    rows: Sequence[Sequence[Cell]]
    kind: str = "grid"


Block = Heading | Text | Code | Picture | Grid


def grid(shapes: str, rows: Sequence[Mapping[str, Cell]]) -> Grid:
    """A table of rows by column title, less its empty columns. No row outgrows a page."""
    titles = zip(dict.fromkeys(title for row in rows for title in row), shapes, strict=False)
    kept = {title: shape for title, shape in titles if any(row.get(title) for row in rows)}
    cells = ([row.get(title, "") for title in kept] for row in rows)
    return Grid(
        list(kept),
        "".join(kept.values()),
        [[clip(cell, 500) if isinstance(cell, str) else cell for cell in row] for row in cells],
    )


def table(shapes: str, rows: Sequence[Mapping[str, Cell]]) -> Iterator[Block]:
    if rows:
        yield grid(shapes, rows)


def section(heading: Heading, *parts: Iterable[Block], note: str = "") -> Iterator[Block]:
    """A heading and its parts, or nothing if they are empty."""
    if blocks := [block for part in parts for block in part]:
        yield from (heading, Text(note, quiet=True), *blocks)


def size_name(size: float) -> str:
    """Roughly, in the kind of unit that the size was most likely given in."""
    step, units = (1024, "B KiB MiB GiB TiB") if size % 1000 else (1000, "B kB MB GB TB")
    power = min(4, int(math.log(max(size, 1) * 1.001, step)))
    return f"{float(f'{size / step**power:.3g}'):g} {units.split()[power]}"


def figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 10_000 else format_figure(value, digits)


def percent(change: float | None) -> str:
    return "" if change is None else f"{round(change, 3) + 0:+.1%}".replace("-", "−")
