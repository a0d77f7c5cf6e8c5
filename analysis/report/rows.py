"""The rows of measurements.csv and hunts.csv, from the attempts that the verdicts rest on."""

from collections.abc import Iterator, Mapping

from nightring import hostlist
from nightring.analysis.logs import measurements
from nightring.analysis.logs.measurements import Cell
from nightring.analysis.logs.tables import Log
from nightring.analysis.review import Review
from nightring.model import Run
from nightring.units import format_date

COLUMNS = (*measurements.COLUMNS, "run", "date", "task", "hosts", "attempt", "verdict")
HUNT_COLUMNS = ("run", "task", "round", "hosts", "device", "busbw_GBps", "low", "failure", "log")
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


def hunt_rows(review: Review) -> Iterator[dict[str, Cell]]:
    for result in review.hunts:
        for device, test, _ in result.report.every_test() if result.report else ():
            hosts, low = ",".join(test.nodes), int(test.low)
            row = test.round, hosts, device, test.busbw, low, test.failure, test.log
            yield dict(zip(HUNT_COLUMNS, (review.info.id, result.task.name, *row), strict=True))
