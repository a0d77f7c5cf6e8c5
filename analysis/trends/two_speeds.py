"""Telling a drop from a few nights at the slower of two speeds that a machine has had all along.

If `slow` of `n` earlier nights were at that speed, the chance that the next `run` nights all are
is that of a Pólya urn: the product, for i < run, of (slow + PRIOR + i) / (n + 1 + i).
"""

import math
from collections.abc import Sequence
from statistics import median

_PRIOR = 0.08  # slow nights credited to any series: with under 8 nights, two are not yet a drop
_RARE = 1.1e-3  # a run with less chance than this is a drop
_HABIT, _RARER = 3, 2e-4  # with so many slow nights, there are many more chances for a long run
_DISTINCT = 4.0  # standard deviations between two speeds; nearer ones pass for noise
_NEAR = 1 / 3  # nights this close to the run's level, as a share of its depth, are at its speed
MAD_TO_SIGMA = 1.5  # a normal distribution's deviation over its median absolute deviation


def explains(nights: Sequence[float], since: int, run: Sequence[float], baseline: float) -> bool:
    """Whether a `run` of low levels can be chance, after these `nights`.

    Slow nights count from the index `since`: before that, the level was another.
    """
    level = median(run)
    fast = [night for night in nights[since:] if night > (baseline + level) / 2] or [baseline]
    usual = median(fast)
    noise = MAD_TO_SIGMA * median(abs(night - usual) for night in fast)
    if usual - level < _DISTINCT * noise:
        return False
    slow = sum(abs(night - level) <= _NEAR * (usual - level) for night in nights[since:])
    chance = math.prod((slow + _PRIOR + i) / (len(nights) + 1 + i) for i in range(len(run)))
    return chance > (_RARER if slow >= _HABIT else _RARE)
