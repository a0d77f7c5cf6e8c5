"""What each node gives by itself, against the best credible group."""

import random

import pytest

from nightring.analysis.locate import alone
from nightring.analysis.locate.report import HuntReport
from nightring.model import Trial


def doubted(figures, tolerance_of_pairs=0.05):
    nodes = tuple(f"w{number}" for number in range(len(figures)))
    tests = [Trial(1, (node,), figure) for node, figure in zip(nodes, figures, strict=True)]
    report = alone.with_singles(HuntReport({"leaf": nodes}, tolerance=tolerance_of_pairs), tests)
    return len(report.suspects)


@pytest.mark.parametrize(("slow", "healthy"), [(3, 2), (4, 4), (13, 3), (1, 15), (80, 20)])
def test_slow_nodes_are_doubted_even_if_they_are_the_majority(slow, healthy):
    assert doubted([220] * slow + [370] * healthy) == slow


@pytest.mark.parametrize(("usual", "fast"), [(7, 1), (97, 3)])
def test_a_few_fast_nodes_do_not_put_the_others_in_doubt(usual, fast):
    assert doubted([370] * usual + [480] * fast) == 0


def test_the_scatter_of_the_pairs_does_not_hide_a_node_that_is_slow_alone():
    assert doubted([369] * 15 + [248], tolerance_of_pairs=0.4) == 1


def test_healthy_nodes_that_differ_by_a_few_percent_are_not_doubted():
    chance = random.Random(0)
    for nodes in [5, 6, 8, 16, 64] * 40:
        assert doubted([chance.uniform(360, 380) for _ in range(nodes)]) == 0
