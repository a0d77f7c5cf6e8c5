"""What is known of such nodes' pairs before a hunt, from earlier nights and from their NICs."""

from dataclasses import dataclass

from nightring.analysis.locate.report import DRIFT, SMALL_COST
from nightring.model import LineRate, Speed

_MOST_GAIN = 1.2  # over the line rate or the usual figure; more is of other hardware, or unreal


@dataclass(frozen=True)
class Expected:
    floor: float = 0.0  # GB/s that a good pair reaches; 0 if nothing is known
    ceiling: float = 0.0
    usual: Speed | None = None

    @staticmethod
    def of(usual: Speed | None, line: LineRate | None) -> "Expected":
        earlier, rate = usual.busbw if usual else 0.0, line.busbw if line else 0.0
        drift = DRIFT + (usual.doubt if usual else 0.0)
        floor = max(earlier * (1 - drift), rate * line.min_share if line else 0.0)
        return Expected(floor, _MOST_GAIN * max(earlier, rate), usual)

    def most_cost(self, load: int) -> float:
        """Of crossing switches, with so many tests through one uplink at once."""
        usual = self.usual
        if usual is None or usual.crossing_cost is None or load > usual.crossing_load:
            return SMALL_COST
        return min(SMALL_COST, usual.crossing_cost + DRIFT)
