"""Unpacking an image once for a job of many steps. Left alone, pyxis does it for each step."""

import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from nightring.driver.launch import Command, Job, commands, on_each_node
from nightring.driver.ranks import Ranks
from nightring.driver.suspension import SUSPENSIONS
from nightring.model import Launch

_UNPACK_S, _REMOVE_S = 900.0, 120.0
# $0 is a pattern. Depending on its settings, pyxis puts the job's id before the name.
_REMOVE = (
    'for name in $(enroot list | grep -E "^pyxis_([0-9]+_)?$0"); do enroot remove -f "$name"; done'
)
_PREFIX = "nightring-"


def unpacked(job: Job, hosts: Sequence[str], give_up: Callable[[], bool]) -> Job:
    """The job with a named container on each of `hosts`, or as it was if that failed anywhere.

    The name holds the job's id, so what a killed job left is never used. That is removed here.
    """
    container = job.launch.container
    if job.backend != "slurm" or not container or container.runtime != "enroot":
        return job
    began, identity = time.monotonic(), "".join(filter(str.isalnum, container.identity or ""))
    name = f"{_PREFIX}{identity[-12:]}-{os.environ['SLURM_JOB_ID']}"
    # Another job of the user's may be using its own, unless this one has the nodes to itself.
    _remove(_PREFIX if job.task.hunt and job.task.hunt.may_shrink else name, hosts, give_up)
    named = replace(job.launch, container=replace(container, name=name))
    nothing = replace(named, argv=("/bin/sh", "-c", "true"), tasks_per_node=1, mpi="none")
    limit_s = max(_UNPACK_S, job.task.limits.startup_timeout_s)
    if why := _failure(commands(job, nothing, hosts, {}, is_first=False), limit_s, give_up):
        _remove(name, hosts, give_up)
        _log(job, f"Each test unpacks the image, as that could not be done beforehand: {why}")
        return job
    _log(job, f"The image was unpacked in {time.monotonic() - began:.1f} s.")
    return replace(job, task=replace(job.task, launch=named))


def remove(job: Job, hosts: Sequence[str], give_up: Callable[[], bool]) -> None:
    if (container := job.launch.container) and container.name:
        _remove(container.name, hosts, give_up)


def _remove(pattern: str, hosts: Sequence[str], give_up: Callable[[], bool]) -> None:
    if hosts and not give_up():
        launch = Launch(("/bin/sh", "-c", _REMOVE, pattern))
        _failure(on_each_node(launch, hosts, os.environ, together=True), _REMOVE_S, give_up)


def _failure(sruns: Sequence[Command], limit_s: float, give_up: Callable[[], bool]) -> str:
    """Runs them. Empty if they all succeed."""
    deadline = SUSPENSIONS.clock() + limit_s
    try:
        with closing(Ranks(sruns, None)) as ranks:
            while not (ranks.done or give_up() or SUSPENSIONS.clock() > deadline):
                ranks.read(0.05)
            if ranks.done:
                status = ranks.failure()[0]
                return f"srun ended with status {status}" if status else ""
            ranks.signal(signal.SIGTERM)
            ranks.wait_for_output_to_end()
    except OSError as error:
        return str(error)
    return "it did not end in time"


def _log(job: Job, line: str) -> None:
    with (job.folder / "output.log").open("a", encoding="utf-8") as output:
        output.write(f"{line}\n")
