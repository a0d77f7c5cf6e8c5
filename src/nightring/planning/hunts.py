"""Hunts as tasks: on which nodes, and for how long."""

from collections.abc import Sequence
from dataclasses import replace

from nightring import files, hostlist
from nightring.analysis.locate.report import ROUNDS, by_switch
from nightring.errors import Say, UserError, nearest
from nightring.model import Cluster, Hunt, Run, RunInfo, Task
from nightring.planning import probes
from nightring.suites.site import Site
from nightring.units import count

LOCAL_NODES = 4
SHORTEST_S = 60.0
USEFUL_S = 600.0  # a budget that leaves a hunt less time is spent on fewer nodes
MAX_STEPS = 40_000  # Slurm's default MaxStepCount


def named_nodes(text: str, cluster: Cluster, warn: Say) -> list[str]:
    """Those of a host list that can take a job."""
    names = hostlist.expand(text)
    if len(names) < 2:
        raise UserError(
            f"--nodes {text!r} names {count(len(names), 'node')}. A hunt tests pairs and compares "
            "them, so add some healthy nodes."
        )
    if cluster.backend == "local":
        return names
    known = {node.name: node for node in cluster.nodes}
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"--nodes: {hostlist.compress(unknown)} is not in partition {cluster.partition}, or "
            f"the site file leaves it out. {nearest(unknown[0], list(known)[:50])}"
        )
    if out := [name for name in names if not known[name].usable]:
        warn(f"Slurm shows {hostlist.compress(out)} as down or drained, so it is not tested.")
    return [name for name in names if known[name].usable]


def idle_nodes(cluster: Cluster, reserved: bool = False) -> list[str]:
    if cluster.backend == "local":
        return [f"local-{number}" for number in range(LOCAL_NODES)]
    free = ("idle", "reserved") if reserved else ("idle",)
    return [node.name for node in cluster.nodes if node.usable and node.state in free]


def partners(nodes: Sequence[str], cluster: Cluster) -> list[str]:
    """Enough idle nodes to outnumber `nodes`, those under the same switches first."""
    near = {n for leaf in cluster.switches.values() if set(leaf) & set(nodes) for n in leaf}
    return sorted(idle_nodes(cluster), key=lambda node: node not in near)[: 3 * len(nodes)]


def most_nodes(site: Site) -> int | None:
    """How many nodes the site's node-hours pay for."""
    return max(4, int(site.max_node_hours * 3600 / USEFUL_S)) if site.max_node_hours else None


def make_task(
    probe: Task, hosts: Sequence[str], site: Site, cluster: Cluster, rounds: int, all_pairs: bool
) -> Task:
    steps = len(hosts) // 2 * (len(hosts) if all_pairs else rounds)
    if steps > MAX_STEPS:
        raise UserError(
            f"this hunt would start {steps:,} steps, and Slurm allows a job {MAX_STEPS:,} by "
            "default. Name fewer --nodes, or ask for fewer rounds."
        )
    budget = site.max_node_hours
    if budget is not None and budget * 3600 / len(hosts) < SHORTEST_S:
        raise UserError(
            f"{site.file}: key 'max_node_hours': {budget:g} leaves {count(len(hosts), 'node')} "
            "under a minute, too little for a hunt. Raise it, or name fewer --nodes."
        )
    return _hunt_task(probe, hosts, cluster, Hunt(probe.limits, rounds, all_pairs), budget)


def follow_up(run: Run, task: Task) -> Task | None:
    """The hunt on the nodes of a task that went badly, unless a hunt of the run covers them."""
    attempt, cluster = run.standing(task), run.info.cluster
    assert attempt and cluster
    if any(set(attempt.hosts) <= set(other.hosts) for other in run.info.hunts):
        return None
    name = f"hunt after {task.name}"
    while any(name == other.name for other in run.info.tasks):
        name += "+"
    slug = files.slug(name, {other.slug for other in run.info.tasks})
    probe, model = probes.after(run, task)
    probe = replace(probe, name=name, slug=slug, benchmark=name)
    hunt = Hunt(probe.limits, ROUNDS, after=task.name, set_up_like=model.name)
    budget = run.info.max_node_hours and run.info.max_node_hours - run.node_hours()
    return _hunt_task(probe, attempt.hosts, cluster, hunt, budget)


def benchmark_behind(info: RunInfo, task: Task) -> str:
    """The benchmark of the suite file whose variables a task has."""
    model = task.hunt and (task.hunt.set_up_like or task.hunt.after)
    return next((other for other in info.tasks if other.name == model), task).benchmark


def _hunt_task(
    probe: Task, hosts: Sequence[str], cluster: Cluster, hunt: Hunt, node_hours: float | None
) -> Task:
    """A task that holds `hosts`, and runs the launch of `probe` on pairs of them."""
    rounds = len(hosts) - 1 + len(hosts) % 2 if hunt.all_pairs else hunt.rounds
    longest = (rounds + 1) * hunt.probe.timeout_s  # single-node tests come last
    if node_hours is not None:
        longest = min(longest, max(SHORTEST_S, node_hours * 3600 / len(hosts)))
    return replace(
        probe,
        nodes=len(hosts),
        hosts=tuple(hosts),
        ranks=probe.ranks and probe.ranks // probe.nodes * len(hosts),
        limits=replace(probe.limits, timeout_s=min(longest, cluster.max_time_s or longest)),
        retries=0,
        preset=None,
        needs=(),
        hunt_if_bad=False,
        hunt=replace(hunt, switches=by_switch(hosts, cluster.switches)),
    )
