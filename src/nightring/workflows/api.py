"""A user's own functions on the cluster, with the faults handled as they are for a suite."""

import atexit
import math
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import timedelta
from numbers import Integral, Real
from pathlib import Path
from types import TracebackType
from typing import Any, Generic, TypeVar

from nightring import files
from nightring.compat import python_module
from nightring.coordinator.engine import Engine, cancel_jobs
from nightring.driver import pickles
from nightring.errors import UserError
from nightring.jobs import Skip
from nightring.model import Launch, Limits, Outcome, Task
from nightring.planning import benchmarks, obstacles
from nightring.runs import catalogue, lock
from nightring.schedulers.discover import discover
from nightring.secrets import secrets_in
from nightring.slurm_commands import clean_env
from nightring.suites.load import load_site, runs_folder
from nightring.units import parse_duration
from nightring.workflows.cluster import check_fallback

T = TypeVar("T")


class TaskError(Exception):
    """A function gave no result, and not through an exception of its own that can be rebuilt."""

    def __init__(self, message: str, verdict: str = "failed", cause: str | None = None) -> None:
        super().__init__(message)
        self.verdict, self.cause = verdict, cause


class RemoteValue(Generic[T]):
    """The results of one scheduled call. They are files, so they outlive the job."""

    def __init__(self, coordinator: "Coordinator", task: Task) -> None:
        self._coordinator, self._task = coordinator, task

    def done(self) -> bool:
        return self._task.name in self._coordinator._store.run.results

    def fetch(self, timeout: float | None = None) -> list[T]:
        """Wait for the call, and give one result for each node, by rank; or raise its error."""
        return self._coordinator._fetch(self._task, timeout)


class Coordinator:
    """Runs functions on nodes, at least once each. Leaving its `with` block leaves no job behind.

    A function's failure is raised once by the next `schedule`, `join` or `done`, unless `fetch`
    has raised it already. Other calls go on, and so does the coordinator.
    """

    def __init__(
        self,
        runs: str | Path | None = None,
        backend: str = "auto",
        site: str | Path | None = None,
        *,
        max_parallel: int = 1,
        retries: int = 2,
        timeout: str | float | timedelta = "60m",
        queue_timeout: str | float | timedelta = "2h",
    ) -> None:
        if backend not in ("auto", "slurm", "local"):
            raise UserError(f"backend={backend!r} is unknown. Choose from: auto, slurm, local.")
        if not (_is_count(max_parallel, 1) and _is_count(retries, 0)):
            raise UserError("max_parallel must be a whole number from 1, and retries one from 0.")
        if not all(
            isinstance(path, str | os.PathLike) for path in (runs, site) if path is not None
        ):
            raise UserError("runs must be the path of a folder, and site that of a file, or None.")
        seconds = _seconds("timeout", timeout)  # a function need not print, so silence is no stall
        self._limits = Limits(
            seconds, _seconds("queue_timeout", queue_timeout), 2 * seconds, 2 * seconds
        )
        self._retries = int(retries)
        self._site = load_site(Path(site) if site else None)
        runs = runs_folder(self._site.file) if runs is None else Path(runs)
        self._cluster = discover(self._site, backend)
        check_fallback(self._cluster, backend, runs)
        self._store = catalogue.create(
            runs, "python", self._site, self._cluster, [], max_parallel=int(max_parallel)
        )
        self._changed = threading.Condition()
        self._tasks: list[Task] = []  # the engine's thread alone writes to the store
        self._settled = 0  # how many of them have ended, with their jobs gone
        self._secrets: dict[str, dict[str, str]] = {}  # by task, as they were at its call
        self._told: set[str] = set()
        self._broken: Exception | None = None
        self._closing = False
        self._wake = threading.Event()
        self._cleanup = ExitStack()
        held = self._cleanup.enter_context(lock.driving(self.folder))
        self._engine = Engine(self._store, guard=lambda: lock.check(held))
        self._thread = threading.Thread(target=self._work, name="nightring", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    @property
    def folder(self) -> Path:
        """The run's folder, with each attempt's output."""
        return self._store.folder

    def schedule(
        self, function: Callable[..., T], /, *args: Any, nodes: int = 1, **kwargs: Any
    ) -> RemoteValue[T]:
        """Queue `function(*args, **kwargs)` to run once on each of `nodes` nodes."""
        if self._closing:
            raise UserError("this Coordinator is closed. Make a new one.")
        if not callable(function) or not _is_count(nodes, 1):
            raise UserError("schedule() takes a function, and nodes=1 or more.")
        self._raise_new_failure()
        try:
            benchmarks.check_room(nodes, self._cluster)
        except Skip as skip:
            raise UserError(f"cannot schedule the call: {skip}.") from None
        paths = [str(Path(entry).absolute()) for entry in sys.path]
        label = str(getattr(function, "__name__", "function"))
        secrets = secrets_in(clean_env() | self._site.env)
        try:
            call = pickle.dumps(paths) + pickles.dumps((function, args, kwargs), secrets)
        except Exception as error:  # an object's own code may raise anything
            raise UserError(
                f"{label} or an argument of it cannot be sent to a node ({error}). "
                "Make such things as locks, files and connections inside the function."
            ) from error
        argv = tuple(python_module("nightring.driver.call"))
        launch = Launch(argv, env={pickles.NAMES: " ".join(secrets)})
        with self._changed:
            name = f"{len(self._tasks) + 1}-{label}"
            task = Task(name, files.slug(name), label, "python", int(nodes))
            task = replace(task, limits=self._limits, retries=self._retries)
            task = replace(task, gpus_per_node=self._cluster.gpus_per_node)
            task = replace(task, launch=benchmarks.at_site(launch, self._site))
            task = obstacles.checked(task, self._site, self._cluster)
            files.write(self._store.task_folder(task) / "call.pkl", call, private=True)
            self._secrets[task.name] = secrets
            self._tasks.append(task)
        self._wake.set()
        return RemoteValue(self, task)

    def join(self, timeout: float | None = None) -> None:
        """Wait for every call. When this returns, or raises a call's error, none is running."""
        self._wait(self._all_done, timeout)
        self._raise_new_failure()

    def done(self) -> bool:
        """Whether every call has ended, without waiting."""
        ended = self._all_done()
        self._raise_new_failure()
        return ended

    def close(self) -> None:
        """Cancel what has not ended, and see its jobs gone."""
        atexit.unregister(self.close)
        self._closing = True
        with self._cleanup:
            if not self._all_done():
                self._store.request_cancel()
            self._wake.set()
            self._thread.join()
            if self._broken and not isinstance(self._broken, lock.Busy):
                cancel_jobs(self._store)

    def __enter__(self) -> "Coordinator":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _work(self) -> None:
        store = self._store
        try:
            while not (self._closing and self._all_done()):
                self._wake.wait(None if self._all_done() else 0.1)
                self._wake.clear()
                if new := self._tasks[len(store.run.info.tasks) :]:
                    store.add_tasks(new)
                if self._engine.turn() and store.run.finished:
                    self._engine.see_jobs_gone()
                with self._changed:
                    self._settled = len(store.run.results)
                    self._changed.notify_all()
            store.save_info(replace(store.run.info, ended_at=self._engine.clock()))
        except Exception as error:
            with self._changed:
                self._broken = error
                self._changed.notify_all()

    def _all_done(self) -> bool:
        return self._settled == len(self._tasks)

    def _wait(self, ready: Callable[[], bool], timeout: float | None) -> None:
        timeout = _seconds_to_wait(timeout)
        with self._changed:
            if not self._changed.wait_for(lambda: ready() or self._broken, timeout):
                raise TimeoutError(f"still running after {timeout:g} s")
        if self._broken and not ready():
            raise self._broken

    def _raise_new_failure(self) -> None:
        if self._broken:
            raise self._broken
        for task in self._tasks:
            result = self._store.run.results.get(task.name)
            if result and result.verdict != "passed" and task.name not in self._told:
                raise self._error(task, result)

    def _fetch(self, task: Task, timeout: float | None) -> list[Any]:
        results = self._store.run.results
        self._wait(lambda: task.name in results, timeout)
        result = results[task.name]
        if result.verdict != "passed":
            raise self._error(task, result)
        folder = self._store.path(task, result.attempt or 1)
        stored = ((folder / f"value-{rank}.pkl").read_bytes() for rank in range(task.nodes))
        return [pickles.restore(pickle.loads(data), self._secrets[task.name]) for data in stored]

    def _error(self, task: Task, result: Outcome) -> BaseException:
        self._told.add(task.name)
        folder = self._store.path(task, result.attempt or 1)
        stored = min(folder.glob("error-*.pkl"), key=lambda p: p.stat().st_mtime, default=None)
        if stored is None:
            message = f"{task.name} ended as {result.verdict}: {result.reason} (see {folder})"
            return TaskError(message, result.verdict, result.cause)
        node, trace, raised = pickle.loads(stored.read_bytes())
        error: Exception = TaskError(f"{task.name} raised {trace.splitlines()[-1]}")
        with suppress(Exception):
            if isinstance(rebuilt := pickle.loads(raised), Exception):  # not SystemExit
                error = rebuilt
        note = f"Raised on {node}:\n{trace}"
        if sys.version_info >= (3, 11):
            error.add_note(note)
        else:  # a traceback shows no notes yet
            error.__notes__, error.__cause__ = [note], TaskError(note)
        return error


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _seconds(name: str, limit: object) -> float:
    if isinstance(limit, timedelta):
        limit = limit.total_seconds()
    try:
        return parse_duration(f"{float(limit):f}s" if isinstance(limit, Real) else limit)
    except (ValueError, OverflowError) as error:
        raise UserError(f"{name}: {error}") from None


def _seconds_to_wait(timeout: object) -> float | None:
    """None is for ever."""
    if isinstance(timeout, Real) and not math.isnan(timeout):
        return min(float(timeout), threading.TIMEOUT_MAX)
    return None if timeout is None else _seconds("timeout", timeout)
