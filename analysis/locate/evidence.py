"""How much a node's tests count against it, tonight and over the nights.

A node is healthy, or bad in one of five ways: low in all of its tests by a steady or a varying
share, low in half of them, low in a quarter, or always a little slow ("mild"). For each way we keep
its odds against health. Each test multiplies the odds by

    (chance of that figure if the node is bad in this way) / (chance of it if the node is healthy).

A healthy node is low only by a stray, as often and as deep as the other nodes' strays. Each night
adds a prior to the odds, since a fault can begin on any night. This is the Shiryaev-Roberts
statistic: a healthy node reaches odds of T on fewer than one night in T.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple, TypeVar

from nightring.analysis.locate.report import Culprit
from nightring.analysis.locate.scores import LEAST_SIGMA, Background, Score
from nightring.model import Suspicion


class Way(NamedTuple):
    prior: float
    rate: float  # of low tests
    steady: float  # the chance that a low is as deep as one of the node's earlier lows


WAYS = {
    "steady": Way(0.55, 0.98, 0.95),
    "varying": Way(0.18, 0.98, 0.0),
    "half": Way(0.1, 0.5, 0.95),
    "quarter": Way(0.02, 0.25, 0.95),
}
MILD_PRIOR = 0.15
FLAKY = ("half", "quarter")

# Odds, for each node of the hunt: more nodes give more chances to be unlucky.
PROVEN = 400.0  # the node is named
SUSPECT = 4.0  # with two low tests, the hunt neither clears nor blames it
# Odds, as they are.
RAISED = 20.0  # the node has not passed, and is tested first on the next night
WORTH_A_TEST = 2.0  # it gets more than two rounds
KEPT = 1.0  # the evidence is carried to the next night
AFTER_BLAME = 1000.0  # the most that is carried once it is named, since it may be repaired

MILD_SHARE, HEALTHY_SHARE = 0.96, 0.993  # of the level; healthy nodes differ a little too
MILD_FROM = (MILD_SHARE + HEALTHY_SHARE) / 2
MILD_A_NIGHT = 200.0  # the most by which one night raises those odds, as its tests share the load

LEAST_STRAY_RATE = 0.005
_ALWAYS_LOW, _MOST_NODES = ("steady", "varying"), 400
_UNSEEN = 4  # strays of any depth, which stand in where few were seen
_REMEMBERED = 8  # lows
_DEEP = 0.15  # a loss that no jitter explains
_MOST_ODDS = 1e100
T = TypeVar("T")


def weigh(
    earlier: Suspicion | None, own: Sequence[Score], background: Background, sigma: float
) -> Suspicion:
    """The suspicion after tonight's tests of a node. Without tests it stays as it was."""
    earlier = earlier or Suspicion({})
    if not own:
        return earlier
    sigma = max(sigma, LEAST_SIGMA)
    odds = {name: earlier.odds.get(name, 0.0) + way.prior for name, way in WAYS.items()}
    lows = list(earlier.lows)
    partners = {partner for partner, _ in earlier.lows}
    for test in own:
        if test.low and test.b in partners and len(partners) < 3:
            continue  # a pair that is low night after night does not say which of the two is bad
        for name, way in WAYS.items():
            ratio = _low_ratio(test.share, way, lows, background, sigma) if test.low else 0.0
            odds[name] = min(_MOST_ODDS, odds[name] * (way.rate * ratio + 1 - way.rate))
        if test.low:
            lows = [*lows, (test.b, test.share)][-_REMEMBERED:]
    mild = (earlier.odds.get("mild", 0.0) + MILD_PRIOR) * _mild_ratio(own, sigma)
    low = earlier.low + sum(test.low for test in own)
    odds["mild"] = min(_MOST_ODDS, mild)
    return Suspicion(odds, tuple(lows), low, earlier.tests + len(own))


def _low_ratio(
    share: float, way: Way, lows: Sequence[tuple[str, float]], background: Background, sigma: float
) -> float:
    """How much likelier a low of this depth is from a fault than as a stray."""
    width = 4 * sigma
    alike = background.between(share - width, share + width) / (2 * width)
    as_stray = (alike + _UNSEEN) / (len(background.lows) + _UNSEEN)  # a density over 0 to 1
    as_fault = 0.8 * as_stray + 0.2  # a new depth is like a stray's, or is any share at all
    if lows:
        near = sum(_normal(share - other, math.sqrt(2) * sigma) for _, other in lows) / len(lows)
        as_fault = way.steady * near + (1 - way.steady) * as_fault
    return as_fault / (as_stray * max(LEAST_STRAY_RATE, background.rate))


def _mild_ratio(own: Sequence[Score], sigma: float) -> float:
    """Two normal distributions. A deep low is a stray to both, and a fast test counts as 1.

    A longer path may cost as much, and so hide the loss. Tests across switches only stand in.
    """
    own = [test for test in own if not test.across] or own
    slope = (HEALTHY_SHARE - MILD_SHARE) / sigma**2
    shares = (test.share for test in own if test.share > MILD_SHARE - 4 * sigma)
    log_ratio = sum(
        slope * (MILD_FROM - min(1.0, max(MILD_SHARE - sigma, share))) for share in shares
    )
    return math.exp(min(log_ratio, math.log(MILD_A_NIGHT)))


def _normal(distance: float, sigma: float) -> float:
    return math.exp(-((distance / sigma) ** 2) / 2) / (sigma * math.sqrt(2 * math.pi))


def odds_among(suspicion: Suspicion, nodes: int) -> float:
    """For each node of the hunt.

    A node that is always low must be named in one night, and four tests can only prove so much.
    For those ways, a large fleet counts as a smaller one.
    """
    always = sum(suspicion.odds.get(way, 0.0) for way in _ALWAYS_LOW)
    return always / min(nodes, _MOST_NODES) + (suspicion.total - always) / nodes


def _likeliest(suspicion: Suspicion) -> str:
    return max(suspicion.odds, key=suspicion.odds.__getitem__)


def is_worth_a_test(suspicion: Suspicion) -> bool:
    """After the two rounds that every node gets. One night's mild odds are often chance."""
    return suspicion.total > WORTH_A_TEST and (suspicion.tests > 2 or not is_mild(suspicion))


def is_mild(suspicion: Suspicion) -> bool:
    return _likeliest(suspicion) == "mild"


def culprit(node: str, suspicion: Suspicion, own: Sequence[Score]) -> Culprit | None:
    """What to say of a node whose odds are proof. None unless it was bad tonight as well."""
    weak = [test.share for test in own if test.low or test.share < MILD_FROM]
    lows = [test.share for test in own if test.low]
    if is_mild(suspicion) or (lows and len(weak) == len(own) > 2 and min(weak) > 0.9):
        is_slow = len(weak) > max(1, len(own) / 2)
        return Culprit(node, "slow", len(weak), len(own), 1 - median(weak)) if is_slow else None
    if not lows:
        return None
    loss = 1 - median(lows)
    has_recovered = len(weak) < len(own) and loss > _DEEP
    if _likeliest(suspicion) not in FLAKY and not has_recovered:
        return Culprit(node, "dead" if loss == 1 else "slow", len(lows), len(own), loss)
    has_earlier = suspicion.tests > len(own)
    return Culprit(node, "flaky", suspicion.low, suspicion.tests, loss, earlier=has_earlier)


def after_blame(suspicion: Suspicion, named: Culprit) -> Suspicion:
    """A node that was bad in every test is cleared as soon as it passes. A flaky one needs more."""
    ways = [way for way in suspicion.odds if (way in FLAKY) == (named.kind == "flaky")]
    scale = AFTER_BLAME / max(AFTER_BLAME, sum(suspicion.odds[way] for way in ways))
    return replace(suspicion, odds={way: suspicion.odds[way] * scale for way in ways})


def of_open_fault(kind: str) -> Suspicion:
    """For a node whose evidence was not kept: it too must pass enough tests."""
    return Suspicion({"half" if kind == "flaky" else "steady": AFTER_BLAME})


def carried(nights: Iterable[tuple[Container[str], Mapping[str, T]]]) -> dict[str, T]:
    """From each night's nodes and what it held against them, oldest first. The latest counts."""
    held: dict[str, T] = {}
    for nodes, against in nights:
        held = {node: its for node, its in held.items() if node not in nodes} | dict(against)
    return held
