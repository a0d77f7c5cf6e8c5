"""The causes that a log's figures show, whatever its messages say."""

from collections import Counter
from collections.abc import Iterator

from nightring.analysis.logs.tables import Log


def faults(log: Log, footers: int) -> Iterator[tuple[str, list[str]]]:
    """Causes, each with its evidence. `footers` is how many the log has."""
    if wrong := _wrong_values(log):
        yield "wrong-values", [wrong]
    if lone := _lone_ranks(log):
        yield "not-mpi-build", [lone]
    if impossible := _impossible_figures(log):
        yield "impossible-figures", [impossible]
    if footers and log.tables and not (log.measurements or log.warnings):
        yield "no-table", []


def _wrong_values(log: Log) -> str | None:
    for table in log.tables:
        if row := next((row for row in table.measurements if row.wrong), None):
            return f"(#wrong is {row.wrong} at {row.size_bytes} bytes)"
        if table.out_of_bounds:
            return f"({table.out_of_bounds} checks failed)"
    return None


def _lone_ranks(log: Log) -> str | None:
    """A rank with no peers has an algorithm bandwidth, and a bus bandwidth of 0.

    One such run is what somebody asked for. Several of the same test were meant to be one.
    """
    if any(row.busbw for row in log.measurements):
        return None
    copies = Counter[object]()
    for table in log.tables:
        rows = [row for row in table.measurements if row.busbw == 0 and (row.algbw or 0) >= 0.1]
        tests = [(table.collective, row.size_bytes, row.dtype, row.placement) for row in rows]
        if table.ranks == 1:
            copies.update(set(tests))  # one rank may run the same size many times
        elif table.ranks is None:
            copies.update(tests)
    most = max(copies.values(), default=0)
    return f"({most} runs of the same test have a bus bandwidth of 0)" if most > 1 else None


def _impossible_figures(log: Log) -> str | None:
    for table in log.tables:
        if row := table.impossible_row():
            busbw = "not a number" if row.busbw is None else f"{row.busbw:g} GB/s"
            time = "" if row.time_us is None else f", in {row.time_us:g} us"
            return f"(the bus bandwidth at {row.size_bytes} bytes is {busbw}{time})"
    return None
