"""What each kind of node has shown on earlier nights. A worse night never lowers it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median_low

from nightring.analysis.expected import highest, is_low
from nightring.analysis.hardware.layout import best_rails
from nightring.analysis.locate.report import DRIFT
from nightring.analysis.nights import FleetNight
from nightring.model import Check, Kind, Norm, Speed, Waiver, pack, unpack

_NIGHTS = 3  # most of which must be better to raise a figure, since one may be lucky
_OF_PATHS = (Check.ISLANDS.value, Check.ANY_PAIR.value)  # topics that say nothing of the nodes


def norms_of(nights: Sequence[FleetNight], waivers: Iterable[Waiver]) -> list[Norm]:
    """In the order in which they were first seen. `waivers` are those that hold."""
    accepted = {(w.run, w.part.whole.name) for w in waivers if w.part and _is_of_a_kind(w)}
    kinds: dict[str, _Kind] = {}
    for night in nights:
        by_name = defaultdict[str, list[Norm]](list)
        for shown in night.observed.norms:
            by_name[shown.name].append(shown)
        for name, own in by_name.items():
            if name not in kinds or (night.run, name) in accepted:
                kinds[name] = _Kind(own[0], is_accepted=(night.run, name) in accepted)
            kinds[name].add(own)
    members = _members(nights)
    return [replace(kind.norm, members=pack(members[name])) for name, kind in kinds.items()]


def _is_of_a_kind(waiver: Waiver) -> bool:
    is_of_the_fabric = waiver.part is not None and waiver.part.whole.kind is Kind.FABRIC
    return is_of_the_fabric and waiver.topic not in _OF_PATHS


def _members(nights: Sequence[FleetNight]) -> dict[str, list[str]]:
    """A node is of the kind that it had when it was last read."""
    found = defaultdict[str, list[str]](list)
    placed, seen = defaultdict[str, set[str]](set), set[tuple[str, str]]()
    for night in reversed(nights):
        for shown in reversed(night.observed.norms):
            if (shown.fabric, shown.members) not in seen:
                seen.add((shown.fabric, shown.members))
                new = [node for node in unpack(shown.members) if node not in placed[shown.fabric]]
                placed[shown.fabric].update(new)
                found[shown.name] += new
    return found


class _Kind:
    """If its `first` night was accepted, the rails that were down then are no longer expected."""

    def __init__(self, first: Norm, is_accepted: bool) -> None:
        self._norm = Norm(first.fabric, first.nics)
        self._is_accepted = is_accepted
        self._best: dict[object, Speed] = {}
        self._figures = defaultdict[object, list[float]](list)

    @property
    def norm(self) -> Norm:
        return replace(self._norm, speeds=tuple(self._best.values()))

    def add(self, jobs: Sequence[Norm]) -> None:
        """Those of one night. Its best job counts."""
        tonight: dict[object, Speed] = {}
        for shown in jobs:
            self._add_readings(shown)
            for speed in sorted(shown.speeds, key=lambda speed: speed.busbw):
                for setup in speed.setups:
                    key = speed.probe, speed.nodes, speed.capacity, setup
                    tonight[key] = _better(tonight.get(key), replace(speed, setups=(setup,)))
        self._is_accepted = False
        for series, speed in tonight.items():
            self._add_speed(series, speed)

    def _add_readings(self, shown: Norm) -> None:
        old = self._norm
        rails = [rail for rail in shown.rails if rail.is_common or not self._is_accepted]
        self._norm = replace(
            old,
            boards=shown.boards or old.boards,
            built_with=shown.built_with or old.built_with,
            rails=best_rails(old.rails, rails),
            gpus=highest(old.gpus, shown.gpus),
            nvlinks=highest(old.nvlinks, shown.nvlinks),
            gpu_width=highest(old.gpu_width, shown.gpu_width),
        )

    def _add_speed(self, series: object, speed: Speed) -> None:
        self._figures[series].append(speed.busbw)
        lately = median_low(self._figures[series][-_NIGHTS:])
        old = self._best.get(series, speed)
        best = _better(old, replace(speed, busbw=lately))
        is_good = not is_low(speed.busbw, best.busbw, DRIFT)
        self._best[series] = replace(best, facts=speed.facts if is_good else old.facts)


def _better(old: Speed | None, new: Speed) -> Speed:
    if old is None:
        return new
    best = max(old, new, key=lambda speed: speed.busbw)
    known = [speed for speed in (old, new) if speed.crossing_cost is not None]
    if across := min(known, key=lambda s: (-s.crossing_load, s.crossing_cost), default=None):
        return replace(best, crossing_cost=across.crossing_cost, crossing_load=across.crossing_load)
    return best
