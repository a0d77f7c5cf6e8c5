"""Each attempt's figures.json: its log's tables, stored once as it is judged. They outlive the log.

An attempt may have none: it is still running, or a release without that file stored it. Its figures
then come from its log or the run's measurements.csv, whichever has more rows.
"""

import csv
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property

from nightring.analysis.figures import curves
from nightring.analysis.logs.tables import Log, Measurement, Table
from nightring.errors import UserError
from nightring.jobs import tool_of
from nightring.model import MEASURED, Attempt, Task
from nightring.runs.records import adapter, load_record, save_record
from nightring.runs.store import RunStore

FILE, CSV = "figures.json", "measurements.csv"
_COLUMNS = {"algbw": "algbw_GBps", "busbw": "busbw_GBps"}  # the others are named as the fields


def save(store: RunStore, task: Task, number: int, log: Log) -> None:
    save_record(store.path(task, number, FILE), replace(log, file="", gpu_models={}), indent=None)


class StoredFigures:
    """Reads those of one run."""

    def __init__(self, store: RunStore) -> None:
        self.store = store
        self.csv_is_damaged = False  # and was needed

    def by_task(self) -> dict[str, Log]:
        """For each benchmark, those of the attempt that its verdict rests on."""
        run = self.store.run
        standing = ((task, run.standing(task)) for task in run.info.benchmarks)
        return {task.name: self.load(task, attempt) for task, attempt in standing if attempt}

    def complete_results(self) -> None:
        """Give the results of the first release their `bandwidth`, in memory."""
        run = self.store.run
        for task in run.info.benchmarks:
            outcome, attempt = run.outcome(task), run.standing(task)
            if attempt and outcome.verdict in MEASURED and not outcome.bandwidth:
                for curve in curves.read(task, attempt, self.load(task, attempt)).curves[:1]:
                    run.results[task.name] = replace(outcome, bandwidth=curve.bandwidth)

    def load(self, task: Task, attempt: Attempt) -> Log:
        name = f"tasks/{task.slug}/{attempt.number}/output.log"
        with suppress(UserError):  # the other two copies stand in for a damaged one
            if stored := load_record(self.store.path(task, attempt.number, FILE), Log):
                return replace(stored, file=name)
        log = self._from_log(task, attempt)
        log.file, tables = name, self._from_csv.get(name, [])
        if tables and sum(len(table.measurements) for table in tables) >= len(log.measurements):
            device = self._device(attempt, log, tables[0])
            log.tables = [replace(table, device=device) for table in tables]
        return log

    def _device(self, attempt: Attempt, log: Log, table: Table) -> str | None:
        """The CSV names none. Ranks are listed with their devices, and a GPU's name is a fact."""
        shown = next((table.device for table in log.tables if table.device), None)
        run = self.store.run
        listed_cpus = table.ranks and (run.on_cpus or run.info.kind == "import")
        return shown or attempt.facts.get("gpu") or ("cpu" if listed_cpus else None)

    def _from_log(self, task: Task, attempt: Attempt) -> Log:
        if (path := self.store.log(task, attempt.number)) is None:
            return Log("")
        try:
            log = tool_of(task).read(path, task.collective)
        except UserError as error:
            return Log("", warnings=[str(error).removeprefix(f"{path}: ")])
        return log if attempt.outcome else replace(log, warnings=[])  # it is still being written

    @cached_property
    def _from_csv(self) -> dict[str, list[Table]]:
        """Each log's tables, by its name, as far as the file can be read."""
        found: dict[str, list[Table]] = {}
        try:
            with (self.store.folder / CSV).open(encoding="utf-8-sig", newline="") as text:
                rows = csv.DictReader(text)
                self.csv_is_damaged = "size_bytes" not in (rows.fieldnames or ())
                for row in (row for row in rows if any(row.values())):
                    _add_row(found.setdefault(row["file"], []), row)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError, csv.Error):
            self.csv_is_damaged = True
        return found


def _add_row(tables: list[Table], row: dict[str, str]) -> None:
    if None in row.values():
        raise ValueError("the row is cut short")
    cells = {f.name: row.get(_COLUMNS.get(f.name, f.name)) or None for f in fields(Measurement)}
    measurement = adapter(Measurement).validate_python(cells | {"placement": row["placement"]})
    if not tables or tables[-1].number != int(row["table"]):
        hosts, ranks = ("",) * int(row["nodes"] or 0), int(row["ranks"] or 0) or None
        tool, collective = row["tool"] or None, row["collective"] or None
        tables.append(Table(int(row["table"]), tool, collective, hosts, ranks))
    tables[-1].measurements.append(measurement)
