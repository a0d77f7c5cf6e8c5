"""Whole nights on a made-up fleet in which all nodes, or most, have the same fault."""

import csv
from pathlib import Path

import pytest
from made_nodes import CARDS, made_port
from pretend_fleet import FACTS

from nightring.hardware import Pcie


def faults(answer):
    found = [(f["kind"], f["node"] or f["switch"], f["device"]) for f in answer["faults"]]
    return sorted(found, key=str)


def endings(answer):
    return [fault["ending"] for fault in answer["closed"]]


def slow_down(world, share, names=None):
    world.speed = dict.fromkeys(names or world.names, share)


def accept(world, *options):
    assert world.call("accept", "fabric", "--reason", "as agreed", *options).exit_code == 0


def test_a_loss_on_all_nodes_is_one_fault_that_says_what_changed(world):
    world.facts = FACTS | {"driver": "570.86"}
    world.night()
    world.facts = FACTS | {"driver": "575.51"}
    slow_down(world, 0.9)
    night = world.night()
    assert (night["exit"], faults(night)) == (1, [("fleet-slower", None, None)])
    (fault,) = night["faults"]
    assert (fault["observed"], fault["expected"]) == pytest.approx((342, 380))
    assert "the driver went from 570.86 to 575.51" in fault["text"]


def test_worse_nights_lower_nothing_and_a_repair_closes_it(world):
    world.night()
    slow_down(world, 0.8)
    assert {world.night()["faults"][0]["expected"] for _ in range(6)} == {380}
    slow_down(world, 1)
    night = world.night()
    assert (night["exit"], endings(night)) == (0, ["repaired"])


def test_a_slow_drift_is_found(world):
    exits = []
    for number in range(6):
        slow_down(world, 1 - 0.02 * number)
        exits.append(world.night()["exit"])
    assert exits == [0, 0, 0, 0, 1, 1]


def test_one_lucky_night_raises_nothing(world):
    for share in 0.9, 0.9, 1, 0.9:
        slow_down(world, share)
        assert world.night()["exit"] == 0


def test_an_accepted_loss_is_the_new_normal(world):
    world.night()
    slow_down(world, 0.85)
    world.night()
    accept(world)
    assert world.night()["exit"] == 0
    assert {node["state"] for node in world.ask("nodes")["nodes"]} == {"healthy"}
    slow_down(world, 0.75)
    assert faults(world.night()) == [("fleet-slower", None, None)]


def test_the_lower_figure_ends_with_its_waiver(world):
    for share in 1, 0.8:
        slow_down(world, share)
        world.night()
    accept(world)
    for share, status in (0.8, 0), (1, 0), (0.8, 1):
        slow_down(world, share)
        assert world.night()["exit"] == status


def test_a_loss_is_found_on_the_night_that_a_rail_is_left_out_and_closes_with_it(world):
    world.night()
    world.facts = {"NCCL_IB_HCA": "^mlx5_1"}
    slow_down(world, 0.7)  # the made-up tests use all eight rails
    world.knows_line_rate = False
    night = world.night()
    assert faults(night) == [("fleet-slower", None, None)]
    assert "266.0 GB/s, and earlier nights come to 332.5" in night["text"]
    world.facts = FACTS
    slow_down(world, 0.85)
    assert endings(world.night()) == []
    slow_down(world, 1)
    assert endings(world.night()) == ["repaired"]


def test_an_accepted_loss_alone_does_not_cover_one_in_pairs(world):
    world.night()
    world.nvlink = dict.fromkeys(world.names, 0.85)
    world.night()
    accept(world)
    slow_down(world, 0.85)
    assert world.night()["exit"] == 1


def test_one_rail_at_half_rate_on_all_nodes_needs_one_waiver(world):
    world.knows_line_rate = False
    world.night()
    slow_down(world, 0.5)
    for node in world.hardware.values():
        node.set("mlx5_2", gbps=200.0)
    assert faults(world.night()) == [("link-rate", None, "mlx5_2")]
    accept(world)
    assert [world.night()["exit"] for _ in range(2)] == [0, 0]


def test_a_loss_under_the_line_rate_too_is_still_one_fault(world):
    world.night()
    slow_down(world, 0.5)
    night = world.night()
    assert faults(night) == [("under-line-rate", None, None)]
    assert "min_line_share" not in night["text"] and "accept fabric" in night["text"]


def test_nvlink_that_is_slower_on_all_nodes_is_one_fault(world):
    world.night()
    world.nvlink = dict.fromkeys(world.names, 0.85)
    night = world.night()
    assert faults(night) == [("fleet-slower", None, None)]
    assert "a good node alone gives 408.0 GB/s, down from 480.0" in night["faults"][0]["text"]


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("step", [2, 3, 4])
def test_the_few_good_nodes_outvote_the_many_slow_ones(world, step, is_known):
    world.switches = {"leaf": tuple(world.names)}
    if is_known:
        world.night()
    slow = [name for number, name in enumerate(world.names) if number % step]
    slow_down(world, 0.6, slow)
    expected = sorted((("slow", name, None) for name in slow), key=str)
    # With only four good partners, the rounds of one night are not enough for all.
    for _ in range(3 if step == 4 else 1):
        found = faults(world.night())
        assert found and set(found) <= set(expected)
    assert found == expected


def test_most_nodes_with_slow_nvlink_are_named(world):
    world.nvlink = dict.fromkeys(world.names[3:], 0.88)
    assert {(f["node"], f["device"]) for f in world.night()["faults"]} == {
        (name, "nvlink") for name in world.names[3:]
    }


def test_a_few_slow_nodes_do_not_speak_for_a_busy_fleet(world):
    world.night()
    world.busy = set(world.names[3:])
    slow_down(world, 0.8, world.names[:3])
    night = world.night()
    assert (night["exit"], faults(night)) == (3, [])
    assert "line rate is not known" not in night["text"]


def test_pairs_of_several_hours_do(world):
    world.night()
    slow_down(world, 0.8)
    exits = []
    for free in world.names[:2], world.names[4:6], world.names[8:10]:
        world.busy = set(world.names) - set(free)
        night = world.night(days=0.1)
        exits.append(night["exit"])
    assert (exits, faults(night)) == ([3, 3, 1], [("fleet-slower", None, None)])


def test_all_links_at_half_rate_are_one_fault_that_explains_the_figures(world):
    world.night()
    slow_down(world, 0.5)
    for node in world.hardware.values():
        for card in CARDS:
            node.set(card, gbps=200.0)
    night = world.night()
    assert faults(night) == [("link-rate", None, None)]
    assert "each NIC runs at 200 Gb/s, down from 400, on w[0-15]" in night["text"]
    world.site('link_rate = "200Gb/s"')
    world.knows_line_rate = False  # the made-up fleet states its own
    night = world.night()
    assert (night["exit"], endings(night)) == (0, ["withdrawn"])


def test_a_storage_card_does_not_stand_in_for_a_rail_that_all_have_lost(world):
    for node in world.hardware.values():
        node.ports["mlx5_9"] = made_port(node.name, 9)
        for card in node.ports:
            node.set(card, pcie=Pcie())
    assert world.night()["exit"] == 0
    for node in world.hardware.values():
        node.pull("mlx5_2")
    assert faults(world.night()) == [("port-down", None, "mlx5_2")]


@pytest.mark.parametrize("way", ["accept", "site"])
def test_a_rail_that_was_never_up_is_a_fault_until_the_operator_says_otherwise(world, way):
    for node in world.hardware.values():
        node.pull("mlx5_7")
    assert faults(world.night()) == faults(world.night()) == [("port-down", None, "mlx5_7")]
    if way == "accept":
        accept(world)
    else:
        world.site("nics_per_node = 7")
    assert [world.night()["exit"] for _ in range(2)] == [0, 0]
    slow_down(world, 0.85)
    assert faults(world.night()) == [("fleet-slower", None, None)]


def test_a_rail_that_nccl_may_no_longer_use_is_still_read(world):
    world.night()
    world.facts = {"NCCL_IB_HCA": "^mlx5_1"}
    world.hardware["w6"].set("mlx5_1", gbps=200.0)
    night = world.night()
    assert faults(night) == [("link-rate", "w6", "mlx5_1")]
    assert "fleet used only 7 of the usual 8 rails, as NCCL_IB_HCA is ^mlx5_1." in night["text"]


def test_an_nvlink_that_all_nodes_have_lost_is_one_fault(world):
    world.night()
    for node in world.hardware.values():
        node.set("gpu3", links_up=17)
    assert faults(world.night()) == [("gpu", None, "gpu3")]


def test_the_surveys_figures_are_in_the_history_the_comparison_and_the_metrics(world):
    first = world.night()["run"]
    slow_down(world, 0.8)
    second = world.night()["run"]
    rows = csv.DictReader(world.call("history", "--task", "fleet").stdout.splitlines())
    figures = [(row["nodes"], float(row["busbw_GBps"])) for row in rows]
    assert figures == [("2", 380), ("1", 480), ("2", 304), ("1", 480)]
    assert "-20.0%" in world.call("compare", first, second).stdout
    world.call("report")
    metrics = Path(second, "metrics.prom").read_text().splitlines()
    pairs = [float(line.split()[-1]) for line in metrics if 'test="pair"' in line]
    assert pairs == [304e9, 380e9]
