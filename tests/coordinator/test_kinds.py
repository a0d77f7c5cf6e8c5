"""Whole nights on a made-up fleet whose nodes have the same GPUs and other NICs."""

import pytest
from made_nodes import CARDS, MadeNode
from pretend_fleet import named


@pytest.fixture(autouse=True)
def with_no_line_rate(world):
    """The made-up fleet states one for all of its nodes."""
    world.knows_line_rate = False


def fit_older_cards(world, names):
    for name in names:
        world.speed[name] = 0.5
        for card in CARDS:
            world.hardware[name].set(card, board="MT_223", gbps=200.0)


def take_out_cards(world, names, cards):
    for name in names:
        for card in cards:
            del world.hardware[name].ports[card]


@pytest.mark.parametrize("others", [2, 4, 12])
def test_nodes_with_older_cards_are_compared_with_each_other(world, others):
    fit_older_cards(world, world.names[-others:])
    for jobs in 2, 4:
        night = world.night()
        assert (night["exit"], night["coverage"]["untested"]) == (0, []), night["text"]
        assert len(world.submitted) == jobs


def test_a_slow_one_among_them_is_named(world):
    fit_older_cards(world, world.names[12:])
    world.speed["w13"] = 0.35
    assert named(world.night()) == {("slow", "w13")}


def test_a_loss_on_all_of_them_is_not_cleared_by_the_other_kind(world):
    fit_older_cards(world, world.names[12:])
    world.night()
    world.speed |= dict.fromkeys(world.names[12:], 0.4)
    assert named(world.night()) == named(world.night()) == {("fleet-slower", None)}


def test_a_single_one_is_read_and_stays_untested(world):
    fit_older_cards(world, ["w5"])
    for _ in range(2):
        night = world.night()
        assert (night["exit"], night["coverage"]["untested"]) == (0, ["w5"])
        assert "w5" in night["coverage"]["read"]


def test_another_board_with_the_same_link_is_no_other_kind(world):
    world.speed["w5"] = 0.7
    for card in CARDS:
        world.hardware["w5"].set(card, board="OEM_838")
    assert named(world.night()) == {("slow", "w5")}


def test_nodes_that_were_built_with_half_the_cards_are_a_kind(world):
    take_out_cards(world, world.names[12:], CARDS[1::2])
    night = world.night()
    assert (night["exit"], night["coverage"]["untested"]) == (0, [])


@pytest.mark.parametrize(
    ("names", "cards", "is_known"),
    [(["w5"], CARDS[4:], False), (["w5", "w9"], CARDS[7:], False), (["w5", "w9"], CARDS[4:], True)],
)
def test_nodes_that_have_lost_cards_are_not(world, names, cards, is_known):
    if is_known:
        world.night()
    take_out_cards(world, names, cards)
    assert named(world.night()) == {("port-down", name) for name in names}


def test_the_fault_of_a_kind_is_withdrawn_when_its_nodes_get_other_cards(world):
    fit_older_cards(world, ["w14", "w15"])
    world.night()
    world.speed["w14"] = 0.3
    assert named(world.night()) == {("fleet-slower", None)}
    for name in "w14", "w15":
        world.speed[name], world.hardware[name] = 1, MadeNode(name)
    night = world.night()
    assert (night["exit"], [fault["ending"] for fault in night["closed"]]) == (0, ["withdrawn"])


def test_a_slow_nic_is_replaced_by_cards_of_a_slower_kind(world):
    fit_older_cards(world, world.names[12:])
    world.speed["w2", "mlx5_1"] = 0.7
    assert named(world.night()) == {("slow", "w2")}
    del world.speed["w2", "mlx5_1"]
    fit_older_cards(world, ["w2"])
    for card in CARDS:
        world.hardware["w2"].set(card, guid=f"new-{card}")
    world.night()  # it is read, and its new kind is known from here on
    assert world.night()["faults"] == []


def test_with_no_topology_the_only_free_node_of_an_island_is_not_blamed(world):
    world.uplink["leaf4"] = 0.4
    world.shows_topology = False
    for _ in range(3):
        night = world.night()
    assert named(night) == {("islands", None)}
    world.busy = {"w5", "w6", "w7"}
    assert named(world.night()) == {("islands", None)}
