"""Reading an ended attempt's files, and judging it."""

from collections.abc import Sequence
from dataclasses import replace

from nightring.analysis import verdicts
from nightring.analysis.diagnose.diagnosis import Diagnosis, diagnose
from nightring.analysis.figures import curves
from nightring.analysis.logs.tables import Log
from nightring.analysis.trends.series import History
from nightring.coordinator.observing import Observing
from nightring.errors import UserError
from nightring.jobs import tool_of
from nightring.model import Attempt, Exit, Node, Observations, Task
from nightring.runs import digest, figures
from nightring.runs.store import RunStore


def judge_attempt(
    store: RunStore,
    history: History,
    task: Task,
    attempt: Attempt,
    ended: Exit | None = None,
    out: Sequence[Node] = (),
) -> Attempt:
    """The attempt with its outcome, facts and observations. Its figures are stored.

    An import has no `ended`. `out` is those of its nodes that Slurm now shows as out of service.
    """
    try:
        log, found = _read(store, task, attempt, ended)
    except UserError as error:  # a log past the parser's limits
        return replace(attempt, outcome=verdicts.caused_by("unknown", evidence=[str(error)]))
    shown = found.facts | (ended.facts if ended else {})
    attempt = replace(attempt, facts=attempt.facts | shown | _facts(store, task, attempt, log))
    observing = Observing(store, history, task, attempt)
    attempt = replace(attempt, facts=observing.hardware.kinds[0].layout.facts | attempt.facts)
    trouble = verdicts.interruption(task, attempt, ended, found, out) if task.launch else None
    match task.kind:
        case "benchmark":
            figures.save(store, task, attempt.number, log)
            reading = curves.read(task, attempt, log)
            trends = history.trends(digest.heading(store), reading, task.min_change)
            if ended and attempt.started_at and not (trouble or found.cause):
                trouble = verdicts.outlasts_its_job(log, max(0.0, ended.at - attempt.started_at))
            outcome = trouble or verdicts.of_log(task, log, found, trends, store.site.network)
            observed = observing.benchmark(outcome)
        case "hunt":
            observed, outcome = observing.hunt(trouble)
        case "function":
            folder = store.path(task, attempt.number)
            all_returned = len(list(folder.glob("value-*.pkl"))) >= task.nodes
            outcome = verdicts.of_function(any(folder.glob("error-*.pkl")), all_returned, trouble)
            observed = Observations()
    is_out = any(node.name == outcome.node for node in out)
    return replace(attempt, outcome=replace(outcome, node_is_out=is_out), observed=observed)


def _read(
    store: RunStore, task: Task, attempt: Attempt, ended: Exit | None
) -> tuple[Log, Diagnosis]:
    output, cluster = store.log(task, attempt.number), store.run.info.cluster
    log = tool_of(task).read(output, task.collective) if output else Log("")
    paths = [output] if output else []
    if not ended or ended.status != 0:  # Slurm's own messages, and a crash of the driver
        folder = store.path(task, attempt.number)
        paths += [*folder.glob("scheduler.log"), *folder.glob("submitit/*_log.out")]
    transport = cluster.transport if cluster else store.site.transport
    socket = transport == "socket" or (transport is None and attempt.facts.get("rdma") == "no")
    per_node = task.launch.tasks_per_node if task.launch else 0
    return log, diagnose(
        paths,
        log=log,
        transport="socket" if socket else "rdma" if transport else None,
        on_cpus=store.run.on_cpus if cluster else store.site.gpus_per_node == 0,
        exit_status=ended.status if ended else None,
        task_hosts=[host for host in attempt.hosts for _ in range(per_node)],
        excused=store.site.excused,
        in_rack=_is_in_one_rack(store, attempt),
        memlock=attempt.facts.get("memlock"),
    )


def _is_in_one_rack(store: RunStore, attempt: Attempt) -> bool:
    """By the site's nvlink_domain and Slurm's blocks, and unless NCCL was told not to use it."""
    cluster, hosts, size = store.run.info.cluster, set(attempt.hosts), store.site.nvlink_domain
    racks = (
        nodes for nodes in (cluster.switches.values() if cluster else ()) if len(nodes) <= size
    )
    return attempt.facts.get("NCCL_MNNVL_ENABLE") != "0" and any(hosts <= set(r) for r in racks)


def _facts(store: RunStore, task: Task, attempt: Attempt, log: Log) -> dict[str, str]:
    cluster, container = store.run.info.cluster, task.launch and task.launch.container
    leaves = cluster.switches.values() if cluster else ()
    hosts = set(attempt.hosts)
    facts = {
        **log.versions,
        "gpu": next((t.device for t in log.tables if t.device not in (None, "cpu")), None),
        "slurm": cluster and cluster.slurm_version,
        "image": container and f"{container.image} {container.identity or ''}".strip(),
        "switches": sum(not hosts.isdisjoint(leaf) for leaf in leaves),
    }
    return {name: str(value) for name, value in facts.items() if value}
