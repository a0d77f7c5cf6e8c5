"""A run boiled down to what later runs need of it."""

from dataclasses import dataclass, field

from nightring.analysis.figures.curves import Reading
from nightring.model import PartResult
from nightring.units import format_date


@dataclass(frozen=True, slots=True)
class Night:
    """One run. Two runs on one date are two nights."""

    run: str
    at: float
    site: str
    partition: str | None = None
    on_cpus: bool = False
    readings: dict[str, Reading] = field(default_factory=dict)  # by task
    lost: tuple[str, ...] = ()  # tasks whose figures can no longer be read
    tested: tuple[str, ...] = ()  # the nodes that have a result across the network
    faults: tuple[PartResult, ...] = ()

    @property
    def order(self) -> tuple[float, str]:
        return self.at, self.run

    @property
    def date(self) -> str:
        return format_date(self.at)
