"""Finding lasting drops in a nightly series, with no threshold to set.

The method is Bayesian online change-point detection, pruned to a few hypotheses. In each of them
the figure holds one level after another, and now and then a night strays from it. The noise is
AR(1): error[night] = carry × error[night - 1] + fresh noise. A Kalman filter follows the level.
Each night weighs the hypotheses again, and adds one in which a new level has just begun.
A drop that the filter believes in is held back while it may be the slower of two usual speeds.
Levels are logarithms, so that a difference is a share, and higher is always better.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from statistics import median
from typing import Literal

from nightring.analysis.trends import two_speeds
from nightring.errors import UserError
from nightring.units import as_numbers

Status = Literal["normal", "watch", "regressed", "unjudged"]

MIN_NIGHTS = 5  # before the first that is judged

# What is expected of a series before it has been seen.
_DROP, _RISE, _RECOVERY, _ERRATIC = 0.009, 0.004, 0.005, 0.0002  # chances per night
_STRAY_LOW, _STRAY_HIGH = 0.03, 0.001  # likewise
_SMALL_STEP = 0.04  # steps much under this are rare
_FIRST_NOISE = 0.015  # the least that a new series is taken to have
_CARRY, _MOST_CARRY = 0.32, 0.6  # the share of a night's noise that is left in the next

_RISE_NIGHTS = 7  # before a rise becomes the baseline
_SETBACK = 2  # nights of a rise that one night back at the old level cancels
_MEMORY = 60  # nights over which noise is learned
_CLIP = 8.0  # variances that one night can count for in that
_HYPOTHESES, _UNLIKELY = 6, 1e-3  # how many are kept, and the least belief that keeps one
_OPEN, _DATED = 0.5, 0.75  # belief needed to report a drop, and the share of it on one onset
_STAY, _CERTAIN = 0.3, 0.99  # belief needed to stand by a drop, and to report one of unclear onset
_ERRORS = 2.0  # standard errors by which two levels must differ
_STRAY_WIDTH, _STRAY_PEAK = 0.3, 2.1  # of the half-Cauchy density of a stray night's distance
_BAND = 3.5  # standard deviations, once the noise is well known


@dataclass(frozen=True)
class Assessment:
    """Of a series' last night. Indices count from its first."""

    status: Status
    baseline: float | None = None
    band: tuple[float, float] | None = None  # where a normal night falls
    normal: range = range(0)  # the nights that the baseline rests on
    open: tuple[int, ...] = ()  # onsets of the drops that have not recovered
    onsets: tuple[int, ...] = ()  # of all lasting drops, recovered and accepted ones too


def find_regressions(values: Iterable[float | None], min_change: float = 0.02) -> list[int]:
    """The index of the first night of each lasting drop, in a series where higher is better.

    One low night is no drop, nor is a change under `min_change`. None and NaN are missing nights.
    """
    if not (isinstance(min_change, Real) and 0 <= min_change <= 1):
        raise UserError(f"min_change={min_change!r} is not a share. Give one such as 0.02 for 2%.")
    figures = enumerate(as_numbers(values, "find_regressions() takes a number or None a night"))
    known = [(night, value) for night, value in figures if math.isfinite(value)]
    return [known[i][0] for i in assess([value for _, value in known], min_change).onsets]


def assess(
    values: Sequence[float],
    min_change: float = 0.02,
    *,
    lower_is_better: bool = False,
    accepted: Container[int] = (),
) -> Assessment:
    """Judge the last value. The level just before an `accepted` index is the baseline from then."""
    if len(values) <= MIN_NIGHTS:
        return Assessment("unjudged")
    sign = -1 if lower_is_better else 1
    least = abs(math.log(max(1 - sign * min_change, 1e-9)))
    levels = [sign * math.log(min(max(value, 1e-30), 1e30)) for value in values]
    first = levels[:MIN_NIGHTS]
    spread = two_speeds.MAD_TO_SIGMA * median(abs(level - median(first)) for level in first)
    chosen = _Hypothesis(0, median(levels[:3]), max(spread, _FIRST_NOISE) ** 2, least)
    hypotheses = [chosen]
    reported: tuple[int, ...] = ()
    ever_reported: set[int] = set()
    for night, (level, digit) in enumerate(zip(levels, _last_digits(values), strict=True)):
        if night in accepted:
            chosen = chosen.accept()
            hypotheses, reported = [chosen], ()
        if night == len(levels) - 1:
            earlier = chosen.copy()
        rounding = min(max(0.4 * digit / math.exp(sign * chosen.level), 0.001), 0.2)
        hypotheses = _advance(hypotheses, night, level, rounding**2)
        chosen = _choose(hypotheses, bool(reported))
        if not reported and chosen.may_be_second_speed(levels, night):
            continue
        reported = chosen.open()
        ever_reported.update(reported)

    normal = (chosen.baseline if reported else earlier.reference()) or earlier
    width = max(least, normal.width(), 0 if reported else earlier.width())
    low, high = sorted(math.exp(sign * normal.level) * math.exp(side) for side in (-width, width))
    # The filter may since have moved an onset a little.
    lasted = (onset for onset in chosen.lasted if any(abs(onset - o) <= 2 for o in ever_reported))
    return Assessment(
        "regressed" if reported else "watch" if levels[-1] < normal.level - width else "normal",
        baseline=math.exp(sign * normal.level),
        band=(low, high),
        normal=range(normal.start, normal.end),
        open=reported,
        onsets=tuple(sorted({*lasted, *reported})),
    )


def _last_digits(values: Sequence[float]) -> Iterator[float]:
    """The worth of the finest digit so far: figures cannot be told apart more closely than that."""
    decimals = changes = 0
    for value, before in zip(values, [values[0], *values], strict=False):
        while round(value, decimals) != value:
            decimals += 1
        changes += value != before
        # A steady 10 may be exact, until it flickers; nccl-tests prints two decimals.
        yield 10.0 ** -max(decimals, 2 if changes < 2 else 0)


def _advance(
    hypotheses: list["_Hypothesis"], night: int, level: float, floor: float
) -> list["_Hypothesis"]:
    """The likeliest after one more night, best first, with weights that sum to one."""
    fresh = hypotheses[0].branch(night, level) if night else []
    for hypothesis in hypotheses:
        hypothesis.update(night, level, floor)
    hypotheses = sorted(hypotheses + fresh, key=lambda hypothesis: -hypothesis.weight)[:_HYPOTHESES]
    total = sum(hypothesis.weight for hypothesis in hypotheses)
    for hypothesis in hypotheses:
        hypothesis.weight /= total
    return [hypothesis for hypothesis in hypotheses if hypothesis.weight > _UNLIKELY]


def _choose(hypotheses: list["_Hypothesis"], reported: bool) -> "_Hypothesis":
    """The one to report. A drop is reported once it is likely and its first night is clear."""
    onsets = {hypothesis: drops[-1] for hypothesis in hypotheses if (drops := hypothesis.open())}
    if onsets:
        likeliest = max(onsets, key=lambda hypothesis: hypothesis.weight)
        belief = sum(hypothesis.weight for hypothesis in onsets)
        dated = sum(s.weight for s, onset in onsets.items() if abs(onset - onsets[likeliest]) <= 1)
        clear = belief >= _OPEN and dated >= _DATED * belief
        if clear or belief >= (_STAY if reported else _CERTAIN):
            return likeliest
    return next(hypothesis for hypothesis in hypotheses if hypothesis not in onsets)


def _normal(error: float, variance: float) -> float:
    return math.exp(-error * error / variance / 2) / math.sqrt(math.tau * variance)


def _broad(error: float) -> float:
    """The density of a stray night's distance from its level: anything can happen."""
    return _STRAY_PEAK / (1 + (error / _STRAY_WIDTH) ** 2)


class _Hypothesis:
    """One account of the series: its present level, and what came before that."""

    def __init__(self, start: int, level: float, variance: float, least: float) -> None:
        self.start, self.end, self.level, self.least = start, start + 1, level, least
        self.last = level  # the latest night, or what it should have been if it was a stray
        self.doubt = 1.0  # the level's variance, in units of the noise's
        self.variance = variance  # of the part of a night's noise that is fresh
        self.noise = variance  # the same, but no less than rounding allows
        self.freedom = 2.0  # how many nights that rests on
        self.carry, self.carry_weight = _CARRY, float(_MEMORY)
        self.strays: tuple[tuple[int, float], ...] = ()  # low nights lately, and their depths
        self.typical = start  # the latest night that was no stray
        self.held = 0  # nights for which it has stayed above its baseline
        self.erratic = self.accepted = False  # erratic: the noise changed along with the level
        self.before: tuple[float, float] | None = None  # the previous level, and its variance
        self.baseline: _Hypothesis | None = None
        self.was_open: tuple[int, ...] = ()  # onsets of the regression in which this level began
        self.lasted: tuple[int, ...] = ()  # onsets of earlier drops that held for three nights
        self.weight = 1.0  # the belief in this hypothesis
        self.prior = 1.0  # the factor of that which is due to the size of its step

    def copy(self) -> "_Hypothesis":
        other = object.__new__(_Hypothesis)  # several times quicker than copy.copy
        other.__dict__.update(self.__dict__)
        return other

    @property
    def estimate(self) -> tuple[float, float]:
        return self.level, self.doubt * self.noise

    def update(self, night: int, value: float, floor: float) -> None:
        """A Kalman step with Student's t, in which a night counts as far as it is no stray."""
        carried, kept = self.last - self.level, 1 - self.carry
        error = value - self.level - self.carry * carried
        widen = 1 + kept * kept * self.doubt
        spread, freedom = max(self.variance, floor) * widen, self.freedom
        usual = (1 + error * error / spread / freedom) ** (-(freedom + 1) / 2)
        usual *= (1 - _STRAY_LOW) * (1 - 0.25 / freedom) / math.sqrt(math.tau * spread)
        stray = (_STRAY_LOW if error < 0 else _STRAY_HIGH) * _broad(error)
        if self.strays and error < 0 and error * error > 4 * spread:
            stray += self.usual_stray(night, error, spread)
        self.weight *= usual + stray
        trust = usual / (usual + stray)

        gain = trust * kept * self.doubt / widen
        self.level += gain * error
        self.doubt *= 1 - gain * kept
        self.last = value - (1 - trust) * error
        self.freedom = min(freedom + trust, _MEMORY)
        squared = min(error * error, _CLIP * spread) / widen
        self.variance += trust * (squared - self.variance) / self.freedom
        self.noise = max(self.variance, floor)
        leverage = trust * carried / (self.noise * widen)
        self.carry_weight = min(self.carry_weight + leverage * carried, 2 * _MEMORY)
        self.carry = min(max(self.carry + leverage * error / self.carry_weight, 0.0), _MOST_CARRY)
        if trust > 0.5:
            self.typical = night
        elif error < 0:
            self.strays = (*(s for s in self.strays if night - s[0] < _MEMORY), (night, error))
        if self.baseline and self.held < _RISE_NIGHTS:
            is_up = value > (self.level + self.baseline.level) / 2
            self.held = self.held + 1 if is_up else max(self.held - _SETBACK, 0)
        self.end = night + 1
        self.weigh_step()

    def usual_stray(self, night: int, error: float, spread: float) -> float:
        """A depth that the figure has often come back from, as by placement, is no surprise."""
        depths = [depth for when, depth in self.strays if when < self.typical]
        near = sum(_normal(error - depth, 2 * spread + depth * depth / 50) for depth in depths)
        return near * (1 - 1 / len(depths)) / min(night, _MEMORY) if depths else 0.0

    def weigh_step(self) -> None:
        """Small steps are likelier than large ones, and a step's size is learned night by night."""
        if self.before is None or self.erratic:
            return
        step, doubt = self.level - self.before[0], self.doubt * self.noise
        size = math.sqrt(step * step + doubt)
        prior = _DROP if step < 0 else _RISE
        prior *= size**3 / (size**4 + _SMALL_STEP**4) / (3 + 3 * size)
        if self.was_open and self.baseline:
            level, variance = self.baseline.estimate
            prior += _RECOVERY * _normal(self.level - level, doubt + variance)
        self.weight *= prior / self.prior
        self.prior = prior

    def branch(self, night: int, value: float) -> list["_Hypothesis"]:
        """The hypotheses in which a new level begins tonight."""
        level = value - self.carry * (self.last - self.level)
        step, was_open, baseline = level - self.level, self.open(), self.reference()
        fresh = [(self.baseline if self.erratic and was_open and self.baseline else self).copy()]
        if step * step > 9 * self.noise:
            fresh.append(_Hypothesis(night, level, step * step / 9, self.least))
        for new, erratic in zip(fresh, (False, True), strict=False):
            new.start, new.end, new.level, new.last = night, night + 1, level, value
            new.doubt, new.prior, new.erratic, new.accepted = 1.0, 1.0, erratic, False
            new.held = 1
            new.before, new.was_open = self.estimate, was_open
            new.baseline = self.copy() if baseline is self else baseline
            new.lasted = self.lasted + (was_open[-1:] if self.end - self.start > 2 else ())
            new.weight = self.weight * (_ERRATIC * _broad(step) if erratic else 1)
            new.weigh_step()
        return fresh

    def accept(self) -> "_Hypothesis":
        hypothesis = self.copy()
        hypothesis.lasted, hypothesis.was_open = self.lasted + self.open(), ()
        hypothesis.before, hypothesis.baseline, hypothesis.accepted = None, None, True
        return hypothesis

    def reference(self) -> "_Hypothesis | None":
        """The baseline. A lasting rise lifts it, and nothing but acceptance lowers it."""
        if self.baseline is None:
            return self if self.end - self.start >= 3 or self.accepted else None
        risen = self.held >= _RISE_NIGHTS and self.baseline.under(self.estimate)
        return self if risen else self.baseline

    def under(self, other: tuple[float, float]) -> bool:
        """Lower than the other level, by enough to matter and by more than either is in doubt."""
        gap = other[0] - self.level
        return gap > self.least and gap * gap > _ERRORS**2 * (self.doubt * self.noise + other[1])

    def open(self) -> tuple[int, ...]:
        """The onsets of the drops that have put the figure under its baseline, if it is."""
        if not (self.baseline and self.before and self.under(self.baseline.estimate)):
            return ()
        lasting = self.end - self.start >= 2 + self.erratic
        if lasting and (not self.was_open or self.under(self.before)):
            return *self.was_open, self.start
        return self.was_open

    def may_be_second_speed(self, levels: Sequence[float], night: int) -> bool:
        """Whether it has a drop, but one too short for a level that the series often visits."""
        if not (self.baseline and (onsets := self.open())):
            return False
        onset = onsets[-1]
        if self.erratic:  # its nights may be at both speeds, so only the latest low ones count
            floor = self.baseline.level - self.baseline.width()
            onset = next((n + 1 for n in range(night, onset, -1) if levels[n] > floor), onset)
        if onset > night:
            return True
        first = max(onset - _MEMORY, 0)
        since = max(self.baseline.start - first, 0) if self.baseline.start > _RISE_NIGHTS else 0
        run = levels[onset : night + 1]
        return two_speeds.explains(levels[first:onset], since, run, self.baseline.level)

    def width(self) -> float:
        """Half the normal band, which is wider while the noise is little known."""
        deviations = self.freedom * math.expm1(_BAND**2 / (self.freedom + 1))
        return min(math.sqrt(deviations * self.noise * (1 / (1 - self.carry**2) + self.doubt)), 5)
