"""measurements.csv: the rows of the attempt that each task's verdict rests on."""

from collections.abc import Iterator, Mapping

from nightring import hostlist
from nightring.analysis.logs import measurements
from nightring.analysis.logs.measurements import Cell
from nightring.analysis.logs.tables import Log
from nightring.model import Run
from nightring.units import format_date

COLUMNS = (*measurements.COLUMNS, "run", "date", "task", "hosts", "attempt", "verdict")
_SPELLED_OUT = 64  # hosts; a longer list is compressed, as every row repeats it


def measurement_rows(run: Run, logs: Mapping[str, Log]) -> Iterator[dict[str, Cell]]:
    """`logs` is by task."""
    for task in run.info.benchmarks:
        if (attempt := run.standing(task)) and (log := logs.get(task.name)):
            hosts = attempt.hosts or log.hosts
            names = ",".join(hosts) if len(hosts) <= _SPELLED_OUT else hostlist.compress(hosts)
            stored: dict[str, Cell] = {
                "run": run.info.id,
                "date": format_date(run.info.started_at),
                "task": task.name,
                "hosts": names,
                "attempt": attempt.number,
                "verdict": run.outcome(task).verdict,
            }
            if run.info.is_local:
                stored["nodes"] = task.nodes  # its log shows one host, however many it stands for
            yield from measurements.rows(log, **stored)
