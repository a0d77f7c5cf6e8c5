"""The software of a job's first node, and the network cards that its nodes should have."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from nightring.driver.launch import Job
from nightring.secrets import is_secret

_NODES = 4  # whose cards are read, so that one dead port does not lower the line rate


def job_facts(job: Job) -> dict[str, str]:
    """A hunt under Slurm reads the cards of all its nodes later."""
    facts = node_facts(job.launch.env)
    if facts["rdma"] == "yes" and not (job.backend == "slurm" and job.task.kind == "hunt"):
        facts |= _cards(job, facts.get("NCCL_IB_HCA", ""))
    return facts


def node_facts(env: Mapping[str, str], root: Path = Path("/")) -> dict[str, str]:
    facts = {"kernel": os.uname().release}
    if driver := re.search(r"\s(\d+\.\d+[.\d]*)\s", _read(root / "proc/driver/nvidia/version")):
        facts["driver"] = driver[1]
    facts["rdma"] = "yes" if any(root.glob("sys/class/infiniband/*/ports/*")) else "no"
    for name, value in sorted({**os.environ, **env}.items()):
        if name.startswith(("NCCL_", "XLA_")) and not is_secret(name, value):
            facts[name] = value
    return facts


def _cards(job: Job, rule: str) -> dict[str, str]:
    from nightring.analysis.health.layout import Layout  # a job without cards starts sooner
    from nightring.driver import snapshots
    from nightring.hardware import Readings

    gpus, found = job.task.gpus_per_node, {}
    if job.backend == "slurm" and gpus and len(job.hosts) > 1:
        found = snapshots.of_nodes(job.hosts[:_NODES], reads=snapshots.FILES_ONLY)
    if not found and (own := snapshots.of_this_machine(snapshots.FILES_ONLY)):
        found = {job.hosts[0]: own}
    return Layout([Readings(*node) for node in found.items()], gpus, rule).facts


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
