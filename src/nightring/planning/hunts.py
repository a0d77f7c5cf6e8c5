"""Hunts as tasks: on which nodes, and for how long."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nightring import files, hostlist
from nightring.analysis.locate.report import ROUNDS, by_switch
from nightring.analysis.locate.untested import of_other_gpus
from nightring.errors import UserError, nearest
from nightring.model import Attempt, Cluster, Hunt, Node, Run, RunInfo, Task
from nightring.planning import probes
from nightring.suites.site import Site
from nightring.units import count

LOCAL_NODES = 4
SHORTEST_S = 60.0
USEFUL_S = 600.0  # a budget that leaves a hunt less time is spent on fewer nodes
MAX_STEPS = 40_000  # Slurm's default MaxStepCount
_ALONE = "no other node of the hunt has its type of GPU"


def named_nodes(text: str, cluster: Cluster) -> tuple[list[str], dict[str, str]]:
    """Those of a host list that can take a job, and why each of the others cannot."""
    names = hostlist.expand(text)
    if len(names) < 2:
        raise UserError(
            f"--nodes {text!r} names {count(len(names), 'node')}. A hunt tests pairs and compares "
            "them, so add some healthy nodes."
        )
    if cluster.backend == "local":
        return names, {}
    known = {node.name: node for node in cluster.nodes}
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"--nodes: {hostlist.compress(unknown)} is not in partition {cluster.partition}, or "
            f"the site file leaves it out. {nearest(unknown[0], list(known)[:50])}"
        )
    out = {name: _why_unusable(known[name]) for name in names if not known[name].usable}
    return [name for name in names if name not in out], out


def _why_unusable(node: Node) -> str:
    return f"Slurm shows it as {node.state}" + (f" ({node.reason})" if node.reason else "")


def by_gpu_type(hosts: Sequence[str], cluster: Cluster) -> dict[str, list[str]]:
    """The nodes that can be compared with each other, the largest group first."""
    types = {node.name: node.gpu_type for node in cluster.nodes}
    groups = defaultdict[str, list[str]](list)
    for host in hosts:
        groups[types.get(host, "")].append(host)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def idle_nodes(cluster: Cluster, reserved: bool = False) -> list[str]:
    if cluster.backend == "local":
        return [f"local-{number}" for number in range(LOCAL_NODES)]
    free = ("idle", "reserved") if reserved else ("idle",)
    return [node.name for node in cluster.nodes if node.usable and node.state in free]


def partners(nodes: Sequence[str], cluster: Cluster) -> list[str]:
    """Enough idle nodes of the same GPUs to outnumber `nodes`, those under their switches first."""
    near = {n for leaf in cluster.switches.values() if set(leaf) & set(nodes) for n in leaf}
    idle = by_gpu_type(sorted(idle_nodes(cluster), key=lambda node: node not in near), cluster)
    groups = by_gpu_type(nodes, cluster).items()
    return [node for kind, own in groups for node in idle.get(kind, [])[: 3 * len(own)]]


def most_nodes(site: Site) -> int | None:
    """How many nodes the site's node-hours pay for."""
    if not site.max_node_hours:
        return None
    return max(4, int(min(site.max_node_hours * 3600 / USEFUL_S, hostlist.MAX_HOSTS)))


def make_tasks(
    probe: Task, hosts: Sequence[str], site: Site, cluster: Cluster, hunt: Hunt
) -> list[Task]:
    """One hunt for each type of GPU that two of the nodes have. The first lists those left out."""
    groups = by_gpu_type(hosts, cluster)
    largest = len(next(iter(groups.values()), ()))
    if largest < 2:
        return []
    steps = largest // 2 * (largest if hunt.all_pairs else hunt.rounds)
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
    lone = {nodes[0]: _ALONE for nodes in groups.values() if len(nodes) == 1}
    tasks: list[Task] = []
    for kind, nodes in groups.items():
        if len(nodes) > 1:
            name = f"hunt on {kind or 'other GPUs'}" if tasks else probe.name
            named = replace(probe, name=name, slug=files.slug(name, [t.slug for t in tasks]))
            own = replace(hunt, left_out={} if tasks else hunt.left_out | lone)
            share = budget and budget * len(nodes) / len(hosts)
            tasks.append(_hunt_task(named, nodes, cluster, own, share))
    return tasks


def follow_up(run: Run, task: Task) -> Task | None:
    """The hunt on the nodes of a task that went badly, unless a hunt of the run covers them."""
    attempt, cluster = run.standing(task), run.info.cluster
    assert attempt and cluster
    types = {node.name: node.gpu_type for node in cluster.nodes}
    left_out = of_other_gpus({host: types.get(host, "") for host in attempt.hosts})
    hosts = [host for host in attempt.hosts if host not in left_out]
    if len(hosts) < 2 or any(set(hosts) <= set(other.hosts) for other in run.info.hunts):
        return None
    name = f"hunt after {task.name}"
    while any(name == other.name for other in run.info.tasks):
        name += "+"
    slug = files.slug(name, {other.slug for other in run.info.tasks})
    probe, model = probes.after(run, task)
    probe = replace(probe, name=name, slug=slug, benchmark=name)
    hunt = Hunt(probe.limits, ROUNDS, after=task.name, set_up_like=model.name, left_out=left_out)
    budget = run.info.max_node_hours and run.info.max_node_hours - run.node_hours()
    return _hunt_task(probe, hosts, cluster, hunt, budget)


def without_lost_nodes(task: Task, attempts: Sequence[Attempt]) -> Task:
    """A hunt as its next job runs it: less the nodes that ended its earlier jobs."""
    assert task.hunt
    outcomes = (attempt.outcome for attempt in attempts if attempt.outcome)
    lost = {node: o.reason for o in outcomes for node in (o.node, *o.avoid) if node}
    hosts = tuple(host for host in task.hosts if host not in lost)
    hunt = replace(task.hunt, left_out=task.hunt.left_out | lost)
    return replace(_on(task, hosts), hunt=hunt) if lost else task


def _on(task: Task, hosts: Sequence[str]) -> Task:
    ranks = task.ranks and task.ranks // task.nodes * len(hosts)
    return replace(task, nodes=len(hosts), hosts=tuple(hosts), ranks=ranks)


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
        _on(probe, hosts),
        limits=replace(probe.limits, timeout_s=min(longest, cluster.max_time_s or longest)),
        retries=0,
        preset=None,
        needs=(),
        hunt_if_bad=False,
        hunt=replace(hunt, switches=by_switch(hosts, cluster.switches)),
    )
