"""A collapse in a series' first nights, before its noise is known."""

from collections.abc import Collection, Sequence
from statistics import median

from nightring.analysis.trends.regressions import MIN_NIGHTS, Assessment, Status

GPU_LOSS = 0.25  # more than placement or noise is likely to cost
CPU_LOSS = 0.7  # CPU ranks share their cores with other work


def collapse(values: Sequence[float], loss: float, accepted: Collection[int]) -> Assessment | None:
    """If every night since one of the first has lacked this share of the nights before it.

    It lasts until the figure comes back or is accepted. Otherwise the low nights would become the
    baseline, and the series would seem to recover.
    """
    for onset in range(1, min(len(values), MIN_NIGHTS + 1)):
        baseline = median(values[:onset])
        floor = baseline * (1 - loss)
        if max(values[onset:]) < floor and not any(index > onset for index in accepted):
            onsets = (onset,) if len(values) - onset > 1 else ()
            band = floor, baseline / (1 - loss)
            status: Status = "regressed" if onsets else "watch"
            return Assessment(status, baseline, band, range(onset), onsets, onsets)
    return None
