"""Reading a step's log inside its job."""

from pathlib import Path

from nightring.analysis.diagnose.diagnosis import Diagnosis, diagnose
from nightring.analysis.diagnose.network import DEGRADED
from nightring.analysis.logs.tables import Log
from nightring.driver.launch import Job
from nightring.errors import UserError
from nightring.jobs import tool_of
from nightring.model import Exit


def read_log(job: Job, path: Path, ended: Exit) -> tuple[Log, Diagnosis]:
    try:
        log = tool_of(job.task).read(path, job.task.collective)
    except UserError:
        log = Log(str(path))
    # A degraded path is not judged here: the figures show it.
    on_cpus = not job.task.gpus_per_node
    found = diagnose([path], log=log, excused=DEGRADED, on_cpus=on_cpus, exit_status=ended.status)
    return log, found
