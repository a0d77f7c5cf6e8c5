"""What the ledger says as hardware moves, the site file changes and runs come between nights."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from inbox import Inbox
from made_nodes import MadeNode
from pretend_fleet import named

from nightring.hardware import Xid
from nightring.units import DAY, format_date

ONE_NODE = {"name": "one", "tool": "nccl", "nodes": 1, "sizes": "1GiB"}


@pytest.fixture
def titles(world, monkeypatch):
    """Gives the titles of the notices so far."""
    monkeypatch.setenv("no_proxy", "*")
    with Inbox() as inbox:
        world.site(f'[notify]\nurls = "json://127.0.0.1:{inbox.server_port}/"')
        yield lambda: [notice["title"].partition(":")[0] for notice in inbox.notices]


def test_nodes_that_are_no_longer_excluded_count_against_the_coverage(world):
    world.site('exclude = "w[4-15]"')
    assert (world.night()["exit"], world.ask("nodes")["exit"]) == (0, 0)
    world.site("")
    nodes = world.ask("nodes")
    assert (nodes["exit"], nodes["coverage"]["share"]) == (3, 0.25)


def test_the_first_pass_after_an_incomplete_night_is_told(world, titles):
    world.busy = set(world.names[2:])
    world.night()
    world.busy.clear()
    world.night()
    world.night()
    assert titles() == ["INCOMPLETE", "PASSED"]


def test_a_run_with_no_survey_between_two_nights_swallows_no_notice(world, titles):
    world.hardware["w2"].link("mlx5_1", width=8)
    world.night(ONE_NODE)
    world.drain("w2", "its NIC")
    world.night(ONE_NODE, only=["one"])
    world.night(ONE_NODE)
    assert titles() == ["FAILED", "PASSED, WITH A FAULT STILL OPEN"]


def test_the_command_for_after_the_repair_leads_to_the_books_that_hold_the_fault(world):
    world.hardware["w2"].link("mlx5_1", width=8)
    world.runs = world.runs.with_name("other books")
    world.call("hunt", "--runs", world.runs)
    world.drain("w2", "its NIC")
    lines = world.call("nodes", "--runs", world.runs).stdout.splitlines()
    (line,) = (line for line in lines if line.startswith("After the repair: "))
    world.hardware["w2"].link("mlx5_1", width=16)
    world.call(*shlex.split(line.partition(": nightring")[2]))
    assert (world.ask("nodes", "--runs", world.runs)["faults"], world.drained) == ([], set())


def test_a_ticket_gives_the_guid_of_the_bad_card_after_it_has_changed_slots(world):
    node = world.hardware["w1"]
    world.night()
    node.count("mlx5_2", symbol_error=40_000)
    world.night()
    bad, good = node.ports["mlx5_2"], node.ports["mlx5_3"]
    node.ports["mlx5_2"] = replace(good, card=bad.card, pcie=bad.pcie)
    node.ports["mlx5_3"] = replace(bad, card=good.card, pcie=good.pcie)
    world.night()
    (ticket,) = world.ask("nodes", "w1")["nodes"][0]["tickets"]
    assert (ticket["device"], ticket["guid"]) == ("mlx5_3", bad.guid)
    assert ticket["pci_address"] == good.pcie.address


@pytest.mark.parametrize("has_another", [False, True])
def test_after_a_night_with_no_kernel_log_only_an_xid_that_is_new_is_a_fault(world, has_another):
    fields, old = world.hardware["w2"].fields, Xid(79, "0000:3b:00", 9.0)
    world.night()
    fields |= {"xids": (old,), "uptime": 100.0}
    assert named(world.night()) == {("gpu", "w2")}
    hunt = world.call("hunt", "--repaired", "--nodes", "w2")
    assert "gpu3 of w2 was repaired, by the operator's word" in hunt.stdout
    fields["xids"] = None
    world.night()
    fields["xids"] = (old, replace(old, uptime=50.0)) if has_another else (old,)
    assert named(world.night()) == ({("gpu", "w2")} if has_another else set())


def test_a_new_card_with_a_fault_of_its_own_is_no_repair(world):
    node = world.hardware["w5"]
    world.night()
    node.count("mlx5_0", link_downed=3)
    world.night()
    node.set("mlx5_0", guid="new", counters=node.ports["mlx5_1"].counters)
    node.link("mlx5_0", width=8)
    night = world.night()
    assert named(night) == {("pcie", "w5")}
    assert [fault["ending"] for fault in night["closed"]] == ["gone"]


@pytest.mark.parametrize(("speed", "stays"), [(1, False), (0.4, True)])
def test_drained_nodes_are_rechecked_with_each_other_if_no_other_is_free(world, speed, stays):
    world.night()
    out = {"w1", "w2", "w3", "w4"}
    for name in out:
        world.drain(name, "new cables")
        world.speed[name] = speed
    world.busy = set(world.names) - out
    world.call("hunt", "--recheck", "--resume", "--nodes", "w[1-4]")
    assert world.drained == (out if stays else set())


@pytest.mark.parametrize("is_new", [False, True])
def test_a_node_that_left_with_a_fault_is_no_pass_until_it_is_seen_again(world, is_new):
    world.hardware["w5"].link("mlx5_1", width=8)
    world.night()
    world.names.remove("w5")
    assert [fault["ending"] for fault in world.night()["closed"]] == ["gone"]
    assert world.ask("nodes")["exit"] == 0
    world.names.append("w5")
    world.busy.add("w5")
    night = world.night()
    assert (night["exit"], night["faults"], world.ask("nodes")["exit"]) == (3, [], 3)
    assert "Slurm has w5 again, which left with a fault" in night["text"]
    world.busy.clear()
    if is_new:
        world.hardware["w5"] = MadeNode("another")
    assert world.night()["exit"] == (0 if is_new else 1)


def test_the_nodes_of_a_faulty_switch_stay_drained_until_it_passes(world):
    world.uplink["leaf4"] = 0.4
    world.night()
    under = set(world.switches["leaf4"])
    for name in under:
        world.drain(name, "work on their switch")
    lines = world.call("nodes").stdout.splitlines()
    (line,) = (line for line in lines if line.startswith("After the repair"))
    command = shlex.split(line.partition(": nightring")[2])
    assert set(world.ask(*command)["left_alone"].values()) == {"switch-faulty"}
    assert world.drained == under
    world.uplink.clear()
    assert (world.ask(*command)["faults"], world.drained) == ([], set())


def test_a_hunt_through_a_faulty_switch_does_not_pass_unless_it_closes_the_fault(world):
    world.uplink["leaf4"] = 0.4
    world.night()
    world.uplink.clear()
    assert world.ask("hunt", "--nodes", "w[0-3,8-11]")["exit"] == 0
    world.busy = {"w4", "w5", "w6"}  # so that the uplink gets too little load
    assert world.ask("hunt")["exit"] == 1
    world.busy.clear()
    assert world.ask("hunt")["exit"] == 0


@pytest.mark.parametrize(("before", "after", "is_fault"), [(0, 3, 0), (90, 50, 1), (40, 43, 0)])
def test_more_flaps_than_a_reboot_explains_are_a_fault(world, before, after, is_fault):
    node = world.hardware["w2"]
    node.count("mlx5_0", link_downed=before)
    world.night()
    node.fields["boot_id"] = "2"
    node.count("mlx5_0", link_downed=after - before)
    assert named(world.night()) == ({("link-flaps", "w2")} if is_fault else set())


def test_nodes_on_which_no_job_could_start_are_not_called_busy(world, monkeypatch):
    def fail_at_once(job):
        status = world.jobs[job.tag]
        world.jobs[job.tag] = replace(status, state="FAILED", hosts=job.hosts)

    del world.names[4:]
    monkeypatch.setattr(world, "_run", fail_at_once)
    night = world.night()
    assert (night["exit"], night["faults"]) == (3, [])
    assert "can write to the runs folder" in night["text"] and "busy" not in night["text"]


def test_a_recheck_does_not_call_a_node_healthy_because_its_fault_is_accepted(world):
    world.hardware["w1"].set("gpu2", ecc_errors=912)
    world.night()
    world.call("accept", "w1", "--reason", "a new GPU is on order")
    world.drain("w1", "nightring: its GPU")
    recheck = world.ask("hunt", "--recheck", "--resume")
    assert (recheck["left_alone"], world.drained) == ({"w1": "waived"}, {"w1"})


def test_a_gpu_that_comes_back_broken_has_not_recovered(world):
    node = world.hardware["w1"]
    world.night()
    gpu = node.gpus.pop("gpu7")
    (missing,) = world.night()["faults"]
    node.gpus["gpu7"] = replace(gpu, ecc_errors=912)
    night = world.night()
    assert (night["closed"], [fault["id"] for fault in night["faults"]]) == ([], [missing["id"]])
    node.gpus["gpu7"] = gpu
    assert [fault["ending"] for fault in world.night()["closed"]] == ["repaired"]


@pytest.mark.parametrize(("days_old", "faulty"), [(30, set()), (0, {("gpu-ecc", "w3")})])
def test_a_given_log_opens_a_fault_only_if_its_node_has_not_passed_since(world, days_old, faulty):
    world.site('textfile_dir = "."')
    world.night()
    world.now += 2 * DAY
    line = "w3: Test CUDA failure common.cu:303 'uncorrectable ECC error encountered'\n"
    Path("job.log").write_text(line)
    world.call("import", "job.log", "--date", format_date(world.now - days_old * DAY))
    assert named(world.ask("nodes")) == faulty
    assert ('node="w3"' in Path("nightring-hpc-nightly.prom").read_text()) == bool(faulty)


PAIR = {"name": "pair", "tool": "nccl", "nodes": 2, "sizes": "1GiB"}
NO_MULTICAST = "w1:7:7 [0] transport/nvls.cc:158 NCCL WARN Cuda failure 1 'invalid argument'"


@pytest.fixture
def only_in_a_benchmark(world):
    world.errors["w1"] = NO_MULTICAST
    assert named(world.night(PAIR)) == {("nvls-failure", "w1")}
    return world


def test_a_survey_does_not_clear_what_only_a_benchmark_can_show(only_in_a_benchmark):
    world = only_in_a_benchmark
    for night in world.night(), world.night(PAIR), world.night(ONE_NODE):
        assert (night["exit"], night["closed"]) == (1, [])
        assert named(night) == {("nvls-failure", "w1")}


def test_the_benchmark_that_a_node_failed_asks_for_it_again(only_in_a_benchmark):
    world = only_in_a_benchmark
    world.errors.clear()
    night = world.night(PAIR)
    assert (night["exit"], [fault["ending"] for fault in night["closed"]]) == (0, ["repaired"])


def test_a_recheck_takes_the_operators_word_for_a_failed_benchmark(only_in_a_benchmark):
    world = only_in_a_benchmark
    world.drain("w1", "multicast")
    said = world.call("hunt", "--recheck", "--resume", "--nodes", "w1").stdout
    assert "does not repeat the task" in " ".join(said.split()) and world.drained == {"w1"}
    (line,) = (line for line in said.splitlines() if line.startswith("After the repair: "))
    world.call(*shlex.split(line.partition(": nightring")[2]))
    assert (world.ask("nodes")["faults"], world.drained) == ([], set())


def test_a_new_machine_need_not_pass_the_benchmark_that_the_old_one_failed(only_in_a_benchmark):
    world = only_in_a_benchmark
    world.hardware["w1"] = MadeNode("new")
    assert [fault["ending"] for fault in world.night()["closed"]] == ["replaced"]


def test_a_gpus_error_is_not_blamed_on_a_nic_that_has_a_defect_too(world):
    world.hardware["w1"].link("mlx5_1", width=8)
    world.errors["w1"] = "w1: Test CUDA failure common.cu:303 'uncorrectable ECC error encountered'"
    faults = world.night(PAIR | {"nodes": 8}, survey=None)["faults"]
    assert {(f["kind"], f["device"]) for f in faults} == {("gpu-ecc", None), ("pcie", "mlx5_1")}
