"""One check of one device, and the check of its counters that NICs and GPUs share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nightring.analysis.health import counters
from nightring.analysis.health.counters import Rise
from nightring.hardware import NodeSnapshot, Readings
from nightring.model import Test
from nightring.units import format_duration
from nightring.wording import listing

_ADVICE = {
    "link-flaps": "Reseat or replace its cable and transceivers, and look at its switch port.",
    "link-errors": "Clean, reseat or replace its cable and transceivers.",
    "pcie": "Have the card reseated, and its slot and riser checked.",
    "gpu": "Run `dcgmi diag -r 3` on it.",
}


@dataclass(frozen=True)
class Check:
    node: str
    device: str | None
    test: Test
    result: str = "passed"  # or the kind of fault or warning; or "renewed", for a part that is new
    problem: str = ""  # what follows the device's name, such as "is down"
    advice: str = ""
    figures: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    busbw: float | None = None
    is_warning: bool = False
    is_missing: bool = False
    counters: tuple[str, ...] = ()  # that rose too much, or are full
    visible: tuple[str, ...] = ()  # all the counters that could be read

    @property
    def has_passed(self) -> bool:
        return self.result in ("passed", "renewed")

    @property
    def is_fault(self) -> bool:
        return not (self.has_passed or self.is_warning)

    def fails(self, kind: str, problem: str, advice: str = "") -> "Check":
        return replace(self, result=kind, problem=problem, advice=advice or _ADVICE[kind])

    def warns(self, kind: str, problem: str) -> "Check":
        return replace(self, result=kind, problem=problem, is_warning=True)


@dataclass(frozen=True)
class NodeView:
    """A node tonight, and as an earlier run left it."""

    tonight: Readings
    earlier: NodeSnapshot | None = None
    was_serviced: bool = False  # it has been out of service since; a repair flaps its links

    @property
    def name(self) -> str:
        return self.tonight.node

    @property
    def now(self) -> NodeSnapshot:
        return self.tonight.latest

    @property
    def baselines(self) -> list[NodeSnapshot]:
        """The snapshots that its counters can be compared with, the oldest first."""
        olds = [None if self.was_serviced else self.earlier, self.tonight.before]
        return [old for old in olds if old and old.boot_id == self.now.boot_id]


def of_counters(
    check: Check, now: Mapping[str, int], olds: Sequence[tuple[Mapping[str, int], float]]
) -> Iterator[Check]:
    """`olds` are earlier counts with their ages in seconds, the oldest first."""
    check = replace(check, visible=(*check.visible, *now))
    spans = [
        list(counters.rises(old, now, age))
        for old, age in olds
        if not counters.were_reset(old, now)
    ]
    # Of each counter, its rise over the longest span in which that was too much.
    too_much = {r.name: r for span in reversed(spans) for r in span if r.is_too_much}
    bad = [too_much[name] for name in counters.RULES if name in too_much]
    faults = [rise for rise in bad if not rise.rule.is_warning]
    full = [name for name, value in now.items() if counters.is_full(name, value)]
    full = [name for name in full if counters.RULES[name].kind and name not in too_much]
    if faults:
        shown = {rise.name: rise for rise in spans[0]} | too_much
        figures = tuple(f"{name} {_rose(rise)}" for name, rise in shown.items())
        failed = check.fails(faults[0].rule.kind, _problem(faults))
        yield replace(failed, figures=figures, counters=tuple(rise.name for rise in faults))
    elif full:
        problem = f"has {listing(full)} full, so no rise can show"
        yield replace(check.warns("counter-full", problem), counters=tuple(full))
    elif any(counters.RULES[name].kind for name in now if name in counters.RULES):
        yield check
    for rise in (rise for rise in bad if rise.rule.is_warning):
        yield check.warns(rise.rule.kind, f"has a rising count of {rise.name}")


def _rose(rise: Rise) -> str:
    more = " and is now full" if rise.is_full else ""
    return f"rose by {rise.amount:,} in {format_duration(rise.seconds)}{more}"


def _problem(rises: Sequence[Rise]) -> str:
    lead = {
        "link-flaps": "has lost its link and come back",
        "link-errors": "has errors on its link",
        "pcie": "has PCIe errors",
        "gpu": "has NVLink errors" if rises[0].name.startswith("nvlink") else "has been throttled",
    }[rises[0].rule.kind]
    return f"{lead}: {listing([f'{rise.name} {_rose(rise)}' for rise in rises], 2, 100)}"
