"""Which nodes leave service and return to it, and whether a node or its switch is to blame."""

import pytest
from pretend_fleet import PretendFleet, named

from nightring.hardware import Xid

RECHECK = ("hunt", "--recheck", "--resume")


@pytest.fixture
def drained(world):
    """w3 was slow, and a hunt has drained it."""
    world.speed["w3"] = 0.6
    world.call("hunt", "--drain")
    assert world.drained == {"w3"}
    return world


def test_a_repaired_node_is_reserved_for_its_recheck_and_returns_to_service(drained):
    drained.speed.clear()
    reserved = []
    drained.before_submit = lambda: reserved.extend(*drained.reservations.values())
    recheck = drained.ask(*RECHECK)
    assert (recheck["exit"], recheck["faults"], drained.drained) == (0, [], set())
    assert "w3" in reserved and drained.reservations == {}


def test_a_node_that_is_still_slow_stays_drained_with_its_reason(drained):
    reason = drained.reasons["w3"]
    recheck = drained.ask(*RECHECK)
    assert (recheck["exit"], named(recheck)) == (1, {("slow", "w3")})
    assert (drained.drained, drained.reasons["w3"]) == ({"w3"}, reason)


def test_a_recheck_in_which_every_pair_fails_returns_no_node(world):
    """The node has no fault on record, so only the recheck's own tests can hold it back."""
    world.drain("w3", "users saw it hang")
    world.speed = dict.fromkeys(world.names, 0)
    recheck = world.ask(*RECHECK, "--nodes", "w3")
    assert recheck["exit"] != 0 and "w3" not in {fault["node"] for fault in recheck["faults"]}
    assert (world.drained, world.reasons["w3"]) == ({"w3"}, "users saw it hang")


def test_a_node_that_fails_one_test_of_its_recheck_stays_drained(world):
    world.drain("w3", "users saw it hang")
    shares = iter([0.5])
    world.speed["w3"] = lambda: next(shares, 1)
    recheck = world.ask(*RECHECK, "--nodes", "w3")
    assert (recheck["faults"], world.drained) == ([], {"w3"})


def test_a_reason_that_another_person_gives_during_the_recheck_keeps_the_node_drained(drained):
    def at_full_speed():
        drained.drain("w3", "alice: its fan is being replaced")
        return 1

    drained.speed["w3"] = at_full_speed
    assert drained.ask(*RECHECK)["faults"] == []
    assert (drained.drained, drained.reasons["w3"]) == ({"w3"}, "alice: its fan is being replaced")


@pytest.mark.parametrize(("code", "devices"), [(79, ["gpu3"]), (48, ["gpu3"]), (13, [])])
def test_an_xid_of_the_hardware_is_a_fault_and_that_of_a_program_is_not(world, code, devices):
    world.night()
    world.hardware["w2"].fields["xids"] = (Xid(code, "0000:3b:00", 9.0),)
    night = world.night()
    found = [(fault["kind"], fault["node"], fault["device"]) for fault in night["faults"]]
    assert found == [("gpu", "w2", device) for device in devices]
    assert night["exit"] == len(devices)


@pytest.mark.parametrize(("down", "is_the_switch"), [(3, False), (5, False), (6, True)])
def test_a_switch_is_blamed_from_three_quarters_of_its_nodes(
    tmp_path, monkeypatch, down, is_the_switch
):
    world = PretendFleet(tmp_path, monkeypatch, size=32, per_switch=8)
    nodes = world.switches["leaf8"][:down]
    for node in nodes:
        world.hardware[node].pull("mlx5_3")
    blamed = ["leaf8"] if is_the_switch else nodes
    assert named(world.night()) == {("port-down", part) for part in blamed}
