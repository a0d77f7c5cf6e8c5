"""What a healthy pair gives, how much that scatters, and so which tests are low."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, median_low
from typing import NamedTuple

from nightring.model import Trial

LEAST_TOLERANCE = 0.05
SIGMAS = 3
WIDEST = 1.15  # a greater ratio between two tests of a node is a fault's, not scatter
MAD_TO_SIGMA = 1.48  # a normal distribution's deviation over its median absolute deviation
GAP_TO_SIGMA = 0.85  # the median gap between a node's two best tests, in deviations
RISK = 0.003  # of naming anything that was merely unlucky
PRIOR = (0.3, 20.0)  # stray lows and passes assumed before any test: a rate of about 1.5%
Figure = tuple[str, str, float]


class Score(NamedTuple):
    a: str
    b: str
    share: float  # of the healthy level on such a path; 0 if the test failed
    low: bool
    across: bool  # switches

    def swapped(self) -> "Score":
        return Score(self.b, self.a, self.share, self.low, self.across)


@dataclass(frozen=True)
class Level:
    busbw: float
    tolerance: float

    @property
    def floor(self) -> float:
        return self.busbw * (1 - self.tolerance)


def _tolerance(sigma: float) -> float:
    return max(LEAST_TOLERANCE, 1 - math.exp(-SIGMAS * sigma))


def _scatter(figures: Sequence[Figure], leaf: Mapping[str, str]) -> float:
    """A first sigma, from how far each node's two best tests on like paths are apart."""
    own = defaultdict(list)
    for a, b, figure in figures:
        for node in (a, b) if figure else ():
            own[node, leaf[a] == leaf[b]].append(figure)
    tops = (sorted(values)[-2:] for values in own.values() if len(values) > 1)
    gaps = [math.log(best / second) for second, best in tops if best < WIDEST * second]
    return median_low(gaps) / GAP_TO_SIGMA if len(gaps) >= 5 else 0.0


def _level(figures: Sequence[Figure], scatter: float, mostly_good: bool = True) -> Level | None:
    """The top cluster of the figures, provided that a tenth of their ends reach it.

    A median would not do: half of a small cluster's tests can hold a bad node.
    """
    best: dict[str, float] = {}
    ordered = sorted((f for f in figures if f[2]), key=lambda f: f[2])
    for a, b, figure in ordered:
        best[a] = best[b] = figure
    if not best:
        return None
    values = [figure for _, _, figure in ordered]
    start = sorted(best.values(), reverse=True)[len(best) // 10]
    usual = values[int(len(values) * 0.6)]
    # A few lucky tests must not make all the others low.
    if len(values) >= 6 and values[-2] < start < 1.2 * values[-2]:
        start = values[-2]
    if len(values) >= 6 and mostly_good and usual < start < WIDEST * usual:
        start = usual
    level = Level(start, _tolerance(scatter))
    for _ in range(3):
        core = values[bisect_left(values, level.floor) :]
        middle = median(core)
        sigma = MAD_TO_SIGMA * median(abs(math.log(value / middle)) for value in core)
        level = Level(middle, _tolerance(max(sigma, scatter)))
    return level


def score(
    pairs: Sequence[Trial], leaf: Mapping[str, str]
) -> tuple[list[Score], Level | None, float | None]:
    """A score for each test, the healthy level under one switch, and the cost of crossing."""
    figures = [(t.nodes[0], t.nodes[1], t.busbw or 0.0) for t in pairs]
    inside = [f for f in figures if leaf[f[0]] == leaf[f[1]]]
    scatter = _scatter(figures, leaf)
    near, overall = _level(inside, scatter), _level(figures, scatter)
    if near is None or (overall and near.busbw < overall.floor):
        near = overall
    if near is None:
        return [Score(a, b, 0.0, True, leaf[a] != leaf[b]) for a, b, _ in figures], None, None

    sound = {node for a, b, figure in inside if figure >= near.floor for node in (a, b)}
    crossing = [f for f in figures if leaf[f[0]] != leaf[f[1]]]
    far, cost = near, None
    # Among three switches, one bad uplink makes two thirds of these low.
    if sum(a in sound and b in sound for a, b, _ in crossing) >= 3:
        found = _level([(leaf[a], leaf[b], figure) for a, b, figure in crossing], scatter, False)
        cost = max(0.0, 1 - found.busbw / near.busbw) if found else 1.0
        if found:
            far = Level(min(found.busbw, near.busbw), max(found.tolerance, near.tolerance))

    scores = []
    for a, b, figure in figures:
        across = leaf[a] != leaf[b]
        level = far if across else near
        scores.append(Score(a, b, figure / level.busbw, figure < level.floor, across))
    return scores, near, cost


class Background:
    """The tests that no fault explains, which show how often a healthy pair is low."""

    def __init__(self, scores: Iterable[Score], tolerance: float) -> None:
        everything = list(scores)
        self.tests = len(everything)
        self.lows = sorted(s.share for s in everything if s.low)
        self.margin = tolerance / 4

    def between(self, least: float, most: float) -> int:
        """How many of the lows have a share in that range."""
        return bisect_right(self.lows, most) - bisect_left(self.lows, least)

    def chance(self, own: Sequence[Score], *, included: bool = False) -> float:
        """The chance that stray lows alone make tests look as bad as `own`.

        `included` says that they are part of the background, and must be taken out of it.
        """
        shares = sorted(s.share for s in own if s.low)
        if not shares:
            return 1.0
        lows = len(self.lows) - included * len(shares)
        tests = self.tests - included * len(own)
        # Lows of one depth say more, unless the stray ones have that depth too.
        alike = self.between(shares[0] - self.margin, shares[-1] + self.margin)
        alike -= included * len(shares)
        agreement = len(shares) * ((alike + 1) / (lows + 2)) ** (len(shares) - 1)
        return _at_least(len(shares), len(own), lows, tests) * min(1.0, agreement)


def _at_least(hits: int, tries: int, seen: int, among: int) -> float:
    """The beta-binomial tail: the rate of hits is itself only estimated."""
    a, b = PRIOR[0] + seen, PRIOR[1] + among - seen
    return sum(
        math.exp(
            _log_beta(a + k, b + tries - k) - _log_beta(a, b) - _log_beta(k + 1, tries - k + 1)
        )
        for k in range(hits, tries + 1)
    ) / (tries + 1)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
