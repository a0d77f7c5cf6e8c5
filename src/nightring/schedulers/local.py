"""This machine, through submitit's local executor: one process for each "node", on loopback."""

import os
import signal
from collections.abc import Collection, Mapping
from contextlib import suppress

import psutil

from nightring.driver.launch import Job
from nightring.model import Attempt, JobStatus, Node
from nightring.schedulers import submit


def _processes(tags: Collection[str]) -> dict[str, list[psutil.Process]]:
    """Found by a variable that they inherit, since a process id may be reused."""
    found: dict[str, list[psutil.Process]] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if (tag := process.environ().get("NIGHTRING_JOB")) in tags:
                found.setdefault(str(tag), []).append(process)
    return found


def _runs(process: psutil.Process, *modules: str) -> bool:
    with suppress(psutil.Error):
        return any(word in modules for word in process.cmdline()[1:4])
    return False


class Local:
    DRIVER = "submitit.core._submit"  # the module that runs a job

    def __init__(self) -> None:
        self._asked: set[str] = set()

    def submit(self, job: Job, attempt: Attempt, secrets: Mapping[str, str]) -> str:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        parameters = {
            "timeout_min": job.task.limits.timeout_s / 60 + 2,
            "gpus_per_node": job.task.nodes * job.task.gpus_per_node,
            "visible_gpus": tuple(int(gpu) for gpu in visible if gpu.isdecimal()),
            "stderr_to_stdout": True,
        }
        return submit.submit(job, parameters, secrets)

    def poll(self, attempts: Collection[Attempt]) -> dict[str, JobStatus]:
        ids = {attempt.tag: attempt.job_id for attempt in attempts}
        jobs = {}
        for tag, processes in _processes(ids).items():
            drivers = ("submitit.local._local", self.DRIVER, submit.__name__)
            if any(_runs(process, *drivers) for process in processes):
                jobs[tag] = JobStatus(ids[tag], "RUNNING")
            else:  # ranks that have outlived their driver
                self._signal(processes, signal.SIGKILL)
                jobs[tag] = JobStatus(ids[tag], "COMPLETING")
        return jobs

    def cancel(self, attempt: Attempt) -> None:
        """The driver is asked first, so that it writes its record; a second call kills."""
        processes = _processes([attempt.tag]).get(attempt.tag, [])
        drivers = [p for p in processes if _runs(p, self.DRIVER)]
        if drivers and attempt.started_at and attempt.tag not in self._asked:
            self._asked.add(attempt.tag)
            self._signal(drivers, signal.SIGTERM)
        else:
            self._signal(processes, signal.SIGKILL)

    def release(self, attempt: Attempt) -> None:
        """Nothing waits for nodes here."""

    def nodes(self) -> list[Node]:
        return []

    @staticmethod
    def _signal(processes: Collection[psutil.Process], number: signal.Signals) -> None:
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
