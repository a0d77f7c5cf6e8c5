"""Slurm's limits and the site's own options, down to the words that sbatch gets."""

import shlex
from dataclasses import replace

import pytest
from pretend import CLUSTER

from nightring.analysis import queue_reasons, verdicts
from nightring.cluster_facts import Caps
from nightring.errors import UserError
from nightring.model import Attempt, Launch, Outcome, Run, RunInfo, Task
from nightring.planning import obstacles, plan
from nightring.schedulers import accounts, options
from nightring.schedulers.discover import discover
from nightring.schedulers.waiting import can_never_start
from nightring.suites.load import load_site, load_suite, restore_site, storable
from nightring.suites.site import Site
from nightring.suites.suite import Suite


@pytest.fixture
def slurm(programs, monkeypatch):
    """`nodes` is a state and a GRES for each. The other arguments are settings or columns."""

    def find(nodes=(("idle", "gpu:8"),) * 8, partition="", qos=(), user=(), parent=(), **site):
        def show(kind, columns, *where):
            rows = [{"DefaultAccount": "ops"}]
            if kind == "qos":
                rows = [{"Name": "normal", **dict(qos)}, {"Name": "short", "MaxWall": "00:10:00"}]
            elif "account=ops" in where:
                rows = [{"Account": "ops", "ParentName": "lab"}]
            elif "account=lab" in where:
                rows = [{"Account": "lab", **dict(parent)}]
            elif kind == "association":
                rows = [{"User": "me", "Account": "ops", "QOS": "normal,short", **dict(user)}]
            return [dict.fromkeys(columns, "") | row for row in rows]

        monkeypatch.setattr(accounts, "_show", show)
        lines = [
            f"n{i}|main*|{state}|{gres}|64000|(null)|none" for i, (state, gres) in enumerate(nodes)
        ]
        listing = shlex.join(["printf", "%s\\n", *lines])
        programs(
            sinfo=f'case "$*" in *%c) echo 16;; *) {listing};; esac',
            scontrol=f"echo PartitionName=main {partition}; "
            "echo 'AccountingStorageEnforce = associations,limits,qos'",
        )
        site = Site(runtime="none", **site)
        return site, discover(site)

    return find


def tasks(site, cluster, **keys):
    suite = Suite(benchmark={"name": "b", "tool": "nccl", "nodes": 2} | keys)
    return plan.make_tasks(suite, site, cluster)


def words(site, cluster, **keys):
    (task,) = tasks(site, cluster, **keys)
    return set(options.as_words(options.for_task(task, Attempt("b", 1, "t", 0), site, cluster)))


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        ({}, {"--mem=0", "--time=61"}),
        ({"partition": "MaxMemPerCPU=3000"}, {"--mem-per-cpu=3000M"}),
        ({"partition": "MaxMemPerCPU=8000"}, {"--mem-per-cpu=4000M"}),
        ({"partition": "MaxMemPerNode=32768"}, {"--mem=32768M"}),
        ({"partition": "MaxMemPerNode=99999"}, {"--mem=0"}),
        ({"qos": {"MaxTRESPerUser": "cpu=999,mem=50G"}}, {"--mem=25600M"}),
        ({"qos": {"MaxWall": "01:00:00"}}, {"--time=60"}),
        ({"user": {"MaxWall": "00:30:00"}}, {"--time=30"}),
        ({"user": {"MaxWall": "00:30:00"}, "qos": {"MaxWall": "00:45:00"}}, {"--time=45"}),
        ({"user": {"DefaultQOS": "short"}}, {"--time=10"}),
        ({"sbatch_options": ["--qos", "short"]}, {"--time=10", "--qos=short"}),
        ({"partition": "QoS=short", "qos": {"MaxWall": "00:45:00"}}, {"--time=10"}),
        (
            {"partition": "QoS=short", "qos": {"MaxWall": "00:45:00", "Flags": "OverPartQOS"}},
            {"--time=45"},
        ),
        ({"partition": "MaxTime=00:20:00", "qos": {"Flags": "PartitionTimeLimit"}}, {"--time=61"}),
    ],
)
def test_a_job_asks_for_what_its_limits_allow(slurm, limits, wanted):
    assert wanted <= words(*slurm(**limits))


@pytest.mark.parametrize(
    ("limits", "most"),
    [
        ({"partition": "MaxNodes=3"}, 3),
        ({"qos": {"MaxTRESPerUser": "gres/gpu=20"}}, 2),
        ({"qos": {"MaxTRES": "cpu=64"}}, 4),
        ({"parent": {"GrpTRES": "node=5"}}, 5),
        ({"qos": {"MaxTRESPerNode": "gres/gpu=4"}}, 0),
    ],
)
def test_a_task_over_a_cap_is_not_submitted(slurm, limits, most):
    made = tasks(*slurm(**limits), nodes=list(range(1, 9)))
    assert [task.nodes for task in made if not task.settled] == list(range(1, most + 1))
    assert made[-1].settled.verdict == "no-capacity" and "allows" in made[-1].settled.reason
    assert not tasks(*slurm(**limits), nodes=8, sbatch_options="--qos=big")[0].settled


@pytest.mark.parametrize(
    ("partition", "words"),
    [
        ("State=DOWN", "it is DOWN"),
        ("AllowAccounts=other", "closed to account ops"),
        ("DenyAccounts=lab", "closed to account ops"),
        ("AllowQos=high", "closed to QOS normal"),
    ],
)
def test_a_closed_partition_is_explained(slurm, partition, words):
    assert words in tasks(*slurm(partition=partition))[0].settled.reason
    assert not tasks(*slurm(partition="State=UP AllowAccounts=lab"))[0].settled


def test_a_partitions_own_topology_is_asked_for(slurm, caplog):
    caplog.set_level("DEBUG", "nightring")
    slurm(partition="Topology=racks")
    assert "scontrol show topology racks" in caplog.text


def test_nodes_that_sleep_reboot_or_are_reserved_are_not_counted_on(slurm):
    states = ("idle", "idle", "idle~", "allocated@", "allocated$", "maint", "reserved")
    nodes = [(state, "gpu:8") for state in states]
    site, cluster = slurm(nodes)
    assert [node.name for node in cluster.pool if node.usable] == ["n0", "n1"]
    assert "--exclude=n2" in words(site, cluster)
    assert "wake_nodes" in tasks(site, cluster, nodes=7)[0].settled.advice
    site, cluster = slurm(nodes, wake_nodes=True, reservation="mine")
    assert [node.name for node in cluster.pool if not node.usable] == ["n3"]


def test_a_mixed_partition_gives_benchmarks_one_type_and_no_mig_slice(slurm):
    gres = ["gpu:v100:2"] * 3 + ["gpu:a100:4(S:0)"] * 2 + ["gpu:a100_1g.5gb:28", "gpu:1g.10gb:7"]
    site, cluster = slurm([("idle", each) for each in gres])
    assert [node.name for node in cluster.nodes if node.usable] == ["n0", "n1", "n2", "n3", "n4"]
    assert "--gpus-per-node=a100:4" in words(site, cluster)
    assert tasks(site, cluster, nodes=3)[0].settled.verdict == "skipped"
    surveys = plan.make_tasks(load_suite("nightly"), site, cluster)[:2]
    asked = (options.for_task(t, Attempt("", 1, "t", 0), site, cluster) for t in surveys)
    assert [each["gpus-per-node"] for each in asked] == ["v100:2", "a100:4"]
    assert "--gpus-per-node=v100:2" in words(*slurm([("idle", g) for g in gres], gpu_type="v100"))
    with pytest.raises(UserError, match="Did you mean 'a100'"):
        slurm([("idle", each) for each in gres], gpu_type="a10")


@pytest.mark.parametrize(
    ("size", "counts"), [(2, [1, 2]), (3, [1, 3]), (6, [1, 4]), (9, [1, 4, 8])]
)
def test_the_nightly_crosses_the_network_and_can_pass_in_production_at_any_size(
    slurm, size, counts
):
    site, cluster = slurm([("idle", "gpu:8")] * size)
    made = plan.select(plan.make_tasks(load_suite("nightly"), site, cluster), ["nccl-alltoall"], [])
    assert [task.nodes for task in made if not task.settled] == counts
    assert verdict(made, cluster, production=True) == "passed"


def test_a_run_in_which_nothing_spanned_nodes_is_incomplete(slurm):
    site, cluster = slurm([("idle", "gpu:8")] * 2)
    assert verdict(tasks(site, cluster, nodes=[1, 4]), cluster) == "incomplete"
    assert verdict(tasks(site, cluster, nodes=[1]), cluster) == "passed"


def verdict(made, cluster, **more):
    info = RunInfo("id", "suite", "s", "s", 0, cluster, tuple(made), ended_at=1.0, **more)
    return verdicts.of_run(Run(info, {}, {t.name: t.settled or Outcome("passed") for t in made}))


@pytest.mark.parametrize(
    ("theirs", "there", "gone"),
    [
        (["--comment=a b"], "--comment=a b", ""),
        (["--comment", "a b"], "--comment=a b", ""),
        (["--switches 1"], "--switches=1", ""),
        (["-C", "ib"], "--constraint=ib", ""),
        (["-xn3"], "--exclude=n[3-4]", ""),
        (["--mem-per-cpu=1G"], "--mem-per-cpu=1G", "--mem=0"),
        (["--gres=gpu:x:8"], "--gres=gpu:x:8", "--gpus-per-node=8"),
        (["--time=999"], "--time=999", "--deadline=now+182minutes"),
        (["--exclusive="], "--mem=0", "--exclusive"),
    ],
)
def test_the_sites_options_win_over_ours(slurm, theirs, there, gone):
    site, cluster = slurm(sbatch_options=theirs, exclude="n4")
    stored = restore_site(storable(site))
    assert there in words(stored, cluster) and gone not in words(stored, cluster)
    assert not gone or gone in words(Site(), cluster)


def test_a_benchmarks_options_win_over_the_sites(slurm):
    site, cluster = slurm(sbatch_options="--segment=2", srun_options="--network=a")
    assert "--segment=4" in words(site, cluster, sbatch_options="--segment=4")
    (task,) = tasks(site, replace(cluster, runtime="none"), srun_options="--network=b")
    assert task.launch.srun_options == ("--network=a", "--network=b")


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ('["segment=4"]', "not a long option"),
        ('"--segment=4 --nice"', "Give each option apart"),
        ('["--comment=a\\n#SBATCH -N9"]', "line break"),
        ('["-J", "mine"]', "Use --comment"),
        ('["--export=ALL,TOKEN=swordfish"]', "under [env]"),
        ("{a = 1}", "must be a valid string"),
    ],
)
def test_a_bad_option_is_refused_with_its_fix(tmp_path, value, fix):
    (tmp_path / "s.toml").write_text(f"sbatch_options = {value}")
    with pytest.raises(UserError, match=r"s\.toml: key 'sbatch_options'") as error:
        load_site(tmp_path / "s.toml")
    assert fix in str(error.value) and "swordfish" not in str(error.value)


@pytest.mark.parametrize(
    ("reason", "is_final", "fix"),
    [
        ("QOSMaxWallDurationPerJobLimit", True, "`timeout`"),
        ("AssocMaxNodePerJobLimit", True, "fewer `nodes`"),
        ("MaxMemPerLimit", True, "--mem"),
        ("QOSMaxGRESPerNode", True, "one whole node"),
        ("PartitionConfig", True, "`account`"),
        ("QOSMinGRES", True, "with GPUs"),
        ("QOSMaxGRESPerUser", False, "other jobs"),
        ("QOSMaxSubmitJobPerUserLimit", False, "as many jobs"),
        ("ReqNodeNotAvail, Reserved for maintenance", False, "reservation begins"),
        ("PartitionDown", False, "once the partition is up"),
    ],
)
def test_each_of_slurms_reasons_has_its_own_advice(reason, is_final, fix):
    assert queue_reasons.is_final(reason) == is_final
    assert fix in verdicts.no_capacity("it waited", reason).advice
    assert not queue_reasons.is_final("Resources") and not queue_reasons.advice("Priority")


def test_an_invalid_account_is_final_only_with_accounting():
    assert can_never_start("InvalidAccount", has_accounting=True)
    assert not can_never_start("InvalidAccount", has_accounting=False)
    assert can_never_start("InvalidQOS", has_accounting=False)


def test_a_closed_partition_keeps_its_reason_apart_from_its_fix():
    caps = Caps(closed="Partition a. b is closed to QOS low", closed_fix="Set `qos`.")
    cluster = replace(CLUSTER, caps=caps)
    task = Task("t", "t", "t", "command", 1, launch=Launch(("true",)))
    settled = obstacles.checked(task, Site(), cluster).settled
    assert (settled.reason, settled.advice) == (caps.closed, caps.closed_fix)
