"""Every hunt tests its pairs in the same way, whoever starts it."""

from dataclasses import replace
from functools import partial

import pytest
from pretend import CLUSTER, NODES

from nightring.model import Attempt, Hunt, Limits, Run, RunInfo
from nightring.planning import hunts, plan, probes
from nightring.suites.load import load_suite, storable
from nightring.suites.site import Site
from nightring.suites.suite import Suite

GPUS = replace(CLUSTER, gpus_per_node=8, jax_python="python3", transport=None)
CPUS = replace(CLUSTER, jax_python="python3")
SITE = Site(env={"NCCL_IB_HCA": "mlx5"})


def suite_of(**keys):
    return Suite(benchmark={"name": "b", "tool": "nccl", "nodes": 4} | keys)


def hunt_after(name, suite, cluster=GPUS, site=SITE, tags=()):
    tasks = plan.select(plan.make_tasks(suite, site, cluster), [], tags)
    info = RunInfo("id", "suite", "s", "s", 0, cluster, tuple(tasks), site_settings=storable(site))
    run = Run(info, {name: [Attempt(name, 1, "t", 0, hosts=NODES[:4])]})
    hunt = hunts.follow_up(run, next(task for task in tasks if task.name == name))
    return hunt, hunts.benchmark_behind(info, hunt)


@pytest.mark.parametrize(
    ("name", "cluster", "site"),
    [
        ("nccl-all-reduce-4n", GPUS, SITE),
        ("nccl-alltoall-4n", GPUS, SITE),
        ("jax-all-reduce-4n-1MB", GPUS, SITE),
        ("nccl-all-gather-4n", replace(GPUS, runtime="enroot"), Site(mounts="/data")),
        ("jax-all-reduce-4n-256MB", CPUS, SITE),
    ],
)
def test_the_nights_hunt_runs_what_the_command_would(name, cluster, site):
    hunt, _ = hunt_after(name, load_suite("nightly"), cluster, site)
    (by_hand,) = hunts.make_tasks(
        partial(probes.for_command, None, site), NODES[:4], site, cluster, Hunt(Limits())
    )
    assert (hunt.launch, hunt.ranks, hunt.collective) == (
        by_hand.launch,
        by_hand.ranks,
        "all_reduce",
    )


def test_it_keeps_the_image_variables_and_floor_of_its_task():
    keys = {"image": "/i.sqsh", "tasks_per_node": 1, "min_busbw": "300GB/s", "mpi": "pmi2"}
    env = {"NCCL_ALGO": "Tree", "UCX_TLS": "rc", "HF_TOKEN": "hunter2"}
    hunt, benchmark = hunt_after("b-4n", suite_of(env=env, collective="alltoall", **keys))
    launch = hunt.launch
    assert (launch.container.image, launch.mpi, hunt.min_busbw) == ("/i.sqsh", "pmi2", 300)
    assert (launch.env["NCCL_ALGO"], launch.env["UCX_TLS"]) == ("Ring", "rc")
    assert "all_reduce_perf -b 2147483648 -e 2147483648 -f 2 -g 8" in " ".join(launch.argv)
    assert (launch.secrets, benchmark) == (("HF_TOKEN",), "b")


def test_after_a_jax_task_it_is_set_up_like_the_runs_nccl_tasks_or_else_is_jax():
    name, nightly = "jax-all-reduce-4n-1MB", load_suite("nightly")
    assert hunt_after(name, nightly)[1] == "nccl-all-reduce"
    hunt, benchmark = hunt_after(name, nightly, tags=["jax"])
    assert (hunt.tool, hunt.launch.env["NCCL_ALGO"], benchmark) == ("jax", "Ring", "jax-all-reduce")


def test_the_users_own_program_stays_the_probe():
    hunt, _ = hunt_after("b-4n", suite_of(tool="command", command=["mine", "-x"]))
    assert (hunt.launch.argv, hunt.launch.env["NCCL_ALGO"]) == (("mine", "-x"), "Ring")


@pytest.mark.parametrize(("env", "algorithm"), [({}, "Ring"), ({"NCCL_ALGO": "Tree"}, "Tree")])
def test_a_suites_probe_is_a_ring_unless_the_suite_says_otherwise(env, algorithm):
    probe = probes.for_command(suite_of(env=env), Site(env={"NCCL_ALGO": "NVLS"}), GPUS)
    assert probe.launch.env["NCCL_ALGO"] == algorithm
