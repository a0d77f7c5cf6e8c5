"""How each part of the cluster did in each test of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from statistics import median
from typing import Final

from nightring.analysis import verdicts
from nightring.analysis.diagnose.causes import CAUSES
from nightring.analysis.locate import wording
from nightring.analysis.locate.blame import MOSTLY
from nightring.analysis.locate.evidence import RAISED
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.locate.trials import by_node, group_of, median_busbw
from nightring.analysis.trends.nights import Alike, pack
from nightring.model import (
    MEASURED,
    Attempt,
    Blame,
    Finding,
    Health,
    Outcome,
    Part,
    PartResult,
    Run,
    RunInfo,
    Task,
    Test,
    Trial,
)
from nightring.wording import clip, sentence


def part_results(run: Run, hunts: Mapping[str, HuntReport]) -> Iterator[PartResult]:
    """A node that only held a job has no row. `hunts` is by task."""
    for task in (*run.info.benchmarks, *run.info.hunts):
        tried = run.tried(task)
        for attempt, outcome in zip(tried, verdicts.outcomes(tried), strict=False):
            if task.kind == "benchmark" or outcome.cause:
                yield from _of_attempt(task, attempt, outcome)
            if attempt.health and not (task.name in hunts and attempt is run.standing(task)):
                yield from _of_health(task, attempt.health)
        if report := hunts.get(task.name):
            yield from _Hunted(run, task, report).results()


def alike(results: Iterable[PartResult]) -> tuple[Alike, ...]:
    """The results that are no faults, in groups."""
    groups = defaultdict[Alike, list[PartResult]](list)
    for r in (result for result in results if not result.is_fault):
        key = Alike(r.test, r.result, r.task, r.probe, r.load, r.tolerance, None, "", r.device)
        groups[key].append(r)
    return tuple(
        replace(
            key,
            busbw=_middle(row.busbw for row in rows),
            names=pack(dict.fromkeys(row.part.name for row in rows)),
        )
        for key, rows in groups.items()
    )


def fabric(info: RunInfo, task: Task, node: str) -> Part:
    """That which joins `node` to the others of its kind, for a task that uses so many GPUs."""
    nodes = info.cluster.nodes if info.cluster else ()
    kind = next((other.gpu_type for other in nodes if other.name == node), "")
    partition = info.cluster and info.cluster.partition
    return Part("fabric", f"{partition or info.site}/{task.gpus_per_node}x{kind or 'gpu'}")


def _middle(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return median(known) if known else None


def _of_health(task: Task, health: Health) -> Iterator[PartResult]:
    hung = {node for w in health.warnings if w.kind == "not-visible" for node in w.nodes}
    for node in health.read:
        result = "unclear" if node in hung else "passed"
        yield PartResult(Part("node", node), "snapshot", result, None, task.name)
    yield from health.results


def _of_attempt(task: Task, attempt: Attempt, outcome: Outcome) -> Iterator[PartResult]:
    if outcome.node:
        blame = None
        if (cause := CAUSES.get(outcome.cause or "")) and verdicts.blames_its_node(outcome):
            why = clip(sentence(outcome.reason or cause.summary), 300)
            where = f"{outcome.node}'s {outcome.device}" if outcome.device else outcome.node
            text = f"{where} was at fault in {clip(task.name, 80)}: {why}"
            blame = Blame(text, outcome.advice or cause.advice)
        fault = outcome.cause or outcome.verdict
        part, defects = Part("node", outcome.node), attempt.health.faults if attempt.health else []
        device = outcome.device or next((row.device for row in defects if row.part == part), None)
        yield PartResult(part, "log", fault, None, task.name, blame=blame, device=device)
    if outcome.verdict in MEASURED:
        # All ranks see the same time, so a low figure does not say which node is slow.
        result = "passed" if outcome.verdict == "passed" and not outcome.watch else "unclear"
        busbw = outcome.bandwidth.busbw if outcome.bandwidth else None
        test: Final = "collective" if task.nodes > 1 else "one-node"
        for node in attempt.hosts:
            yield PartResult(Part("node", node), test, result, busbw, task.name)


class _Hunted:
    def __init__(self, run: Run, task: Task, report: HuntReport) -> None:
        self.run, self.task, self.report = run, task, report
        of_racks = list(wording.of_racks(report))
        self.in_racks = {found.part: found for found in of_racks}
        self.findings = defaultdict[Part | str, list[Finding]](list)  # one for each device
        for found in wording.of_tests(report):
            if found.fault and found not in of_racks:
                self.findings[found.part or found.fault].append(found)
        # Where all are slow, or there was nothing to compare with, no pass is a pass.
        self.clears = not (report.doubt or report.is_under_line_rate)

    def results(self) -> Iterator[PartResult]:
        yield from (*self._pairs(), *self._alone(), *self._uplinks(), *self._fabric())
        yield from (*self._rails(), *self._racks())
        if self.report.health:
            yield from _of_health(self.task, self.report.health)

    def _blamed(self, row: PartResult, loss: float | None) -> Iterator[PartResult]:
        for found in self.findings[row.part]:
            yield replace(row, blame=self._blame(found, loss), device=found.device)

    def _row(self, part: Part, test: Test, result: str, busbw: float | None) -> PartResult:
        probe, tolerance = self.report.probe, round(self.report.tolerance, 3)
        return PartResult(part, test, result, busbw, self.task.name, probe, tolerance=tolerance)

    def _blame(self, finding: Finding, loss: float | None = None) -> Blame:
        blame = Blame(clip(finding.text, 500), finding.advice, loss)
        led_by = next((t for t in self.run.info.benchmarks if t.name == self.task.follows), None)
        if led_by is None:
            return blame
        figure = self.run.outcome(led_by).bandwidth
        return replace(blame, led_by=led_by.name, led_by_busbw=figure.busbw if figure else None)

    def _pairs(self) -> Iterator[PartResult]:
        report = self.report
        culprits = {culprit.node: culprit for culprit in report.culprits}
        raised = (node for node, held in report.suspicion.items() if held.total >= RAISED)
        suspects = {*report.suspects, *report.remote, *raised} - set(report.nodes)
        for node, tests in by_node(report.pairs).items():
            part = Part("node", node)
            if culprit := culprits.get(node):
                worst = [test for test in tests if test.low] or tests
                row = self._row(part, "pairs", culprit.kind, _middle(t.busbw for t in worst))
                yield from self._blamed(row, culprit.loss)
            elif figure := _middle(test.busbw for test in tests):
                passed = self.clears and not all(test.low for test in tests)
                result = "suspect" if node in suspects else "passed" if passed else "unclear"
                yield self._row(part, "pairs", result, figure)

    def _alone(self) -> Iterator[PartResult]:
        report = self.report
        # The first release kept such a fault only as the place of a culprit.
        inside = {c.node: c for c in (*report.culprits, *report.bad_alone) if c.where == "node"}
        for node, tests in by_node(report.singles).items():
            part, figure = Part("node", node), _middle(test.busbw for test in tests)
            if culprit := inside.get(node):
                nvlink = "nvlink" if figure and not self.run.on_cpus else None
                row = self._row(part, "alone", "slow" if figure else "dead", figure)
                for blamed in self._blamed(row, culprit.loss):
                    yield replace(blamed, device=blamed.device or nvlink)
            elif figure is not None:
                yield self._row(part, "alone", "unclear" if tests[-1].low else "passed", figure)

    def _uplinks(self) -> Iterator[PartResult]:
        report, blamed = self.report, {culprit.node for culprit in self.report.all_culprits}
        leaf = group_of(report.topology)
        crossing = defaultdict[str, list[Trial]](list)
        for test in (test for test in report.pairs if blamed.isdisjoint(test.nodes)):
            a, b = (leaf[node] for node in test.nodes)
            for own, other in ((a, b), (b, a)) if a != b else ():
                if other not in report.switches or own in report.switches:
                    crossing[own].append(test)
        for switch in dict.fromkeys([*report.switches, *crossing]):
            part, tests = Part("switch", switch), crossing[switch]
            lows = Counter(test.round for test in tests if test.low)
            passes = Counter(test.round for test in tests if not test.low)
            if switch in report.switches:
                figure = _middle(test.busbw or 0.0 for test in tests if test.low)
                loss = 1 - figure / report.level if figure is not None and report.level else None
                # The lightest load under which it was plainly slow.
                load = min((n for number, n in lows.items() if n > passes[number]), default=1)
                row = self._row(part, "uplink", "uplink", figure)
                yield from self._blamed(replace(row, load=load), loss)
            elif self.clears and not report.islands and passes.total() >= MOSTLY * len(tests):
                row = self._row(part, "uplink", "passed", _middle(test.busbw for test in tests))
                yield replace(row, load=max(passes.values()))

    def _fabric(self) -> Iterator[PartResult]:
        report = self.report
        if report.level is None:
            return
        part = fabric(self.run.info, self.task, report.hosts[0])
        if found := self.findings["islands"]:
            finding = found[0]
            gap = median_busbw(finding.tests)
            blame = replace(self._blame(finding, 1 - gap / report.level), islands=report.islands)
            yield replace(self._row(part, "islands", "islands", gap), blame=blame)
        elif self.clears and not report.remote:
            yield self._row(part, "islands", "passed", report.level)
        if found := self.findings["under-line-rate"]:
            blame = self._blame(found[0], 1 - (report.line_share or 0))
            yield replace(self._row(part, "line-rate", found[0].fault, report.level), blame=blame)
        elif report.line_rate:
            yield self._row(part, "line-rate", "passed", report.level)

    def _rails(self) -> Iterator[PartResult]:
        """A rail that passes is mended only if another device explains why its part is slow."""
        for result in self.report.rails:
            is_explained = any(found.device for found in self.findings[result.part])
            if result.result == "passed" and result.rail.device and is_explained:
                row = self._row(result.part, "rail", "passed", None)
                yield replace(row, device=result.rail.device)

    def _racks(self) -> Iterator[PartResult]:
        if not (racks := self.report.racks) or not racks.level:
            return
        own = by_node(racks.tests)
        tests_of = {Part("node", node): tests for node, tests in own.items()}
        for name, nodes in racks.domains.items():
            tests_of[Part("switch", name)] = [test for node in nodes for test in own[node]]
        for part, tests in tests_of.items():
            if found := self.in_racks.get(part):
                figure = _middle(test.busbw for test in tests)
                blame = self._blame(found, 1 - (figure or 0) / racks.level)
                row = self._row(part, "rack", found.fault, figure)
                yield replace(row, blame=blame, device=found.device or "nvlink")
            elif figure := _middle(test.busbw for test in tests if not test.low):
                yield self._row(part, "rack", "passed", figure)
