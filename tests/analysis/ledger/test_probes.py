"""A fault and its waiver, as the pairs change between a ring and a split by rail."""

from dataclasses import replace

import pytest

from nightring.analysis.ledger import closing, waivers
from nightring.model import Check, Conditions, Grade, Issue, Kind, Observation, Part, Probe

NODE = Part(Kind.NODE, "w1")
RING = Conditions(Probe("all_reduce", 2**31, "nccl", 8), tolerance=0.05, tests=3)
SPLIT = replace(RING, probe=replace(RING.probe, rails=8))
HEALTHY = {RING: 337, SPLIT: 390}


def failed(conditions, figure):
    expected = HEALTHY[conditions]
    return Observation(NODE, Check.PAIRS, Grade.FAILED, Issue.SLOW, figure, expected, conditions)


@pytest.mark.parametrize(
    ("then", "was", "now", "gives", "closes"),
    [
        (RING, 270, SPLIT, 390, True),
        (RING, 270, SPLIT, 272, False),  # its peers have become as slow
        (SPLIT, 350, RING, 337, False),  # the ring would not show that loss
        (SPLIT, 200, RING, 337, True),
        (SPLIT, 200, RING, 200, False),
    ],
)
def test_another_probe_closes_only_a_fault_that_it_would_show(then, was, now, gives, closes):
    passed = Observation(NODE, Check.PAIRS, observed=gives, expected=gives, conditions=now)
    assert closing.is_met(failed(then, was), passed, has_control=True) is closes


@pytest.mark.parametrize(("figure", "is_covered"), [(270, True), (220, False)])
def test_a_waived_loss_is_not_worse_because_the_ring_hid_some_of_it(figure, is_covered):
    assert waivers.covers([failed(RING, 270)], [failed(SPLIT, figure)]) is is_covered


def test_a_waived_port_is_not_worse_because_it_costs_a_split_test_more():
    down = Observation(Part(Kind.NIC, "a", parent=NODE), Check.PORT, Grade.FAILED, Issue.PORT_DOWN)
    assert waivers.covers([down, failed(RING, 295)], [down, failed(SPLIT, 195)])
