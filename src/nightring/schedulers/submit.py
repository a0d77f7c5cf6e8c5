"""Handing a job to submitit, in a process of its own.

submitit calls sbatch with no time limit and with the caller's environment, and writes its
folder's name into the batch script. A child process gives it a limit, a clean environment and
a folder that needs no name. The child also finishes its work if the coordinator is killed.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightring import sharing
from nightring.driver.launch import Job
from nightring.errors import Refused, Unreachable
from nightring.slurm_commands import clean_env

LIMIT_S = 150  # sbatch itself tries a full queue for about two minutes


def submit(
    job: Job, parameters: Mapping[str, Any], secrets: Mapping[str, str], flags: Sequence[str] = ()
) -> str:
    """`flags` are for the command line of sbatch, and are written nowhere."""
    child = subprocess.Popen(
        [sys.executable, "-m", __name__, job.tag],
        cwd=job.folder,
        env=clean_env() | dict(secrets) | {"NIGHTRING_JOB": job.tag},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        said = child.communicate(pickle.dumps((job, dict(parameters), flags)), LIMIT_S)[0]
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        child.communicate()
        raise Unreachable(f"sbatch gave no answer in {LIMIT_S} s") from None
    text = said.decode(errors="replace").strip()
    if child.returncode < 0:
        raise Unreachable(f"the submission was ended by signal {-child.returncode}")
    if child.returncode:
        raise Refused(text)
    return text.split()[-1]


def in_flight(tags: Collection[str]) -> set[str]:
    """Those of `tags` that a process on this host is still submitting."""
    import psutil

    lines = (p.info["cmdline"] or [] for p in psutil.process_iter(["cmdline"])) if tags else ()
    return {line[-1] for line in lines if line[-2:-1] == [__name__] and line[-1] in tags}


def _main() -> None:
    job, parameters, flags = pickle.load(sys.stdin.buffer)
    signal.alarm(LIMIT_S + 5)
    import submitit

    from nightring.driver.job import main

    class SlurmExecutor(submitit.SlurmExecutor):
        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            return ["sbatch", *flags, str(submission_file_path)]

    folder = "/proc/self/cwd/submitit" if os.path.isdir("/proc/self") else "submitit"
    os.makedirs(folder, exist_ok=True)
    executor: submitit.Executor
    if job.backend == "slurm":
        # submitit puts its pickle in place only once sbatch has answered, which it may never do.
        submitit.helpers.DelayedSubmission(main, job).dump(f"{folder}/job.pkl")
        executor = SlurmExecutor(folder)
    else:
        executor = submitit.LocalExecutor(folder)
    executor.update_parameters(**parameters)
    # The local executor's processes would otherwise keep the coordinator's pipe open.
    answer, log = os.dup(1), os.open("scheduler.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        said, status = executor.submit(main, job).job_id, 0
    except Exception as error:
        said, status = str(error), 1
    sharing.share_all(job.folder)
    with suppress(BrokenPipeError):
        os.write(answer, said.encode(errors="replace"))
    sys.exit(status)


if __name__ == "__main__":
    _main()
