"""A run boiled down to what later runs need of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from nightring.analysis.figures.curves import Reading
from nightring.model import NodeWarning, PartResult, Suspicion, Test
from nightring.units import format_date

ACROSS = ("collective", "pairs")  # the tests that cross the network


def pack(names: Iterable[str]) -> str:
    """One text, since a year of a large fleet's names would be slow to load one by one."""
    return "\n".join(names)


def unpack(names: str) -> list[str]:
    return names.split("\n") if names else []


@dataclass(frozen=True, slots=True)
class Alike:
    """The parts that had the same result, other than a fault, in one test of one task."""

    test: Test
    result: str
    task: str
    probe: str
    load: int
    tolerance: float
    busbw: float | None  # their median
    names: str  # packed
    device: str | None = None

    def holds(self, name: str) -> bool:
        return f"\n{name}\n" in f"\n{self.names}\n"


@dataclass(frozen=True, slots=True)
class FleetNight:
    """What one run says of the cluster's parts. Two runs on one date are two nights."""

    run: str
    at: float
    site: str
    partition: str | None = None
    on_cpus: bool = False
    origin: Literal["cluster", "local", "logs"] = "cluster"  # logs: of `import` or `hunt --from`
    faults: tuple[PartResult, ...] = ()
    others: tuple[Alike, ...] = ()
    suspicion: dict[str, Suspicion] = field(default_factory=dict)
    members: str = ""  # the partition's nodes, packed
    out_of_service: tuple[str, ...] = ()
    warnings: tuple[NodeWarning, ...] = ()

    @property
    def order(self) -> tuple[float, str]:
        return self.at, self.run

    @property
    def date(self) -> str:
        return format_date(self.at)

    @property
    def tested(self) -> set[str]:
        """The cluster's nodes that have a result across the network."""
        return self.nodes_in(*ACROSS) if self.origin != "local" else set()

    def nodes_in(self, *tests: str, result: str | None = None) -> set[str]:
        """Those that have a result in these tests, or that one result."""
        groups = (g for g in self.others if g.test in tests and result in (None, g.result))
        blamed = (r.part.name for r in self.faults if r.test in tests and result is None)
        return set(blamed).union(*(unpack(group.names) for group in groups))


@dataclass(frozen=True, slots=True)
class Night(FleetNight):
    """With its benchmarks' figures too."""

    readings: dict[str, Reading] = field(default_factory=dict)  # by task
    lost: tuple[str, ...] = ()  # tasks whose figures can no longer be read


@dataclass(frozen=True)
class Acceptance:
    """The user's word that a series' level or a fault, as of one run, is the new normal."""

    series: str
    run: str
    run_at: float
    reason: str
    by: str
    at: float
    until: float | None = None  # when it expires
    name: str = ""  # of the task or the part

    @property
    def subject(self) -> str:
        """The first release stored no name, but its series holds that of the benchmark."""
        return self.name or "".join(self.series.split("|")[3:4])

    def holds_at(self, at: float) -> bool:
        return self.run_at <= at and (self.until is None or at < self.until)
