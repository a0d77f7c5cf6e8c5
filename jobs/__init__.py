"""The benchmark tools. Each module here that defines `TOOL` is one, under the module's name."""

import pkgutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module

from nightring.errors import nearest
from nightring.model import Cluster, Launch
from nightring.suites.site import Site
from nightring.suites.suite import Benchmark

_MOST_RANKS_FOR_INFO = 128  # an alltoall's INFO lines grow with the square of its ranks
_ONE_RANK_A_NODE = '[ "$SLURM_LOCALID" = 0 ] || export NCCL_DEBUG=WARN; exec "$@"'
AMD_REFUSAL = (
    "these nodes have AMD GPUs, which nightring tests only with programs that the site file names: "
    "rccl-tests in nccl_tests or images.nccl, and a ROCm JAX in python or images.jax"
)


class Skip(Exception):
    """The task cannot run on this cluster, for the reason given."""


@dataclass(frozen=True)
class Request:
    """One task of a benchmark, for a tool to turn into a command line."""

    benchmark: Benchmark
    nodes: int
    sizes: tuple[int, ...]
    steps: int | None
    site: Site
    cluster: Cluster
    in_image: bool


@dataclass(frozen=True)
class Program:
    launch: Launch
    ranks: int | None  # that the log must show
    mounts: tuple[str, ...] = ()  # that it needs in an image


@dataclass(frozen=True)
class Tool:
    program: Callable[[Request], Program]  # may raise Skip
    check: Callable[[Benchmark], None]  # raises ValueError, naming the key and the fix
    sizes: tuple[int, ...] = ()  # defaults
    steps: int | None = None
    task_per_size: bool = False
    takes_collective: bool = True  # otherwise the key only labels the results


@cache
def tools() -> dict[str, Tool]:
    modules = {
        m.name: import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    }
    return {name: module.TOOL for name, module in modules.items() if hasattr(module, "TOOL")}


def with_nccl_logging(launch: Launch, request: Request, ranks: int) -> Launch:
    """Unasked, NCCL tells neither why it failed nor that it fell back to TCP sockets."""
    # On stdout, its lines would cut the table's rows in two.
    launch = replace(launch, env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "/dev/stderr"})
    if ranks <= _MOST_RANKS_FOR_INFO or "NCCL_DEBUG" in request.site.env | request.benchmark.env:
        return launch
    return replace(launch, argv=("/bin/sh", "-c", _ONE_RANK_A_NODE, "sh", *launch.argv))


def check_vendor(request: Request, has_own_program: bool) -> None:
    if request.cluster.on_amd and not has_own_program:
        raise Skip(AMD_REFUSAL)


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"key {key!r}: unknown value {value!r}. {nearest(value, choices)}")


def check_unused(benchmark: Benchmark, keys: Iterable[str]) -> None:
    """Refuse keys that the tool would ignore, as their author expects something of them."""
    if unused := benchmark.model_fields_set.intersection(keys):
        key = min(unused)
        raise ValueError(f"key {key!r}: the tool {benchmark.tool!r} has no use for it. Remove it.")
