"""Two runs side by side: each task's verdict and figures, and the conditions it ran under."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from nightring import hostlist
from nightring.analysis.figures.curves import Curve, Metric, Reading
from nightring.analysis.trends.changes import Change, between
from nightring.analysis.trends.series import followed
from nightring.model import Probe, Run, Task, Verdict


@dataclass(frozen=True)
class Side:
    """A task as one of the runs has it."""

    task: Task
    verdict: Verdict
    hosts: tuple[str, ...]
    facts: Mapping[str, str]
    curves: tuple[Curve, ...]
    has_started: bool  # its job, which alone records all of its settings
    levels: Mapping[
        tuple[Probe, int], float
    ]  # of a hunt: GB/s by its probe, and the nodes in a test


@dataclass(frozen=True)
class Figure:
    collective: str | None
    metric: Metric
    size: int
    old: float | None
    new: float | None
    nodes: int | None = None  # of a hunt: in a good test, 2 or 1
    rails: int = 0  # into which such a test was split

    @property
    def change(self) -> float | None:
        return self.new / self.old - 1 if self.old and self.new else None


@dataclass(frozen=True)
class Pair:
    old: Side | None
    new: Side | None

    @property
    def name(self) -> str:
        return " / ".join(dict.fromkeys(side.task.name for side in (self.old, self.new) if side))

    @property
    def changes(self) -> tuple[Change, ...]:
        if not (self.old and self.new):
            return ()
        changes = between(
            self.old.facts, self.new.facts, self.old.has_started and self.new.has_started
        )
        was, now = (hostlist.compress(side.hosts) for side in (self.old, self.new))
        return (*changes, Change("nodes", was, now)) if was and now and was != now else changes

    @property
    def figures(self) -> list[Figure]:
        """At the ends of the sizes that both measured, or else of those that each did."""
        olds, news = (
            {curve.collective: curve for curve in (side.curves if side else ())}
            for side in (self.old, self.new)
        )
        found = []
        for collective in olds | news:
            old, new = olds.get(collective), news.get(collective)
            common = sorted({*old.sizes} & {*new.sizes}) if old and new else []
            ends = (end for curve in (old, new) if curve for end in followed(curve, common))
            for metric, size in dict.fromkeys(ends):
                was, is_now = (c.figure(metric, size) if c else None for c in (old, new))
                found.append(Figure(collective, metric, size, was, is_now))
        before, now = (side.levels if side else {} for side in (self.old, self.new))
        for key in {**before, **now}:
            probe, nodes = key
            found.append(
                Figure(
                    probe.collective,
                    "bandwidth",
                    probe.size_bytes,
                    before.get(key),
                    now.get(key),
                    nodes,
                    probe.rails,
                )
            )
        return found


def sides(
    run: Run,
    readings: Mapping[str, Reading],
    levels: Mapping[str, Mapping[tuple[Probe, int], float]],
) -> Iterator[Side]:
    """Both are by task."""
    for task in run.info.tasks:
        attempt, reading = run.standing(task), readings.get(task.name)
        hosts, facts = (attempt.hosts, attempt.facts) if attempt else ((), {})
        facts = {"nightring": run.info.versions.get("nightring", "unknown"), **facts}
        curves, has_started = (
            reading.curves if reading else (),
            bool(attempt and attempt.started_at),
        )
        yield Side(
            task,
            run.outcome(task).verdict,
            hosts,
            facts,
            curves,
            has_started,
            levels.get(task.name, {}),
        )


# Imported logs are named afresh each night, so names are only the first way to match tasks.
_LIKENESSES: tuple[Callable[[Task], object], ...] = (
    lambda task: task.name,
    lambda task: (task.benchmark, task.tool, task.collective, task.nodes, task.sizes),
    lambda task: (task.tool, task.collective, task.nodes) if task.source else object(),
)


def compare(old: list[Side], new: list[Side]) -> list[Pair]:
    """The new run's tasks in order, each with its like, and then those that have gone."""
    partners: dict[str, Side] = {}
    for likeness in _LIKENESSES:
        for side in new:
            alike = (other for other in old if likeness(other.task) == likeness(side.task))
            if side.task.name not in partners and (partner := next(alike, None)):
                partners[side.task.name] = partner
                old = [other for other in old if other is not partner]
    return [Pair(partners.get(s.task.name), s) for s in new] + [Pair(s, None) for s in old]
