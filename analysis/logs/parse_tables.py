"""Putting a text log's lines together into tables."""

from dataclasses import dataclass, field, replace

from nightring.analysis.logs.parse_banner import MOST_AT_ONCE, Banners, note_date, note_versions
from nightring.analysis.logs.parse_rows import ROW_START, Columns, Row, finite, read_header
from nightring.analysis.logs.tables import Log, Placement, Table
from nightring.compat import re

_PLACEMENT = re.compile(r"out-of-place|in-place")
_HEADER = re.compile(r"\b(?:size\s++count|bytes\s++N)\s++type\s.*")
_HEADER_END = re.compile(r"[\sa-z]{0,12}\salgbw\s++busbw\s")
_UNITS = re.compile(r"\(elements\)\s++\((us|ms)\)")
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*+:\s*+(\d{1,19})\s")
_AVERAGE = re.compile(r"Avg bus bandwidth\s*+:\s*+(\d++(?:\.\d++)?(?:e[+-]\d\d)?|-?nan|inf)(\s?)")
_STEPS = re.compile(
    r"# steps: size=(\d{1,19}) done=(\d{1,19}) median_us=\S++ "
    r"p99_us=(\d++(?:\.\d++)?) worst_us=(\d++(?:\.\d++)?)\s"
)
_FIGURES = re.compile(r"\d\s++\d++\.\d|\.\d++\s++\d")
_USUAL_HEADERS = [
    f"size count type redop {root}" + f" time algbw busbw {check}" * 2
    for root, check in [("root", "#wrong"), ("root", "error"), ("", "error")]
]


@dataclass
class _Open:
    """A table whose footer has yet to come."""

    table: Table
    layout: Columns | None
    line: int
    assumed: bool = False  # it has no header, and stands only while its rows add up
    halves: list[Row] = field(default_factory=list)  # rows with their first placement alone

    def may_continue_with(self, size: int) -> bool:
        rows = self.table.measurements
        return not rows or rows[-1].size_bytes < size or rows[-1].size_bytes == size == 0


class Reader:
    """Takes lines, each with its task's label (or ""), and fills in a Log."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._banners = Banners()
        self._placements: dict[str, tuple[int, tuple[Placement, ...]]] = {}  # and their line
        self._open: dict[str, list[_Open]] = {}
        self._rows: dict[str, tuple[_Open, Row]] = {}
        self._doubts: dict[str, tuple[int, int]] = {}  # where each first arose, and how often

    def read(self, task: str, number: int, line: str) -> None:
        """`line` keeps its newline: without one, its last word may be cut short."""
        starts = list(ROW_START.finditer(line))
        edges = [start.start() for start in starts] + [len(line)]
        if not task and not starts and len(self._rows) == 1 and _FIGURES.search(line):
            (task,) = self._rows  # the rest of a row that a debug line parted from its label
        if continues := task in self._rows:
            self._continue_row(task, line[: edges[0]], None)
        for start, end in zip(starts, edges[1:], strict=True):
            self._start_row(task, number, start, line[start.end() : end])
        if self._read_comment(task, number, line) or starts:
            note_date(self._log, line)
        elif not continues and self._tables(task) and _is_mostly_figures(line):
            self._doubt("figures that belong to no row were left out", number)

    def finish(self) -> None:
        for task in list(self._open):
            self._abandon(task)
        log = self._log
        log.hosts, log.ranks = tuple(self._banners.hosts), self._banners.ranks or None
        log.gpu_models = self._banners.models
        for doubt, (first, count) in sorted(self._doubts.items(), key=lambda item: item[1]):
            more = f" and {count - 1} more" if count > 1 else ""
            log.warnings.append(f"line {first}{more}: {doubt}")

    def _doubt(self, doubt: str, number: int) -> None:
        first, count = self._doubts.get(doubt, (number, 0))
        self._doubts[doubt] = min(first, number), count + 1

    def _tables(self, task: str) -> list[_Open]:
        return self._open.get(task) or self._open.get("", [])

    def _read_comment(self, task: str, number: int, line: str) -> bool:
        if "ersion" in line and line.endswith("\n"):
            note_versions(self._log, line)
        if found := _HEADER.search(line):
            _, placements = self._placements.pop(task, (0, ()))
            self._start_table(task, number, read_header(found[0], placements))
        elif "-place" in line and (names := _PLACEMENT.findall(line)):
            at, above = self._placements.get(task, (0, ()))
            wrapped = above if at == number - 1 else ()
            self._placements[task] = number, tuple({*wrapped, *names})
        elif found := _AVERAGE.search(line):
            # Six digits are all that it has; fewer at the very end of a file may be cut short.
            whole = found[2] or found.end() < len(line) - 3 or _has_six_digits(found[1])
            self._end_table(task, number, finite(float(found[1])) if whole else None)
        elif not (tables := self._tables(task)) or not self._read_remark(tables, line):
            return self._banners.read(task, number, line)
        return True

    def _read_remark(self, tables: list[_Open], line: str) -> bool:
        latest = tables[-1]
        if found := _UNITS.search(line):
            if latest.layout and found[1] == "ms":
                latest.layout = replace(latest.layout, microseconds=1000, timed=False)
        elif found := _OUT_OF_BOUNDS.search(line):
            waiting = [each for each in tables if each.table.out_of_bounds is None]
            _longest(waiting or tables).table.out_of_bounds = int(found[1])
        elif found := _STEPS.search(line):
            rows = latest.table.measurements
            if rows and rows[-1].size_bytes == int(found[1]):
                p99, worst = finite(float(found[3])), finite(float(found[4]))
                rows[-1] = replace(rows[-1], steps=int(found[2]), p99_us=p99, worst_us=worst)
        elif _HEADER_END.match(line) and not latest.table.measurements:
            latest.layout = None  # a terminal has wrapped the header, and so the rows
        elif "Errors with asterisks" in line:
            latest.table.tool = "rccl"
        else:
            return False
        return True

    def _start_table(self, task: str, number: int, layout: Columns | None) -> None:
        table = Table(len(self._log.tables) + 1)
        began = self._banners.describe(task, table)
        others = self._open.get(task, [])
        if others and began and began < others[-1].line and len(others) < MOST_AT_ONCE:
            self._doubt("several runs print at once, so a row may be in another's table", number)
        else:
            self._abandon(task)
        if table.tool == "nccl" and "rccl" in self._log.versions:
            table.tool = "rccl"
        if layout and table.collective == "alltoallv":
            layout = replace(layout, timed=False)
        self._log.tables.append(table)
        self._open.setdefault(task, []).append(_Open(table, layout, number))

    def _end_table(self, task: str, number: int, average: float | None) -> None:
        self._drop_row(task)
        if not (tables := self._tables(task)):
            self._doubt("a footer has no table above it", number)
            return
        ended = _longest(tables)
        tables[:] = [each for each in tables if each is not ended]
        ended.table.avg_busbw = average
        # Some builds measure one placement under the usual header. Their footer shows that.
        halved = replace(ended.table, measurements=[row.measurements[0] for row in ended.halves])
        footer_agrees = average is not None and not any(halved.disagreements())
        if ended.halves and not ended.table.measurements and footer_agrees:
            self._doubt("rows lack the second placement that their header names", ended.line)
            ended.table.measurements = halved.measurements
        else:
            self._leave_out(ended.halves)

    def _abandon(self, task: str) -> None:
        self._drop_row(task)
        for each in self._open.pop(task, []):
            self._leave_out(each.halves)
            if each.table.out_of_bounds is None:
                self._doubt("the table has no footer, so its run was cut short", each.line)

    def _start_row(self, task: str, number: int, start: re.Match[str], rest: str) -> None:
        size, count, dtype = int(start[1]), int(start[2]), start[3]
        if not self._log.tables:
            self._assume_header(task, number, size, rest)
        tables = self._tables(task)
        home = next((t for t in tables if t.may_continue_with(size)), tables[0] if tables else None)
        if home and home.layout and (lead := home.layout.lead.match(rest)):
            self._drop_row(task)
            padded = start.string.endswith("  ", 0, start.start())
            self._rows[task] = home, Row(home.layout, number, size, count, dtype, padded)
            self._continue_row(task, rest, lead.end())
        elif _FIGURES.search(rest):
            self._drop_row(task)
            self._doubt("a row under no header that fits it was left out", number)

    def _assume_header(self, task: str, number: int, size: int, rest: str) -> None:
        """Open a table for rows pasted alone, if they have the columns of a usual header."""
        for header in _USUAL_HEADERS:
            if (layout := read_header(header)) and (lead := layout.lead.match(rest)):
                row = Row(layout, number, size, 0, "")
                row.take(rest, lead.end())
                if row.complete and len(rest.split()) <= len(header.split()):
                    self._start_table(task, number, layout)
                    self._open[task][-1].assumed = True
                    self._doubt("rows have no header, so the usual columns were tried", number)
                    return

    def _continue_row(self, task: str, text: str, at: int | None) -> None:
        home, row = self._rows[task]
        row.take(text, at)
        if not row.complete:
            return
        del self._rows[task]
        if row.garbled:
            self._leave_out([row])
            return
        home.table.measurements += row.measurements
        if home.assumed and not row.adds_up:
            home.layout, home.table.measurements = None, []
        if not row.adds_up:
            self._doubt("a row's size, time and algbw disagree, so it may be damaged", row.line)

    def _drop_row(self, task: str) -> None:
        if task in self._rows:
            home, row = self._rows.pop(task)
            if row.measurements and row.adds_up and not row.garbled:
                home.halves.append(row)
            else:
                self._leave_out([row])

    def _leave_out(self, rows: list[Row]) -> None:
        for row in rows:
            self._doubt("an unfinished or garbled row was left out", row.line)


def _longest(tables: list[_Open]) -> _Open:
    return max(tables, key=lambda each: len(each.table.measurements))


def _has_six_digits(figure: str) -> bool:
    return len(figure.replace(".", "").lstrip("0")) >= 6


def _is_mostly_figures(line: str) -> bool:
    return bool(_FIGURES.search(line)) and sum(c.isalpha() for c in line) < 20
