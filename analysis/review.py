"""A run with all that is said of it: its results, and its figures against their history."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from nightring.analysis import verdicts
from nightring.analysis.diagnose.causes import CAUSES
from nightring.analysis.figures import ceiling, presets
from nightring.analysis.figures.curves import Curve, Metric, Reading
from nightring.analysis.fleet import OFFENDER_DAYS, Fleet
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.trends.nights import Night
from nightring.analysis.trends.series import History, Trend, unjudged, worst_first
from nightring.model import FINDINGS, Attempt, FleetState, Network, Outcome, Run, Task
from nightring.units import DAY
from nightring.wording import sentence

_STOPPED = ("hung", "timeout")


def reason(outcome: Outcome) -> str:
    cause = CAUSES.get(outcome.cause or "")
    return sentence(outcome.reason or (cause.summary if cause else ""))


@dataclass(frozen=True)
class Result:
    """A task as it stands."""

    task: Task
    outcome: Outcome
    attempts: list[Attempt]
    standing: Attempt | None
    report: HuntReport | None  # of a hunt

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.standing.hosts if self.standing else ()

    @property
    def other_failures(self) -> list[tuple[Attempt, Outcome]]:
        """The other attempts that went wrong."""
        ended = zip(self.attempts, verdicts.outcomes(self.attempts), strict=False)
        others = [(a, o) for a, o in ended if a is not self.standing and o.verdict != "passed"]
        # That a survey made way for another job is no failure.
        return [
            (a, o) for a, o in others if not (self.task.is_survey and o.verdict == "no-capacity")
        ]

    @property
    def fault(self) -> Outcome:
        """What went wrong, even if a later attempt passed."""
        if self.state != "retried":
            return self.outcome
        return max(
            (outcome for _, outcome in self.other_failures), key=lambda o: o.node is not None
        )

    @property
    def state(self) -> str:
        """The verdict, or else what sets a pass apart: "watch" or "retried"."""
        if self.outcome.verdict != "passed":
            return self.outcome.verdict
        return "watch" if self.outcome.watch else "retried" if self.other_failures else "passed"

    @property
    def urgency(self) -> int:
        """The lowest comes first."""
        if self.state in FINDINGS or (self.state == "retried" and self.fault.node):
            return 0 if self.state == "wrong" else 1
        return {"running": 3, "passed": 4, "pending": 5, "skipped": 5}.get(self.state, 2)

    @property
    def key(self) -> tuple[object, ...]:
        """The same from night to night, even where an imported log's name holds its job id."""
        return self.task.benchmark, self.task.nodes, self.task.sizes


@dataclass(frozen=True)
class Figures:
    """What a task measured, if that is to be trusted."""

    result: Result
    reading: Reading
    trends: list[Trend]  # the worst first
    share: ceiling.Share | None
    floor: presets.Floor | None

    @property
    def name(self) -> str:
        return self.result.task.name

    @property
    def curve(self) -> Curve:
        """Of a log with several collectives, the one that fared worst."""
        return self.trends[0].curve

    def trend(self, metric: Metric) -> Trend | None:
        alike = (t for t in self.trends if t.curve is self.curve)
        size = self.curve.sizes[-1 if metric == "bandwidth" else 0]
        return next((t for t in alike if (t.metric, t.size) == (metric, size)), None)

    def baseline(self, curve: Curve) -> Curve | None:
        known = (t.baseline_curve for t in self.trends if t.curve is curve)
        return next(filter(None, known), None)

    @property
    def judged(self) -> bool:
        by_preset = self.floor is not None and self.floor.busbw is not None
        by_floor = self.result.task.min_busbw or by_preset or self.result.outcome.floor
        is_low = self.result.state in ("slow", "regressed", "watch")
        return bool(by_floor) or is_low or not unjudged(self.trends)

    @property
    def is_normal(self) -> bool:
        """By its history."""
        is_steady = self.trends[0].status == "normal" and not unjudged(self.trends)
        return is_steady and self.result.state != "slow"


class Results:
    """A run's tasks as they stand. `name` is that of its folder, and `hunts` is by task."""

    def __init__(self, name: str, run: Run, hunts: Mapping[str, HuntReport]) -> None:
        self.name, self.run, self.info = name, run, run.info
        self.verdict = verdicts.of_run(run)
        self.results = [
            Result(t, run.outcome(t), run.tried(t), run.standing(t), hunts.get(t.name))
            for t in run.info.tasks
        ]
        self.benchmarks = [result for result in self.results if result.task.kind != "hunt"]
        self.hunts = [result for result in self.results if result.task.kind == "hunt"]

    @cached_property
    def culprits(self) -> dict[str, str]:
        """Each name that the run blames, and whether it is a "node" or a "switch"."""
        reports = [result.report for result in self.hunts if result.report]
        outcomes = [o for r in self.results for o in verdicts.outcomes(r.attempts) if o.cause]
        outcomes += [result.outcome for result in self.benchmarks]
        # The node on which a rank stopped is listed, but not one on which a rank only crashed.
        outcomes = [o for o in outcomes if verdicts.blames_its_node(o) or o.verdict in _STOPPED]
        if self.info.has_survey and (fleet := self.run.fleet):
            reports = [report.excusing(fleet.faults) for report in reports]
        failing = (fault.part for fault in verdicts.failing_faults(self.run))
        return (
            {part.name: str(part.kind) for part in failing if part.kind != "fabric"}
            | {node: "node" for report in reports for node in report.nodes}
            | {switch: "switch" for report in reports for switch in report.all_switches}
            | {outcome.node: "node" for outcome in outcomes if outcome.node}
        )


class Review(Results):
    """`previous` is the latest finished run of this suite on this site before this one."""

    def __init__(
        self,
        run: Run,
        hunts: Mapping[str, HuntReport],
        tonight: Night,
        history: History,
        previous: Results | None,
        network: Network,
        fleet: FleetState,
    ) -> None:
        super().__init__(tonight.run, run, hunts)
        self.tonight, self.history, self.previous = tonight, history, previous
        self.fleet = fleet
        self.now = self.info.ended_at or time.time()
        self.figures: dict[str, Figures] = {}  # by task, those that matter most first
        for result in sorted(self.benchmarks, key=lambda result: result.urgency):
            task = result.task
            if reading := tonight.readings.get(task.name):
                trends = worst_first(history.trends(tonight, reading, task.min_change))
                facts = reading.facts | (ceiling.AS_A_RING if self.info.is_acceptance else {})
                share = ceiling.share(trends[0].curve, facts, network)
                floor = presets.check(task.preset, reading.curves) if task.preset else None
                self.figures[task.name] = Figures(result, reading, trends, share, floor)

    @property
    def in_order(self) -> list[Figures]:
        """The figures, in the suite's order."""
        names = (task.name for task in self.info.tasks)
        return [self.figures[name] for name in names if name in self.figures]

    @cached_property
    def excused(self) -> dict[str, Literal["accepted", "unjudged"]]:
        """The tasks that had regressed in the previous run, and have left that unrecovered."""
        found: dict[str, Literal["accepted", "unjudged"]] = {}
        if not (previous := self.previous):
            return found
        for old in (result for result in previous.benchmarks if result.state == "regressed"):
            heirs = (r for r in self.benchmarks if r.key == old.key or r.task.name == old.task.name)
            now = next(heirs, None)
            if now and now.outcome.verdict != "passed":
                continue
            name = (now or old).task.name
            trends = self.figures[name].trends if name in self.figures else []
            if any(a.run == previous.name for t in trends for a in t.accepted):
                found[name] = "accepted"
            elif not trends or unjudged(trends):
                found[name] = "unjudged"
        return found

    @cached_property
    def memory(self) -> Fleet:
        """The fleet over all the nights, up to and with this one."""
        return self.history.fleet(self.tonight)

    @cached_property
    def repeat_offenders(self) -> dict[str, list[tuple[float, str]]]:
        return self.memory.repeat_offenders(self.info.started_at - OFFENDER_DAYS * DAY)

    @cached_property
    def failing(self) -> set[str]:
        """The keys of the open faults that the run answers for."""
        return {fault.key for fault in verdicts.failing_faults(self.run)}

    def may_skip(self, result: Result) -> bool:
        """Whether the task was skipped, and the run can pass without it."""
        is_allowed = result.state == "skipped" and verdicts.may_skip(self.info, result.task)
        return is_allowed and any(other.state != "skipped" for other in self.results)

    @property
    def node_hours(self) -> float:
        return self.run.node_hours(self.now)

    @property
    def on_cpus(self) -> bool:
        return self.run.on_cpus or any(f.curve.device == "cpu" for f in self.figures.values())
