"""The options of sbatch and srun, for every job that nightring asks Slurm for."""

import math
from collections.abc import Mapping, Sequence

from nightring import hostlist
from nightring.model import Attempt, Cluster, Task
from nightring.suites.site import Site

Options = Mapping[str, object]  # an empty value leaves its option out, and True gives a bare flag
_LOW_PRIORITY = 1_000_000  # taken off the job's priority, which Slurm keeps at 1 or more


def for_site(site: Site, cluster: Cluster, exclude: Sequence[str] = ()) -> dict[str, object]:
    """Where a job may run, and who pays for it."""
    return {
        "partition": cluster.partition,
        "account": site.account,
        "qos": site.qos,
        "reservation": site.reservation,
        "constraint": site.constraint,
        "exclude": hostlist.compress([*site.exclude, *exclude]),
    }


def for_task(task: Task, attempt: Attempt, site: Site, cluster: Cluster) -> dict[str, object]:
    # The driver keeps the time limit to the second; Slurm's is for when the driver cannot.
    minutes = math.ceil(task.limits.timeout_s / 60) + 1
    minutes = min(minutes, int(cluster.max_time_s // 60) if cluster.max_time_s else minutes)
    has_gres = any(node.gpus for node in cluster.nodes)
    options = {
        "job-name": attempt.tag,
        "nodes": task.nodes,
        "ntasks-per-node": task.launch.tasks_per_node if task.launch else 1,
        "gpus-per-node": task.gpus_per_node if has_gres else None,
        "exclusive": True,
        "mem": "0",
        "time": minutes,
        "deadline": f"now+{minutes + math.ceil(task.limits.queue_timeout_s / 60) + 1}minutes",
        "no-requeue": True,
        "nice": _LOW_PRIORITY if task.waits_for else None,
        **for_site(site, cluster, attempt.exclude),
        "nodelist": hostlist.compress(attempt.nodelist),
        "output": "scheduler.log",
    }
    return {name: value for name, value in options.items() if value}


def as_words(options: Options) -> list[str]:
    given = ((name, value) for name, value in options.items() if value)
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given]
