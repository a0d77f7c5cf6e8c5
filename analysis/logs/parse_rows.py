"""A table's columns, taken from its header, and the rows that they describe.

nccl-tests prints a row in pieces: the leading columns, then the figures of each placement. Anything
may land between two pieces. So a piece that follows the one before it is taken as it is, while one
found among other text must be printed as nccl-tests prints it, and must fit the row's size.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

from nightring.analysis.logs.tables import Measurement, Placement
from nightring.compat import re

# In some layouts the type ends a piece, so one that runs into other text must be a known one.
_TYPE = (
    r"(?:u?int|b?float|[bf]{1,2}p?\d)\w{0,12}+(?=\s\s)"
    r"|u?int(?:8|32|64)|char|half|bfloat16|float|double|f(?:8|p8_)e(?:4m3|5m2)"
)
ROW_START = re.compile(rf"(?<![\w.+-])(\d{{1,18}}+)\s++(\d{{1,18}}+)\s++({_TYPE})")

_EXPONENT = r"\d(?:\.\d++)?e[+-]\d\d"
_NUMBER = rf"(?:{_EXPONENT}|\d{{1,18}}+(?:\.\d{{1,18}}+)?|-?nan|inf)"
# A figure loses its decimals only when it would not fit its column.
_PRINTED = rf"(?:{_EXPONENT}|\d{{1,18}}+\.\d{{1,18}}+|\d{{4,18}}+|-?nan|inf)"
_CHECKS = ("#wrong", "error", "res")
_COUNT = re.compile(r"0|[1-9]\d{0,17}")
_COUNT_WITH_PLAIN_END = re.compile(r"N/A|\d(?:\.\d++)?e\+(?:0\d|1[0-7])|0(?!\.\d++(?!\S))")
_DEVIATION = re.compile(rf"N/A|{_EXPONENT}|0(?:\.\d++)?(?!\S)|-?nan|inf")


@dataclass(frozen=True)
class _Piece:
    columns: tuple[str, ...]
    adjacent: re.Pattern[str]
    distant: re.Pattern[str]


@dataclass(frozen=True)
class Columns:
    lead: re.Pattern[str]  # the leading columns after the type
    pieces: tuple[_Piece, ...]
    placements: tuple[Placement, ...]
    wrong_width: int  # of the `#wrong` column, with the spaces before it
    microseconds: float  # in the unit of the time column
    timed: bool  # whether algbw is size / time, give or take a factor of (n-1)/n


@lru_cache(maxsize=64)
def read_header(header: str, placements: tuple[Placement, ...] = ()) -> Columns | None:
    """The layout under a line of column names that starts at `size`. None if it is unknown."""
    names = re.findall(r"#?\w+%?", header)
    starts = [i for i, name in enumerate(names) if name in ("time", "cputime")]
    if not max(1, len(placements)) <= len(starts) <= 2 or len(names) > 64:
        return None
    group = names[starts[0] : starts[-1]] or names[starts[0] :][:4]
    if group[1:3] != ["algbw", "busbw"] or not set(group[3:4]) & set(_CHECKS):
        return None
    if names[starts[-1] :][: len(group)] != group:
        return None
    pieces = [_piece(columns) for columns in (group[:4], group[4:]) if columns] * len(starts)
    fields = {"redop": r"(?:\s++[a-z]\w*+)?+", "root": r"\s++-?\d++"}  # a redop may be blank
    lead = (fields.get("redop" if n == "op" else n, r"\s++\S++") for n in names[3 : starts[0]])
    first_version = names[0] == "bytes"
    return Columns(
        lead=re.compile("".join(lead)),
        pieces=tuple(pieces),
        placements=("out-of-place", "in-place") if starts[1:] else placements or ("",),
        wrong_width=8 if "  #wrong" in header else 7,
        microseconds=1000 if first_version else 1,
        timed="cputime" not in names and not first_version,
    )


def _piece(columns: list[str]) -> _Piece:
    def pattern(number: str) -> str:
        figures = ("time", "cputime", "algbw", "busbw", "i_min", "i_max", "i_p99", "i_cv%")
        return r"\s++".join(f"({number})" if name in figures else r"(\S++)" for name in columns)

    adjacent = re.compile(r"\s++" + pattern(_NUMBER))
    return _Piece(tuple(columns), adjacent, re.compile(r"(?<=\s\s)" + pattern(_PRINTED)))


def _fits(size: int, time: str, algbw: str) -> bool:
    """Whether the printed figures can be those of this size."""
    (earliest, latest), (least, most) = _bounds(time), _bounds(algbw)
    return least * earliest * 1000 <= size * 1.02 and size * 0.49 <= most * latest * 1000


def _bounds(figure: str) -> tuple[float, float]:
    digits, _, exponent = figure.partition("e")
    rounding = 0.5 * 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return max(0.0, float(figure) - rounding), float(figure) + rounding


@dataclass
class Row:
    """A row, for as long as its pieces are arriving."""

    layout: Columns
    line: int
    size: int
    count: int
    dtype: str
    padded: bool = True  # whether the size has its spaces before it
    measurements: list[Measurement] = field(default_factory=list)
    adds_up: bool = True  # whether size, time and algbw agree
    _taken: int = 0

    @property
    def complete(self) -> bool:
        return self._taken == len(self.layout.pieces)

    @property
    def garbled(self) -> bool:
        """Whether the size has lost digits, as its count and one more sign show."""
        odd = bool(self.count and self.size % self.count)
        return self.size < self.count or (odd and not (self.adds_up and self.padded))

    def take(self, text: str, at: int | None = None) -> None:
        """Take the pieces that `text` holds. `at` is where the row's last piece ended in it."""
        while not self.complete:
            piece = self.layout.pieces[self._taken]
            found = None if at is None else piece.adjacent.match(text, at)
            if not (found and self._accept(piece, found, adjacent=True)):
                found = piece.distant.search(text, at or 0)
                if not (found and self._accept(piece, found, adjacent=False)):
                    return
            self._taken += 1
            at = found.end()

    def _accept(self, piece: _Piece, found: re.Match[str], adjacent: bool) -> bool:
        cells = dict(zip(piece.columns, found.groups(), strict=True))
        if "busbw" not in cells:
            return True
        time = cells[piece.columns[0]]
        adds_up = not self.layout.timed or _fits(self.size, time, cells["algbw"])
        if not (adjacent or adds_up):
            return False
        if not (wrong := _last_cell(piece.columns[-1], found, self.layout.wrong_width)):
            return False
        self.adds_up &= adds_up
        time_us = finite(round(float(time) * self.layout.microseconds, 6))
        measurement = Measurement(
            size_bytes=self.size,
            dtype=self.dtype,
            placement=self.layout.placements[len(self.measurements)],
            time_us=time_us,
            algbw=finite(float(cells["algbw"])),
            busbw=finite(float(cells["busbw"])),
            wrong=None if wrong == "N/A" else round(float(wrong)),
        )
        if "cputime" in cells:
            measurement = replace(measurement, time_us=None, cputime_us=time_us)
        self.measurements.append(measurement)
        return True


def _last_cell(name: str, found: re.Match[str], width: int) -> str:
    """A piece's count of wrong values, or N/A. Empty if the piece's end is in doubt.

    The last cell may be cut off, or run into other text that starts with digits of its own.
    """
    cell, start, column = found[4], found.start(4), found.end(3)
    if name != "#wrong":
        return "N/A" if _DEVIATION.match(cell) else ""
    if found.end() < len(found.string) and _COUNT.fullmatch(cell):
        return cell
    if whole := _COUNT_WITH_PLAIN_END.match(cell):
        return whole[0]
    # A count of up to six digits is aligned to the right of its column, if it fits there.
    aligned = found.string[start : column + width]
    fills_column = len(aligned) == column + width - start and aligned.isdecimal()
    return aligned if fills_column and (width == 8 or len(aligned) < 5) else ""


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
