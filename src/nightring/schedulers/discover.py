"""Finding out what the site file leaves unsaid: the back end, partition, GPUs and programs."""

import re
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import psutil

from nightring import hostlist
from nightring.containers.runtime import find_runtime
from nightring.errors import Refused, Unreachable, UserError, nearest
from nightring.jobs.nccl import COLLECTIVES
from nightring.model import Cluster, Node
from nightring.schedulers import client
from nightring.suites.site import Site

SLURM_COMMANDS = ("sbatch", "srun", "squeue", "sinfo", "scancel", "scontrol")


def discover(site: Site, backend: str = "auto", patience_s: float = 0) -> Cluster:
    """`backend` is "slurm", "local" or "auto". A silent controller is given `patience_s`."""
    missing = [name for name in SLURM_COMMANDS if not shutil.which(name)]
    wants_slurm = backend == "slurm" or site.partition or site.production or "sbatch" not in missing
    if backend == "local" or not wants_slurm:
        cluster = _local(site)
    elif missing:
        raise UserError(
            f"this needs Slurm, and PATH has no {', '.join(missing)}. Run it on a login node with "
            "Slurm's commands on PATH, or pass --backend local to use this machine alone."
        )
    else:
        cluster = _patiently(site, time.monotonic() + min(patience_s, site.controller_timeout))
    names = (f"{collective}_perf{suffix}" for collective in COLLECTIVES for suffix in ("", "_mpi"))
    return replace(
        cluster,
        runtime=cluster.runtime if site.runtime == "auto" else site.runtime,
        transport=site.transport,
        jax_python=site.python or (sys.executable if find_spec("jax") else None),
        nccl_programs={n: path for n in names if (path := shutil.which(n, path=site.nccl_tests))},
    )


def _local(site: Site) -> Cluster:
    memory = psutil.virtual_memory().available
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", limit).read_text()))
    # A cluster's site file speaks of the cluster's GPUs, which this machine may not have.
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
    return Cluster(
        "local",
        name="local",
        gpus_per_node=min(site.gpus_per_node or 0, gpus),
        runtime=find_runtime(None),
        memory_bytes=memory,
        local_gpus=gpus,
    )


def _patiently(site: Site, until: float) -> Cluster:
    fix = "Check `sinfo`, or pass --backend local to use this machine alone."
    while True:
        try:
            return _slurm(site)
        except Refused as error:
            raise UserError(f"Slurm refused to list its nodes ({error}). {fix}") from None
        except Unreachable as error:
            if time.monotonic() >= until:
                raise UserError(
                    f"Slurm is installed but does not answer ({error}). {fix}"
                ) from None
            time.sleep(2)


def _slurm(site: Site) -> Cluster:
    partitions: dict[str, list[Node]] = {}
    default = None
    reserved = _reserved(site)
    for name, features, node in client.list_nodes():
        default = name[:-1] if name.endswith("*") else default
        members = partitions.setdefault(name.rstrip("*"), [])
        if _satisfies(features, site.constraint) and (reserved is None or node.name in reserved):
            members.append(node)
    partition = site.partition or _best_partition(partitions, default)
    if unknown := set(partition.split(",")) - set(partitions):
        name = min(unknown)
        raise UserError(
            f"{site.file}: key 'partition': Slurm has no partition {name!r}. "
            + nearest(name, partitions)
        )
    everyone = {node.name for members in partitions.values() for node in members}
    if (unknown := set(site.exclude) - everyone) and not (site.constraint or site.reservation):
        name = min(unknown)
        hint = nearest(name, sorted(everyone)[:50])
        raise UserError(f"{site.file}: key 'exclude': Slurm has no node {name!r}. {hint}")
    listed = {n.name: n for name in partition.split(",") for n in partitions[name]}
    nodes = [listed[n] for n in sorted(listed.keys() - set(site.exclude), key=hostlist.natural)]
    gpus = site.gpus_per_node
    if gpus is None:
        gpus = max(Counter(n.gpus for n in nodes if n.gpus).most_common(1), default=(0, 0))[0]
    config = dict(re.findall(r"(?m)^(\w+)\s*= (.*)$", _ask("scontrol", "show", "config")))
    return Cluster(
        "slurm",
        name=config.get("ClusterName", "slurm"),
        partition=partition,
        nodes=_with_gpus(nodes, gpus),
        switches=parse_topology(_ask("scontrol", "show", "topology")),
        gpus_per_node=gpus,
        runtime=find_runtime(_ask("srun", "--help")),
        max_time_s=client.parse_limit(
            _ask("sinfo", "--noheader", f"--partition={partition}", "-o%l")
        ),
        memory_bytes=min((node.memory_mb for node in nodes if node.memory_mb > 1), default=0) << 20,
        accounting="slurmdbd" in config.get("AccountingStorageType", "slurmdbd"),
        slurm_version=config.get("SLURM_VERSION"),
    )


def _with_gpus(nodes: list[Node], gpus: int) -> tuple[Node, ...]:
    """A node with no GPU is of another kind. One that lacks some has lost them, and is shown."""
    return tuple(
        replace(node, usable=False, reason=node.reason or f"it has {node.gpus} of {gpus} GPUs")
        if node.gpus < gpus
        else node
        for node in nodes
        if node.gpus or not gpus
    ) or tuple(nodes)


def _ask(*argv: str) -> str:
    """For what Slurm may not have, or may not tell this user."""
    try:
        return client.call(argv)
    except Refused:
        return ""


def _best_partition(partitions: dict[str, list[Node]], default: str | None) -> str:
    """The default one if it has GPUs or none has, else the visible one with the most."""
    if not partitions:
        raise UserError("Slurm shows no nodes. Check `sinfo`.")
    gpus = {name: sum(node.gpus for node in nodes) for name, nodes in partitions.items()}
    if default and (gpus[default] or not any(gpus.values())):
        return default
    visible = _ask("sinfo", "--noheader", "--format=%R").split()
    return max(partitions, key=lambda name: (gpus[name] > 0, name in visible, gpus[name]))


def _reserved(site: Site) -> set[str] | None:
    shown = _ask("scontrol", "show", "reservation", site.reservation) if site.reservation else ""
    nodes = re.search(r"\bNodes=(\w\S*)", shown)
    return set(hostlist.expand(nodes[1])) if nodes else None


def _satisfies(features: set[str], constraint: str | None) -> bool:
    """Plain `a&b` and `a|b`. Anything richer is left to Slurm."""
    if not constraint or re.search(r"[\[(*]", constraint):
        return True
    return any(set(re.split("[&,]", either)) <= features for either in constraint.split("|"))


def parse_topology(text: str) -> dict[str, tuple[str, ...]]:
    """The leaf switches or blocks in `scontrol show topology`."""
    leaves, nodes = {}, 0
    for line in text.splitlines():
        keys = dict(re.findall(r"(\w+)=(\S*)", line))
        name = keys.get("BlockName") or (keys.get("Level") == "0" and keys.get("SwitchName"))
        if name and keys.get("Nodes", "")[:1].isalnum():
            with suppress(UserError):
                leaves[name] = tuple(hostlist.expand(keys["Nodes"]))
                nodes += len(leaves[name])
        if nodes > hostlist.MAX_HOSTS:
            raise UserError(
                f"by switch {name}, the topology names more than {hostlist.MAX_HOSTS:,} nodes. "
                "Check its ranges."
            )
    return leaves
