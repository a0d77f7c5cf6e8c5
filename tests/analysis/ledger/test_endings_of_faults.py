"""How a fault ends, and how it follows its hardware from one name to another."""

from dataclasses import replace
from datetime import date

import pytest
from made_nodes import MadeNode, made_port
from pretend_fleet import PROBE, PretendFleet, named

from nightring.suites.site import Site
from nightring.workflows.period import load_period


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return PretendFleet(tmp_path, monkeypatch, size=8)


@pytest.fixture
def fault(fleet):
    """One night has found mlx5_2 of w5 slow."""
    fleet.speed["w5", "mlx5_2"] = 0.6
    (found,) = fleet.night()["faults"]
    assert (found["node"], found["device"], found["hardware"]) == ("w5", "mlx5_2", "w5:2")
    return found


def endings(night):
    return [(closed["id"], closed["ending"]) for closed in night["closed"]]


def remove(fleet, node):
    fleet.names.remove(node)
    for switch, nodes in fleet.switches.items():
        fleet.switches[switch] = tuple(name for name in nodes if name != node)


def test_the_same_card_at_full_speed_is_repaired(fleet, fault):
    fleet.speed.clear()
    night = fleet.night()
    assert (night["exit"], endings(night)) == (0, [(fault["id"], "repaired")])
    assert fleet.night()["closed"] == []


def test_another_card_that_passes_in_its_place_has_replaced_it(fleet, fault):
    fleet.speed.clear()
    fleet.hardware["w5"].ports["mlx5_2"] = made_port("spare", 2)
    night = fleet.night()
    assert (night["exit"], endings(night)) == (0, [(fault["id"], "replaced")])


def test_another_machine_that_passes_under_its_name_has_replaced_it(fleet, fault):
    fleet.speed.clear()
    fleet.hardware["w5"] = MadeNode("spare")
    assert endings(fleet.night()) == [(fault["id"], "replaced")]


def test_another_card_that_is_as_slow_is_no_repair(fleet, fault):
    fleet.hardware["w5"].ports["mlx5_2"] = made_port("spare", 2)
    night = fleet.night()
    assert (night["exit"], named(night)) == (1, {("slow", "w5")})
    assert not {closed["ending"] for closed in night["closed"]} & {"repaired", "replaced"}
    assert [found["hardware"] for found in night["faults"]] == ["spare:2"]


def test_a_node_that_has_left_is_gone_and_has_not_recovered(fleet, fault):
    remove(fleet, "w5")
    night = fleet.night()
    assert (night["exit"], endings(night)) == (0, [(fault["id"], "gone")])
    assert "Recovered" not in night["text"]


def test_islands_are_withdrawn_once_an_uplink_explains_them(world):
    four = world.switches
    world.switches = {"leaf0": four["leaf0"], "leaf4": four["leaf4"]}
    world.busy = set(world.names[8:])
    world.uplink["leaf4"] = 0.5
    first = world.night()
    assert named(first) == {("islands", None)}

    world.switches, world.busy = four, set()
    second = world.night()
    assert named(second) == {("uplink", "leaf4")}
    assert endings(second) == [(first["faults"][0]["id"], "withdrawn")]
    assert "Recovered" not in second["text"]

    world.uplink.clear()
    world.night()
    period = world.ask("report", "--since", "2020-01-01")
    repairs = [closed for closed in period["closed"] if closed["ending"] == "repaired"]
    assert [closed["switch"] for closed in repairs] == ["leaf4"]
    assert len(load_period(world.runs, Site(), date(2020, 1, 1)).repaired) == 1


def test_an_id_lasts_as_long_as_its_fault_and_a_relapse_gets_another(fleet, fault):
    fleet.speed["w5", "mlx5_2"] = 0.3
    worse = fleet.night()
    fleet.busy = {"w5"}
    for answer in worse, fleet.night(), fleet.ask("nodes"):
        assert [found["id"] for found in answer["faults"]] == [fault["id"]]

    fleet.busy, fleet.speed = set(), {}
    assert fleet.night()["faults"] == []
    fleet.speed["w5", "mlx5_2"] = 0.6
    (relapse,) = fleet.night()["faults"]
    assert relapse["id"] != fault["id"]


def test_a_fault_moves_to_another_machine_with_its_card(fleet, fault):
    old, new = fleet.hardware["w5"].ports, fleet.hardware["w1"].ports
    old["mlx5_2"], new["mlx5_2"] = new["mlx5_2"], old["mlx5_2"]
    fleet.speed = {("w1", "mlx5_2"): 0.6}
    night = fleet.night()
    (moved,) = night["faults"]
    assert (moved["node"], moved["hardware"]) == ("w1", "w5:2")
    assert (moved["id"], moved["since"], night["closed"]) == (fault["id"], fault["since"], [])
    assert fleet.call("nodes", "--exclude").stdout == "w1\n"


def test_a_node_that_left_brings_its_fault_back(fleet, fault):
    names, switches = list(fleet.names), dict(fleet.switches)
    remove(fleet, "w5")
    assert fleet.night()["faults"] == []
    fleet.names, fleet.switches = names, switches
    night = fleet.night()
    (back,) = night["faults"]
    assert (night["exit"], back["id"], back["since"]) == (1, fault["id"], fault["since"])


def test_a_flapping_card_that_was_replaced_brings_its_fault_to_another_node(fleet):
    fleet.night()
    fleet.hardware["w5"].count("mlx5_2", link_downed=4)
    (fault,) = fleet.night()["faults"]
    card = fleet.hardware["w5"].ports["mlx5_2"]
    fleet.hardware["w5"].ports["mlx5_2"] = made_port("spare", 2)
    assert endings(fleet.night()) == [(fault["id"], "replaced")]
    fleet.hardware["w1"].ports["mlx5_2"] = card
    (back,) = fleet.night()["faults"]
    assert (back["id"], back["node"]) == (fault["id"], "w1")


@pytest.mark.parametrize(("size_bytes", "exit"), [(2**20, 1), (2**31, 0), (2**33, 0)])
def test_only_messages_as_large_close_a_fault(fleet, fault, monkeypatch, size_bytes, exit):
    fleet.speed.clear()
    monkeypatch.setattr("pretend_fleet.PROBE", replace(PROBE, size_bytes=size_bytes))
    night = fleet.night()
    assert (night["exit"], len(night["faults"])) == (exit, exit)
