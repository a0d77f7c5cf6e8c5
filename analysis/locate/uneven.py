"""A healthy cluster whose topology is unknown may have two levels: within groups, and across."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from statistics import pstdev
from typing import NamedTuple

from nightring.analysis.locate.report import SMALL_COST

Figure = tuple[str, str, float]
_LEAST_TESTS = 6
_CLEAR = 4.0  # deviations between the levels; one normal distribution, cut in two, gives 2.7
_WIDEST = 0.02  # the deviation around two levels; more is only a part of a wide scatter
_LEAST_COST = 0.03
_ROOM = 0.04  # for the scatter of single tests around the levels
_LEAST_NODES = 3  # to explain the lower level; two slow nodes may be equally slow by chance
_LEAST_SHARE = 0.15  # of the tests at the lower level; one leaf's slow uplink gives fewer
_ALIKE = 0.015  # the deviation of tests on like paths


class Levels(NamedTuple):
    near: float
    far: float
    sigma: float  # around each
    remote: frozenset[str]  # a few nodes that account for the lower level, and may just be slow


def two_levels(figures: Sequence[Figure]) -> Levels | None:
    """None if there is one level.

    The figures near the top are cut in two where that leaves the least variance (two-means).
    """
    ordered = sorted((f for f in figures if f[2]), key=lambda f: f[2])
    top = ordered[-1 - len(ordered) // 50][2] if ordered else 1.0
    ordered = [f for f in ordered if 1 - SMALL_COST - _ROOM < f[2] / top < 1 + _ROOM]
    logs, size = [math.log(f[2] / top) for f in ordered], len(ordered)
    if size < _LEAST_TESTS:
        return None
    sums = list(accumulate(logs))

    def means(cut: int) -> tuple[float, float]:
        return sums[cut - 1] / cut, (sums[-1] - sums[cut - 1]) / (size - cut)

    def variance_between(cut: int) -> float:
        lower, upper = means(cut)
        return cut * (size - cut) * (upper - lower) ** 2

    cut = max(range(1, size), key=variance_between)
    lower, upper = means(cut)
    squares = sum((x - (lower if i < cut else upper)) ** 2 for i, x in enumerate(logs))
    sigma = math.sqrt(squares / (size - 2))
    is_clear = upper - lower > _CLEAR * sigma and sigma < _WIDEST and cut >= _LEAST_SHARE * size
    is_small = _LEAST_COST <= 1 - math.exp(lower - upper) <= SMALL_COST + _ALIKE
    if not (is_clear and is_small) or _few_nodes_explain(ordered[:cut]):
        return None
    remote = _remote(ordered[:cut], ordered[cut:])
    if remote and pstdev(logs[:cut]) > max(_ALIKE, 1.5 * pstdev(logs[cut:])):
        return None  # each is slow by its own share, so no path is the cause
    return Levels(top * math.exp(upper), top * math.exp(lower), sigma, remote)


def _few_nodes_explain(figures: Sequence[Figure]) -> bool:
    left = [f[:2] for f in figures]
    for _ in range(_LEAST_NODES - 1):
        for node, _ in Counter(node for pair in left for node in pair).most_common(1):
            left = [pair for pair in left if node not in pair]
    return not left


def _remote(lower: Sequence[Figure], upper: Sequence[Figure]) -> frozenset[str]:
    """The nodes that never reached the upper level, if they are few and in every lower test."""
    reached = {node for f in upper for node in f[:2]}
    never = frozenset(node for f in lower for node in f[:2]) - reached
    explains = not any(never.isdisjoint(f[:2]) for f in lower)
    return never if explains and len(never) <= len(reached) else frozenset()
