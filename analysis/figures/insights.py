"""What one run says of itself, with no history: sweeps' shapes, tools side by side, scaling."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import linear_regression, median

from nightring.analysis.figures.curves import SETTINGS, SMALL, Curve, Reading, busbw_by_size
from nightring.analysis.logs.tables import Table
from nightring.units import format_figure, format_size

_DIP = 0.25  # NCCL's changes of protocol cost less than this
_COLLAPSE = 0.5  # of the peak


@dataclass(frozen=True)
class Fit:
    """time = latency + size / bandwidth"""

    latency_us: float
    algbw: float  # what large messages tend to
    busbw: float | None

    @property
    def half_size(self) -> int:
        """The size that reaches half the bandwidth."""
        return round(self.latency_us * self.algbw * 1000)


@dataclass(frozen=True)
class Dip:
    size: int
    depth: float  # 0.3 is 30% less bandwidth than the sizes beside it lead one to expect


@dataclass(frozen=True)
class Collapse:
    peak_size: int
    peak_busbw: float
    size: int  # the first at which it is down
    busbw: float  # the best from there on

    @property
    def sentence(self) -> str:
        peak = f"{format_figure(self.peak_busbw)} GB/s at {format_size(self.peak_size)}"
        rest = f"at most {format_figure(self.busbw)} GB/s from {format_size(self.size)} on"
        return f"its bandwidth collapses at large sizes, from {peak} to {rest}"


@dataclass(frozen=True)
class Versus:
    jax_task: str
    nccl_task: str
    collective: str | None
    nodes: int
    size: int
    jax_busbw: float
    nccl_busbw: float

    @property
    def ratio(self) -> float:
        return self.jax_busbw / self.nccl_busbw


@dataclass(frozen=True)
class Scaling:
    """A task against the same test on the fewest nodes that use the network."""

    task: str
    collective: str | None
    size: int
    nodes: int
    busbw: float
    base_nodes: int
    base_busbw: float

    @property
    def efficiency(self) -> float:
        return self.busbw / self.base_busbw


def fit(curve: Curve) -> Fit | None:
    """None unless the sweep runs from sizes bound by latency to sizes bound by bandwidth."""
    sizes, times = curve.sizes, curve.times_us
    if (
        len(sizes) < 4
        or times[-1] < 4 * min(times)
        or times[1] / times[0] > 0.75 * sizes[1] / sizes[0]
    ):
        return None
    # Each end gives the term that it is bound by, so that the protocols between bend neither.
    ends = max(2, min(3, len(sizes) // 2))
    slope = linear_regression(sizes[-ends:], times[-ends:]).slope
    latency = median(t - slope * s for s, t in zip(sizes[:ends], times, strict=False))
    if slope <= 0 or latency <= 0:
        return None
    algbw = 1 / slope / 1000
    busbw = curve.busbw[-1] and curve.busbw[-1] * times[-1] / sizes[-1] / slope
    return Fit(latency, algbw, busbw)


def dips(curve: Curve) -> list[Dip]:
    """Sizes that take longer than their neighbours imply. Under 1 MiB that is mostly jitter."""
    sizes, times = curve.sizes, curve.times_us
    expected = [
        linear_regression(sizes[i - 1 : i + 2 : 2], times[i - 1 : i + 2 : 2])
        for i in range(1, len(sizes) - 1)
    ]
    if len(sizes) > 2:  # the largest size should at least keep up the bandwidth before it
        expected.append(linear_regression((0, sizes[-2]), (0, times[-2])))
    found = (
        Dip(size, 1 - (line.intercept + line.slope * size) / time)
        for size, time, line in zip(sizes[1:], times[1:], expected, strict=False)
    )
    return [dip for dip in found if dip.depth >= (_DIP if dip.size >= SMALL else 2 * _DIP)]


def collapse(table: Table) -> Collapse | None:
    """Where bandwidth falls to half of its peak, and stays there for the last two sizes or more.

    On CPUs that is normal, once a message no longer fits in the cache.
    """
    sweep = sorted((size, busbw) for size, busbw in busbw_by_size(table).items() if size >= SMALL)
    if not sweep or table.device == "cpu" or table.ranks == 1:
        return None
    peak_size, peak = max(sweep, key=lambda point: point[1])
    last_good = max(size for size, busbw in sweep if busbw >= _COLLAPSE * peak)
    down = {size: busbw for size, busbw in sweep if size > last_good}
    return Collapse(peak_size, peak, min(down), max(down.values())) if len(down) > 1 else None


def jax_against_nccl(readings: Iterable[Reading]) -> list[Versus]:
    """Where both ran one collective on as many nodes and ranks, at sizes within 5%."""
    alike = defaultdict[tuple[object, ...], list[tuple[str, Curve]]](list)
    for reading, curve in _curves(readings):
        alike[curve.tool, curve.collective, curve.nodes, curve.ranks].append((reading.task, curve))
    found = []
    for (tool, *shape), measured in alike.items():
        for task, curve in measured if tool == "jax" else ():
            for size, busbw in zip(curve.sizes, curve.busbw, strict=True):
                matches = [
                    (abs(other / size - 1), name, rate)
                    for name, nccl in alike.get(("nccl", *shape), ())
                    for other, rate in zip(nccl.sizes, nccl.busbw, strict=True)
                    if rate and abs(other / size - 1) <= 0.05
                ]
                if busbw and matches:
                    _, name, rate = min(matches)
                    found.append(
                        Versus(task, name, curve.collective, curve.nodes, size, busbw, rate)
                    )
    return found


def scaling(readings: Iterable[Reading]) -> list[Scaling]:
    """Bus bandwidth stays level on a fabric that scales, so efficiency is its plain ratio."""
    alike = defaultdict[tuple[object, ...], list[tuple[Reading, Curve]]](list)
    for reading, curve in _curves(readings):
        if curve.nodes > 1:  # one node measures NVLink
            settings = frozenset(f for f in reading.facts.items() if f[0].startswith(SETTINGS))
            test = curve.tool, curve.collective, curve.dtype, (curve.ranks or 0) / curve.nodes
            alike[(*test, curve.device, settings)].append((reading, curve))
    found = (_scaled(*entry, group) for group in alike.values() for entry in group)
    return list(filter(None, found))


def _scaled(reading: Reading, curve: Curve, group: list[tuple[Reading, Curve]]) -> Scaling | None:
    """The base is of the same benchmark if there is one; imported logs each have their own name."""
    size, busbw = curve.sizes[-1], curve.busbw[-1]
    bases = defaultdict[tuple[bool, int], list[float]](list)
    for other, base in group:
        if (
            base.nodes < curve.nodes
            and (i := base.index(size)) is not None
            and (rate := base.busbw[i])
        ):
            bases[other.benchmark != reading.benchmark, base.nodes].append(rate)
    if not (busbw and bases):
        return None
    (_, nodes), rates = min(bases.items())
    return Scaling(reading.task, curve.collective, size, curve.nodes, busbw, nodes, median(rates))


def _curves(readings: Iterable[Reading]) -> Iterator[tuple[Reading, Curve]]:
    return ((reading, curve) for reading in readings for curve in reading.curves)
