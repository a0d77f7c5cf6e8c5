"""The fleet over a period: its faults and their repairs, its nights, and what they cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from nightring.analysis.fleet import Fleet
from nightring.analysis.trends.nights import Acceptance
from nightring.model import Fault, RunKind, RunVerdict


@dataclass(frozen=True)
class PastRun:
    name: str
    at: float
    kind: RunKind
    suite: str
    verdict: RunVerdict
    node_hours: float
    tested: int  # nodes
    on_cpus: bool


@dataclass(frozen=True)
class Period:
    site: str
    fleet: Fleet
    start: float
    end: float
    runs: Sequence[PastRun]  # oldest first
    standing: Sequence[Fault]  # open or accepted at the end, the worst first
    damaged: Sequence[str] = ()

    @property
    def nights(self) -> list[PastRun]:
        return [run for run in self.runs if run.kind in ("suite", "import")]

    @property
    def nights_by_verdict(self) -> Counter[RunVerdict]:
        return Counter(night.verdict for night in self.nights)

    @property
    def verdict(self) -> RunVerdict:
        """How it ends. A night can fail and leave no fault, so the last one must pass too."""
        if any(fault.fails_the_night for fault in self.standing):
            return "failed"
        last = self.nights[-1].verdict if self.nights else "passed"
        return "passed" if self.tested and last == "passed" else "incomplete"

    @cached_property
    def closed(self) -> list[Fault]:
        faults = (f for f in self.fleet.all_faults if f.closed_at and f.closed_at >= self.start)
        return sorted(faults, key=lambda fault: -repair_s(fault))

    @property
    def opened(self) -> list[Fault]:
        return [fault for fault in (*self.standing, *self.closed) if fault.since >= self.start]

    @property
    def median_repair_s(self) -> float | None:
        return median(map(repair_s, self.closed)) if self.closed else None

    @cached_property
    def tested(self) -> set[str]:
        latest = self.fleet.last_tested
        return {n for n in self.fleet.members if n in latest and latest[n].at >= self.start}

    @property
    def node_hours_used(self) -> float:
        return sum(run.node_hours for run in self.runs)

    @cached_property
    def node_hours_lost(self) -> float:
        """For which nodes had a fault. Two faults of one node at one time count once."""
        spans = defaultdict[str, list[tuple[float, float]]](list)
        for fault in (*self.standing, *self.closed):
            if fault.part.kind == "node":
                spans[fault.part.name].append((fault.since, fault.closed_at or self.end))
        seconds = 0.0
        for own in spans.values():
            counted_to = self.start
            for began, ended in sorted(own):
                seconds += max(0.0, ended - max(began, counted_to))
                counted_to = max(counted_to, ended)
        return seconds / 3600

    @property
    def repeat_offenders(self) -> dict[str, list[tuple[float, str]]]:
        return self.fleet.repeat_offenders(self.start)

    @property
    def accepted_tasks(self) -> list[Acceptance]:
        """The regressions that are accepted at the end."""
        own = (a for a in self.fleet.accepted if a.series.startswith(f"{self.site}|"))
        # One command files an acceptance for each figure of each task.
        return list({(a.subject, a.reason): a for a in own if a.holds_at(self.end)}.values())


def repair_s(fault: Fault) -> float:
    """From the run that first showed a closed fault to the one that cleared it."""
    assert fault.closed_at
    return fault.closed_at - fault.since
