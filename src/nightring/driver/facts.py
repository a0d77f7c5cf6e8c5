"""The software of a job's first node, and the network cards that its nodes should have."""

import os
import re
import resource
from collections.abc import Mapping
from pathlib import Path

from nightring.driver import nccl_conf
from nightring.driver.launch import Job
from nightring.secrets import is_secret

_NODES = 4  # whose cards are read, so that one dead port does not lower the line rate
_PORTS = "sys/class/infiniband/*/ports/*"


def job_facts(job: Job, root: Path = Path("/")) -> dict[str, str]:
    """A hunt under Slurm reads the cards of all its nodes later."""
    facts = node_facts(job.launch.env, root)
    if any(root.glob(_PORTS)) and not (job.backend == "slurm" and job.task.kind == "hunt"):
        facts |= _cards(job, facts.get("NCCL_IB_HCA", ""))
    return facts | ({"rdma": "yes"} if "nics" in facts else {})


def node_facts(env: Mapping[str, str], root: Path = Path("/")) -> dict[str, str]:
    facts = {"kernel": os.uname().release}
    if driver := re.search(r"\s(\d+\.\d+[.\d]*)\s", _read(root / "proc/driver/nvidia/version")):
        facts["driver"] = driver[1]
    has_rdma = any(map(_is_in_use, root.glob(_PORTS))) or any(root.glob("dev/cxi[0-9]*"))
    facts["rdma"] = "yes" if has_rdma else "no"
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    facts["memlock"] = "unlimited" if locked == resource.RLIM_INFINITY else f"{locked >> 10} KiB"
    variables = {**os.environ, **env}
    for name, value in sorted((nccl_conf.settings(variables) | variables).items()):
        if name.startswith(("NCCL_", "XLA_")) and not is_secret(name, value):
            facts[name] = value
    return facts


def has_gpus(root: Path = Path("/")) -> bool:
    return any(root.glob("dev/nvidia[0-9]*")) or (root / "dev/kfd").exists()


def _is_in_use(port: Path) -> bool:
    """A port that is down and has never carried anything is not cabled. Any other has failed."""
    counts = (_read(port / "counters" / name) for name in ("port_rcv_data", "link_downed"))
    return "DOWN" not in _read(port / "state") or any(count.strip("0\n") for count in counts)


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
