"""Telling a test that failed on its nodes from a void one, which says nothing about them."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path
from threading import Event

from nightring.driver import own_job
from nightring.driver.launch import Job
from nightring.driver.step import Step, run_step
from nightring.driver.suspension import SUSPENSIONS
from nightring.errors import Refused, Unreachable
from nightring.model import Exit

TRIES = 3  # of a test, while it is void for one of these causes:
TEMPORARY = ("suspended", "slurmctld-unreachable", "step-not-started", "task-launch-failed")


def run_test(job: Job, step: Step, stop: Event) -> Exit:
    """Run a step once, and mark it as void if Slurm's trouble can explain how it went."""
    began = time.monotonic()
    ended = run_step(job, step, stop)
    if SUSPENSIONS.since(began) and (ended.status != 0 or job.task.kind != "function"):
        ended = replace(ended, void="suspended", evidence=())
    elif ended.status == 0 or ended.stopped == "signal":
        return ended
    from nightring.driver.trial import read_log  # the parser would slow the start of every job

    _, found = read_log(job, step.log, ended)
    if found.is_hardware_fault:
        return replace(ended, void=None)  # another try must not hide it
    if job.backend == "slurm" and (trouble := ask_slurm()):
        return replace(ended, void=trouble[0], evidence=trouble[1:], suspect=None)
    never_loaded = ended.void == "python-not-started"
    if found.is_void and (never_loaded or not ended.void):
        return replace(ended, void=found.cause, evidence=found.evidence, suspect=None)
    if never_loaded and ended.status and found.evidence:
        return replace(ended, evidence=(f"{ended.evidence[0]} ({found.evidence[0]})",))
    return replace(ended, suspect=None) if ended.void else ended


def set_log_aside(log: Path, number: int) -> None:
    """Keep the start of a void try's log beside that of the next."""
    kept = log.replace(log.with_suffix(f".void-{number}.txt"))
    os.truncate(kept, min(kept.stat().st_size, 100_000))


def ask_slurm() -> tuple[str, str] | None:
    """What is wrong with the controller or with this job: a cause's id, and Slurm's words."""
    try:
        return trouble_in(own_job.show())
    except Unreachable as error:
        return "slurmctld-unreachable", str(error)
    except Refused:
        return None  # a refusal to show the job is no trouble


def trouble_in(shown: str) -> tuple[str, str] | None:
    """From what `scontrol show job` printed."""
    # With a GraceTime, Slurm ends the steps of a preempted job and leaves the job running.
    if preempted := re.search(r"\bPreemptTime=\d\S*|\bJobState=PREEMPTED", shown):
        return "preempted", f"Slurm shows the job with {preempted[0]}"
    if re.search(r"\bJobState=SUSPENDED", shown):
        return "suspended", "Slurm shows the job as suspended"
    return None
