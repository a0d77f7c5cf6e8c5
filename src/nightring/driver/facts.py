"""The software of a job's first node, and the network cards that its nodes should have."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from nightring.driver.launch import Job, on_each_node
from nightring.driver.ranks import Ranks
from nightring.model import Launch
from nightring.secrets import is_secret

_PEERS, _PEERS_LIMIT_S = 3, 5.0
# Prints the rate of each active port. A shell starts faster than Python does from a shared disk.
_ACTIVE_RATES = (
    "for p in /sys/class/infiniband/*/ports/*; do grep -qs ACTIVE $p/state && cat $p/rate; done; :"
)


def job_facts(job: Job) -> dict[str, str]:
    facts = node_facts(job.launch.env)
    uses_cards = facts["rdma"] == "yes" and job.task.gpus_per_node and len(job.hosts) > 1
    if uses_cards and job.backend == "slurm":
        facts = node_facts(job.launch.env, peers=_rates_of_peers(job.hosts[1 : 1 + _PEERS]))
    return facts


def node_facts(
    env: Mapping[str, str], root: Path = Path("/"), peers: Iterable[Sequence[str]] = ()
) -> dict[str, str]:
    """`peers` has the rates of the active ports of some other nodes."""
    facts = {"kernel": os.uname().release}
    if driver := re.search(r"\s(\d+\.\d+[.\d]*)\s", _read(root / "proc/driver/nvidia/version")):
        facts["driver"] = driver[1]
    ports = list(root.glob("sys/class/infiniband/*/ports/*"))
    facts["rdma"] = "yes" if ports else "no"
    active = (port for port in ports if "ACTIVE" in _read(port / "state"))
    own = [rate for port in active for rate in _read(port / "rate").split()[:1]]
    # The best node sets the line rate, or a dead port would lower the ceiling and hide itself.
    # Storage and management cards are fewer or slower than the compute ones.
    if cards := [group for rates in (own, *peers) for group in Counter(rates).items()]:
        rate, nics = max(cards, key=lambda group: float(group[0]) * group[1])
        facts |= {"nics": str(nics), "link_gbps": rate}
    for name, value in sorted({**os.environ, **env}.items()):
        if name.startswith(("NCCL_", "XLA_")) and not is_secret(name, value):
            facts[name] = value
    return facts


def _rates_of_peers(hosts: Sequence[str]) -> list[list[str]]:
    """For each of the nodes that answer in time."""
    srun = on_each_node(Launch(("/bin/sh", "-c", _ACTIVE_RATES)), hosts, os.environ, together=True)
    rates = defaultdict[str, list[str]](list)
    with suppress(OSError), closing(Ranks(srun, None)) as ranks:
        for line in ranks.rest(_PEERS_LIMIT_S):
            if found := re.match(r" *(\d+): (\d+(?:\.\d+)?) Gb/sec", line):
                rates[found[1]].append(found[2])
    return list(rates.values())


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
