"""From one benchmark to its tasks."""

from collections.abc import Iterator
from dataclasses import replace

from nightring import files
from nightring.analysis import verdicts
from nightring.containers.runtime import DEFAULT_IMAGES
from nightring.jobs import Request, Skip, tools
from nightring.model import Cluster, Container, Launch, Limits, Runtime, Task
from nightring.secrets import secrets_in
from nightring.suites.site import Site
from nightring.suites.suite import Benchmark
from nightring.units import count, format_size

LOCAL_NODES = 8  # what "all" means on one machine


def with_env(launch: Launch, env: dict[str, str]) -> Launch:
    """`launch` with these variables too, of which the secret ones go by name alone."""
    secrets = secrets_in(env)
    public = {name: value for name, value in env.items() if name not in secrets}
    return replace(launch, env=launch.env | public, secrets=tuple(secrets))


def check_room(nodes: int, cluster: Cluster) -> None:
    if cluster.backend == "slurm" and nodes > len(cluster.nodes):
        raise Skip(
            f"it needs {count(nodes, 'node')}, and partition {cluster.partition} "
            f"has {len(cluster.nodes)} that it may use"
        )
    if 0 < cluster.local_gpus < (gpus := nodes * cluster.gpus_per_node):
        raise Skip(f"it needs {gpus} GPUs, and this machine has {cluster.local_gpus}")


def benchmark_tasks(benchmark: Benchmark, site: Site, cluster: Cluster) -> Iterator[Task]:
    """Raises ValueError, naming the key and the fix."""
    tool = tools()[benchmark.tool]
    sizes = tuple(dict.fromkeys(benchmark.sizes)) or tool.sizes
    steps = benchmark.steps or tool.steps
    in_image = _image(benchmark, site, cluster) is not None
    for nodes in _node_counts(benchmark, len(cluster.nodes) or LOCAL_NODES):
        for group in [(size,) for size in sizes] if tool.task_per_size else [sizes]:
            suffix = f"-{format_size(group[0])}" if tool.task_per_size else ""
            request = Request(benchmark, nodes, group, steps, site, cluster, in_image)
            yield _task(f"{benchmark.name}-{nodes}n{suffix}", request)


def _node_counts(benchmark: Benchmark, total: int) -> list[int]:
    counts: list[int] = []
    for entry in benchmark.nodes:
        if entry == "doubling":
            counts += [2**power for power in range(total.bit_length())]
        counts.append(entry if isinstance(entry, int) else total)
    return list(dict.fromkeys(counts))


def _image(benchmark: Benchmark, site: Site, cluster: Cluster) -> str | None:
    if named := benchmark.image or site.images.get(benchmark.tool):
        return named
    if not cluster.gpus_per_node or cluster.runtime == "none":
        return None
    return DEFAULT_IMAGES.get(benchmark.tool)


def _task(name: str, request: Request) -> Task:
    benchmark, site, cluster = request.benchmark, request.site, request.cluster
    tool = tools()[benchmark.tool]
    has_collective = tool.takes_collective or "collective" in benchmark.model_fields_set
    timeout = min(benchmark.timeout, cluster.max_time_s or benchmark.timeout)
    task = Task(
        name=name,
        slug=files.slug(name),
        benchmark=benchmark.name,
        tool=benchmark.tool,
        nodes=request.nodes,
        collective=benchmark.collective if has_collective else None,
        sizes=request.sizes,
        steps=request.steps,
        gpus_per_node=cluster.gpus_per_node,
        limits=Limits(
            timeout, benchmark.queue_timeout, benchmark.startup_timeout, benchmark.stall_timeout
        ),
        retries=benchmark.retries,
        min_busbw=benchmark.min_busbw,
        preset=benchmark.preset,
        min_change=benchmark.min_change,
        needs=benchmark.needs,
        tags=benchmark.tags,
        hunt_if_bad=benchmark.hunt,
    )
    try:
        program = tool.program(request)
        check_room(request.nodes, cluster)
        if (
            cluster.backend == "local"
            and program.launch.mpi != "none"
            and (request.nodes * program.launch.tasks_per_node > 1)
        ):
            raise Skip("it starts its ranks through MPI, which needs Slurm's srun")
    except Skip as skip:
        return replace(task, settled=verdicts.skipped(str(skip)))
    launch = with_env(program.launch, site.env | benchmark.env)
    if image := _image(benchmark, site, cluster):
        container = Container(_runtime(site, cluster), image, mounts=site.mounts + program.mounts)
        launch = replace(launch, container=container)
    return replace(task, launch=launch, ranks=program.ranks)


def _runtime(site: Site, cluster: Cluster) -> Runtime:
    """For a named image. With no runtime in sight, srun will say that pyxis is missing."""
    if cluster.runtime == "apptainer" or (cluster.backend == "slurm" and site.runtime != "none"):
        return "enroot" if cluster.runtime == "none" else cluster.runtime
    if site.runtime == "none":
        raise ValueError("key 'image': the site says runtime = \"none\". Remove one of the two.")
    raise ValueError(
        "key 'image': without Slurm an image needs apptainer. Install it, or remove the image."
    )
