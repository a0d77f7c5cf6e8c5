"""What a run would submit, without submitting it."""

from typing import Any

from nightring.driver.launch import command_line
from nightring.model import Attempt, Cluster, Task
from nightring.planning.plan import worst_node_hours
from nightring.schedulers import options
from nightring.secrets import HIDDEN
from nightring.suites.site import Site


def preview(task: Task, site: Site, cluster: Cluster) -> dict[str, Any]:
    sbatch, argv, env = [], [], {}
    if launch := task.launch:
        argv = command_line(launch, 2 if task.hunt else task.nodes, cluster.backend)
        env = launch.env | dict.fromkeys(launch.secrets, HIDDEN)
    if launch and cluster.backend == "slurm":
        attempt = Attempt(task.name, 1, f"nightring-RUN-{task.slug}.1", 0)
        sbatch = ["sbatch", *options.as_words(options.for_task(task, attempt, site, cluster))]
    return {
        "name": task.name,
        "tool": task.tool,
        "nodes": task.nodes,
        "collective": task.collective,
        "sizes": list(task.sizes),
        "steps": task.steps,
        "timeout_s": int(seconds) if (seconds := task.limits.timeout_s) % 1 == 0 else seconds,
        "retries": task.retries,
        "worst_node_hours": worst_node_hours([task]),
        "tags": list(task.tags),
        "skipped": task.settled.reason if task.settled else None,
        "sbatch": sbatch,
        "command": argv,
        "env": env,
    }
