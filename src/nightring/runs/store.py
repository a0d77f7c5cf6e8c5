"""One run as plain files: one writer for each, and every write is a rename.

runs/<utc>-<suite>-<id>/run.json
                        tasks/<task>/result.json
                        tasks/<task>/<attempt>/{attempt.json,start.json,output.log,exit.json}
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nightring import files
from nightring.analysis.locate import batches
from nightring.analysis.locate.report import FILE, HuntReport
from nightring.model import Attempt, FleetState, Outcome, Run, RunInfo, Service, Task
from nightring.runs.records import damaged, load_record, save_record
from nightring.suites.load import restore_site
from nightring.suites.site import Site


class RunStore:
    """One run's folder, and the run as last read or written."""

    def __init__(self, folder: Path) -> None:
        self.folder = files.real(folder)
        self.run = self._load()

    def _load(self) -> Run:
        info = load_record(self.folder / "run.json", RunInfo)
        if info is None:
            raise damaged(self.folder / "run.json", "it is missing")
        run = Run(info, fleet=load_record(self.folder / "fleet.json", FleetState))
        run.service = load_record(self.folder / "service.json", Service) or Service()
        for task in info.tasks:
            # The result is read first, so that the attempt it names is there even in mid-run.
            if result := load_record(self.task_folder(task) / "result.json", Outcome):
                run.results[task.name] = result
            tried = run.attempts[task.name] = []
            while attempt := load_record(self.path(task, len(tried) + 1, "attempt.json"), Attempt):
                tried.append(attempt)
            if result and (result.attempt or 0) > len(tried):
                raise damaged(self.path(task, len(tried) + 1, "attempt.json"), "it is missing")
            for number, attempt in enumerate(tried, 1):
                if (attempt.task, attempt.number) != (task.name, number):
                    path = self.path(task, number, "attempt.json")
                    raise damaged(path, f"it must be attempt {number} of task {task.name!r}")
        return run

    def reload(self) -> None:
        self.run = self._load()

    @cached_property
    def site(self) -> Site:
        """The site as it was when the run began, less its secrets."""
        return restore_site(self.run.info.site_settings)

    def request_cancel(self) -> None:
        """Whichever coordinator drives the run, now or later, ends it."""
        (self.folder / "cancel").touch()

    def is_cancelled(self) -> bool:
        return (self.folder / "cancel").exists()

    def task_folder(self, task: Task) -> Path:
        return self.folder / "tasks" / task.slug

    def path(self, task: Task, number: int, name: str = "") -> Path:
        """An attempt's folder, or a file in it."""
        return self.task_folder(task) / str(number) / name

    def log(self, task: Task, number: int) -> Path | None:
        """An attempt's output, compressed or not; None if it had none or it was pruned."""
        names = (self.path(task, number, name) for name in ("output.log", "output.log.gz"))
        return next((path for path in names if path.exists()), None)

    def hunt_report(self, task: Task, number: int) -> HuntReport | None:
        """None if the hunt never began."""
        report = load_record(self.path(task, number, FILE), HuntReport)
        attempt = next((a for a in self.run.tried(task) if a.number == number), None)
        return report.with_health(attempt.health) if report and attempt else report

    def hunt_reports(self) -> dict[str, HuntReport]:
        """Those of the hunts that have ended, by task."""
        reports = {}
        for task in self.run.info.hunts:
            attempt = self.run.standing(task)
            if attempt and attempt.outcome and (report := self.hunt_report(task, attempt.number)):
                reports[task.name] = report
        return batches.compared(self.run.info.hunts, reports)

    def save_info(self, info: RunInfo) -> None:
        save_record(self.folder / "run.json", info)
        self.run.info = info

    def save_fleet(self, fleet: FleetState) -> None:
        save_record(self.folder / "fleet.json", fleet, indent=None)
        self.run.fleet = fleet

    def save_service(self, service: Service) -> None:
        save_record(self.folder / "service.json", service)
        self.run.service = service

    def add_tasks(self, tasks: Collection[Task]) -> None:
        self.save_info(replace(self.run.info, tasks=(*self.run.info.tasks, *tasks), ended_at=None))

    def save_attempt(self, task: Task, attempt: Attempt) -> None:
        save_record(self.path(task, attempt.number, "attempt.json"), attempt)
        self.run.attempts.setdefault(task.name, [])[attempt.number - 1 : attempt.number] = [attempt]

    def save_result(self, task: Task, result: Outcome) -> None:
        save_record(self.task_folder(task) / "result.json", result)
        self.run.results[task.name] = result
