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
# Prints each active port and its rate. A shell starts faster than Python does from a shared disk.
_ACTIVE_RATES = (
    "for p in /sys/class/infiniband/*/ports/*; do read -r state <$p/state && read -r rate <$p/rate"
    ' && case $state in *ACTIVE) echo "$p $rate"; esac; done; :'
)


def job_facts(job: Job) -> dict[str, str]:
    facts = node_facts(job.launch.env)
    uses_cards = facts["rdma"] == "yes" and job.task.gpus_per_node and len(job.hosts) > 1
    if uses_cards and job.backend == "slurm":
        facts = node_facts(job.launch.env, peers=_rates_of_peers(job))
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
    active = (port for port in active if _nccl_may_use(port, env))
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


def _nccl_may_use(port: Path, env: Mapping[str, str]) -> bool:
    """NCCL_IB_HCA lists prefixes of CARD[:PORT]. `^` turns it round, and `=` means whole names."""
    rule, card = {**os.environ, **env}.get("NCCL_IB_HCA", ""), port.parent.parent.name
    entries = [entry.split(":") for entry in rule.lstrip("^=").split(",") if entry]
    is_listed = any(
        (card == name if "=" in rule[:2] else card.startswith(name))
        and numbers[:1] in ([], [port.name])
        for name, *numbers in entries
    )
    return not entries or is_listed != rule.startswith("^")


def _rates_of_peers(job: Job) -> list[list[str]]:
    """For each of the first few nodes that answer in time."""
    hosts = job.hosts[1 : 1 + _PEERS]
    srun = on_each_node(Launch(("/bin/sh", "-c", _ACTIVE_RATES)), hosts, os.environ, together=True)
    rates = defaultdict[str, list[str]](list)
    with suppress(OSError), closing(Ranks(srun, None)) as ranks:
        for line in ranks.rest(_PEERS_LIMIT_S):
            found = re.match(r" *(\d+): (\S+) (\d+(?:\.\d+)?) Gb/sec", line)
            if found and _nccl_may_use(Path(found[2]), job.launch.env):
                rates[found[1]].append(found[3])
    return list(rates.values())


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
