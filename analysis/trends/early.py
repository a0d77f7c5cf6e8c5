"""A loss in a series' first nights, before its noise is known."""

from collections.abc import Collection, Sequence
from statistics import median

from nightring.analysis.trends.regressions import MIN_NIGHTS, Assessment, Status

GPU_LOSS = 0.1  # more than placement or noise is likely to cost, if the first nights agree
CPU_LOSS = 0.7  # CPU ranks share their cores with other work
_AFTER_ONE_NIGHT = 0.15  # that night may have been lucky
_SPREADS, _ALWAYS = 2, 0.25  # a loss must be so many times their range, or else this large


def collapse(values: Sequence[float], least: float, accepted: Collection[int]) -> Assessment | None:
    """If every night since one of the first has lacked at least that share of the nights before it.

    It lasts until the figure comes back or is accepted. Otherwise the low nights would become the
    baseline, and the series would seem to recover.
    """
    for onset in range(1, min(len(values), MIN_NIGHTS + 1)):
        baseline = median(values[:onset])
        spread = (max(values[:onset]) - min(values[:onset])) / baseline
        loss = max(least, min(_ALWAYS, _SPREADS * spread) if onset > 1 else _AFTER_ONE_NIGHT)
        floor = baseline * (1 - loss)
        if max(values[onset:]) < floor and not any(index > onset for index in accepted):
            onsets = (onset,) if len(values) - onset > 1 else ()
            band = floor, baseline / (1 - loss)
            status: Status = "regressed" if onsets else "watch"
            return Assessment(status, baseline, band, range(onset), onsets, onsets)
    return None
