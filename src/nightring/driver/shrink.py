"""Giving back the nodes that a job is done with. Slurm lets any user make a job smaller."""

import os
import subprocess
from collections.abc import Collection
from dataclasses import replace
from tempfile import TemporaryDirectory

from nightring import hostlist
from nightring.driver.launch import Job

_ANSWER_S = 30.0


def shrink(job: Job, keep: Collection[str]) -> Job:
    """The job as it then is. It keeps the node that runs this driver, and all if Slurm refuses."""
    own = os.environ.get("SLURMD_NODENAME", job.hosts[0])
    hosts = tuple(host for host in job.hosts if host in keep or host == own)
    if hosts == job.hosts:
        return job
    nodes = hostlist.compress(hosts)
    argv = ["scontrol", "update", f"JobId={os.environ['SLURM_JOB_ID']}", f"NodeList={nodes}"]
    try:
        with TemporaryDirectory() as folder:  # scontrol leaves scripts for a shell there
            subprocess.run(argv, cwd=folder, capture_output=True, timeout=_ANSWER_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return job
    # srun goes by these, as those scripts would have it.
    os.environ.update(dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), nodes))
    os.environ.update(dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(len(hosts))))
    for name in ("SLURM_JOB_CPUS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS", "SLURM_NPROCS"):
        os.environ.pop(name, None)
    return replace(job, hosts=hosts)
