"""The function that submitit runs."""

import json
import os
import signal
import sys
import time
from dataclasses import asdict, replace
from threading import Event

from nightring import files, hostlist
from nightring.driver.facts import job_facts
from nightring.driver.launch import Job
from nightring.driver.step import run_step
from nightring.model import Exit, Start


def main(job: Job) -> None:
    stop = Event()
    # submitit would ignore SIGTERM, and requeue the job on SIGUSR2.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    for number in (signal.SIGUSR2, signal.SIGCONT):
        signal.signal(number, lambda *_: None)
    try:
        (job.folder / "claim").mkdir()
    except FileExistsError:
        return  # Slurm accepted this attempt twice, and the other job has it
    if job.backend == "slurm":
        job_id = os.environ["SLURM_JOB_ID"]
        job = replace(job, hosts=tuple(hostlist.expand(os.environ["SLURM_JOB_NODELIST"])))
    else:
        job_id = os.environ["SUBMITIT_LOCAL_JOB_ID"]
        job = replace(job, hosts=job.task.hosts or local_hosts(job.task.nodes))
    _record(job, "start.json", Start(time.time(), job_id, job.hosts, job_facts(job)))
    if job.task.kind == "hunt":
        from nightring.driver import hunt

        ended = hunt.run(job, stop)
    else:
        ended = run_step(job, job.hosts, job.folder / "output.log", job.task.limits, stop)
    _record(job, "exit.json", ended)
    if ended.status != 0:
        sys.exit(1)


def local_hosts(nodes: int) -> tuple[str, ...]:
    return tuple(f"local-{node}" for node in range(nodes))


def _record(job: Job, name: str, record: Start | Exit) -> None:
    files.write(job.folder / name, json.dumps(asdict(record), indent=1) + "\n")
