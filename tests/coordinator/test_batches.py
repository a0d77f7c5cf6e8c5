"""The survey under a limit on nodes, on sixteen make-believe nodes under four switches."""

import re

import pytest
from pretend_fleet import named

from nightring.cluster_facts import Cap, Caps

SIZES = pytest.mark.parametrize("size", [2, 3, 4, 5, 8, 15])


def night(world, size):
    world.caps = Caps(nodes=Cap(size, "MaxNodes of partition main"))
    answer = world.night()
    assert max(len(attempt.nodelist) for _, attempt in world.submitted) <= size
    return answer


@SIZES
def test_every_node_is_tested_in_few_jobs(world, size):
    answer = night(world, size)
    assert (answer["exit"], answer["coverage"]["untested"]) == (0, []), answer["text"]
    assert len(world.submitted) <= {2: 10, 3: 10, 4: 4, 5: 4, 8: 2, 15: 2}[size]
    assert f"as MaxNodes of partition main allows {size} nodes" in answer["text"]
    assert set(re.findall(r" of (\d+) nodes", answer["text"])) == {"16"}


@SIZES
@pytest.mark.parametrize("number", [0, 6, 15])
@pytest.mark.parametrize("share", [0.5, 0.85])
def test_a_slow_node_is_named_whichever_batch_has_it(world, size, number, share):
    world.speed[world.names[number]] = share
    answer = night(world, size)
    assert (answer["exit"], named(answer)) == (1, {("slow", world.names[number])}), answer["text"]
    world.speed.clear()
    assert night(world, size)["exit"] == 0


def test_a_batch_that_is_slow_all_over_is_not_the_fabrics_fault(world):
    slow = world.names[:2]
    world.speed |= dict.fromkeys(slow, 0.5)
    assert named(night(world, 2)) == {("slow", node) for node in slow}


def test_a_fleet_that_is_slow_all_over_is(world):
    world.speed |= dict.fromkeys(world.names, 0.5)
    answer = night(world, 4)
    assert (answer["exit"], named(answer)) == (1, {("under-line-rate", None)})


@pytest.mark.parametrize("size", [4, 5, 8])
def test_a_bad_uplink_fails_the_night_and_blames_no_node(world, size):
    world.uplink[next(iter(world.switches))] = 0.5
    answer = night(world, size)
    assert answer["exit"] == 1 and not any(fault["node"] for fault in answer["faults"])


def test_the_batches_keep_to_the_budget_and_the_rest_go_first_the_next_night(world):
    world.site("max_node_hours = 1.6")
    first = night(world, 2)
    assert first["exit"] == 0 and first["node_hours"] <= 0.8
    assert set(night(world, 2)["coverage"]["tested"]) >= set(first["coverage"]["untested"][:2])


def test_busy_nodes_are_left_out(world):
    world.busy |= set(world.names[3:9])
    answer = night(world, 4)
    assert (answer["faults"], answer["coverage"]["untested"]) == ([], world.names[3:9])
    assert (answer["exit"], answer["coverage"]["share"]) == (3, 10 / 16)
