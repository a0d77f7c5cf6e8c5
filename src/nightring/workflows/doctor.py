"""Checking a site before any GPU-minute is spent on it."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nightring import files, hostlist
from nightring.containers.runtime import DEFAULT_IMAGES
from nightring.errors import SchedulerError, Unreachable
from nightring.jobs.nccl import COLLECTIVES
from nightring.model import Attempt, Cluster, Limits, Task
from nightring.planning.hunts import by_gpu_type
from nightring.schedulers import client, options
from nightring.suites.site import Site
from nightring.units import count

_LEAST_FREE_BYTES = 200_000_000


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "problem"]
    found: str
    fix: str = ""


def examine(site: Site, cluster: Cluster, runs: Path) -> Iterator[Check]:
    yield Check("site file", "ok", str(site.file or "none: all is found by looking"))
    if cluster.backend == "slurm":
        yield Check("back end", "ok", f"Slurm {cluster.slurm_version}, cluster {cluster.name}")
        yield from _partition(site, cluster)
    else:
        yield Check("back end", "ok", 'this machine, with one process for each "node"')
    if cluster.gpus_per_node:
        yield Check("GPUs", "ok", f"{cluster.gpus_per_node} on each node")
    else:
        fix = "If there are GPUs, set gpus_per_node in the site file."
        fix = "" if site.gpus_per_node == 0 else fix
        yield Check("GPUs", "note", "none in use: JAX runs on CPUs, nccl tasks are skipped", fix)
    yield from _programs(site, cluster)
    yield _storage(runs.absolute(), cluster)


def _partition(site: Site, cluster: Cluster) -> Iterator[Check]:
    names = hostlist.compress(node.name for node in cluster.nodes)
    yield Check(
        "partition", "ok", f"{cluster.partition}: {count(len(cluster.nodes), 'node')} {names}"
    )
    if unusable := [node.name for node in cluster.nodes if not node.usable]:
        fix = (
            "See `sinfo -R`. Tasks that need them wait, unless the site file has them in `exclude`."
        )
        status: Literal["note", "problem"] = (
            "note" if len(unusable) < len(cluster.nodes) else "problem"
        )
        yield Check("nodes", status, f"down or drained: {hostlist.compress(unusable)}", fix)
    if len(kinds := by_gpu_type([node.name for node in cluster.nodes], cluster)) > 1:
        mixed = "; ".join(
            f"{kind or 'others'}: {hostlist.compress(on)}" for kind, on in kinds.items()
        )
        fix = "Hunts test each type apart. For a suite, pick one with `constraint` or `exclude`."
        yield Check("GPU types", "note", f"the partition mixes {mixed}", fix)
    if cluster.switches:
        yield Check("topology", "ok", f"leaf switches or blocks: {len(cluster.switches)}")
    else:
        yield Check("topology", "note", "Slurm has none, so a hunt can name nodes but not switches")
    task = Task("", "", "", "", 1, gpus_per_node=cluster.gpus_per_node, limits=Limits(timeout_s=0))
    trial = options.for_task(task, Attempt("", 1, "nightring-doctor", 0), site, cluster)
    try:
        client.call(["sbatch", "--test-only", *options.as_words(trial), "--wrap=true"])
        yield Check("submitting", "ok", "Slurm would accept a job")
    except SchedulerError as error:
        fix = "Check the site file's partition, account, qos, reservation and gpus_per_node."
        if isinstance(error, Unreachable):
            fix = "Try again once Slurm answers."
        yield Check("submitting", "problem", str(error), fix)


def _programs(site: Site, cluster: Cluster) -> Iterator[Check]:
    contained = cluster.runtime != "none"
    if contained:
        yield Check(
            "containers", "ok", "pyxis and enroot" if cluster.runtime == "enroot" else "apptainer"
        )
    elif site.images:
        fix = "Have pyxis and enroot or apptainer installed, or remove [images] from the site file."
        yield Check("containers", "problem", "the site names images, but has no runtime", fix)
    else:
        yield Check("containers", "note", "no pyxis or apptainer in use: programs run on the host")
    images = (DEFAULT_IMAGES if contained and cluster.gpus_per_node else {}) | site.images
    for tool, image in images.items():
        if image.startswith("/") and not os.path.exists(image):
            yield Check(
                tool, "problem", f"{image} is missing", f"Correct images.{tool} in the site file."
            )
        else:
            yield Check(tool, "ok", f"in the image {image}")
    if "jax" not in images:
        yield _jax(cluster)
    if "nccl" not in images and cluster.gpus_per_node:
        found = cluster.nccl_programs
        missing = [c for c in COLLECTIVES if not {f"{c}_perf", f"{c}_perf_mpi"} & found.keys()]
        if missing:
            fix = (
                "Set nccl_tests to their folder in the site file, or name an image under [images]."
            )
            yield Check("nccl", "problem", f"not found: {'_perf, '.join(missing)}_perf", fix)
        else:
            yield Check("nccl", "ok", f"the ten programs, in {Path(min(found.values())).parent}")
    if cluster.backend == "slurm" and cluster.gpus_per_node:
        yield _pmix()


def _jax(cluster: Cluster) -> Check:
    script = "import importlib.metadata as m; print(*sorted(d.name for d in m.distributions()))"
    try:
        packages = (
            client.call([cluster.jax_python, "-c", script]).split() if cluster.jax_python else []
        )
    except SchedulerError:
        packages = []
    python = cluster.jax_python or "python"
    if "jax" not in packages:
        fix = f"Run `{python} -m pip install jax`, or set `python` or images.jax in the site file."
        return Check("jax", "problem", "not installed", fix)
    if cluster.gpus_per_node and not any(
        "cuda" in p or "rocm" in p for p in packages if "jax" in p
    ):
        fix = (
            f"Run `{python} -m pip install 'jax[cuda12]'`, name an image, "
            "or set gpus_per_node = 0 in the site file to use CPUs."
        )
        return Check("jax", "problem", "installed, but without GPU support", fix)
    return Check("jax", "ok", f"on the host, with {python}")


def _pmix() -> Check:
    try:
        listing = client.call(["sh", "-c", "srun --mpi=list 2>&1"])
    except SchedulerError as error:
        listing = str(error)
    if "pmix" in listing:
        return Check("MPI", "ok", "srun has PMIx")
    fix = 'Have Slurm\'s PMIx plugin installed, or set mpi = "pmi2" on the nccl benchmarks.'
    return Check("MPI", "problem", "`srun --mpi=list` shows no pmix", fix)


def _storage(runs: Path, cluster: Cluster) -> Check:
    there = next(folder for folder in (runs, *runs.parents) if os.path.exists(folder))
    fix = "Pass another folder with --runs."
    if not os.path.isdir(there) or not os.access(there, os.W_OK | os.X_OK):
        return Check("runs", "problem", f"cannot write in {there}", fix)
    if (free := shutil.disk_usage(there).free) < _LEAST_FREE_BYTES:
        return Check("runs", "problem", f"{there} has only {free / 1e6:.0f} MB free", fix)
    if cluster.backend == "slurm" and files.is_on_local_disk(there):
        fix = "The nodes must see this folder and this Python too; `nightring run smoke` proves it."
        return Check("runs", "note", f"{runs} seems to be on this machine's own disk", fix)
    return Check("runs", "ok", f"{runs}, {free / 1e9:.0f} GB free")
