"""An acceptance as its document states it: each criterion, and all that was left out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nightring.analysis import fault_words, verdicts
from nightring.analysis.health.unseen import GPUS, PORTS
from nightring.analysis.locate.alone import TOLERANCE
from nightring.analysis.locate.devices import is_of_gpu
from nightring.analysis.locate.report import HuntReport
from nightring.analysis.review import Result, Review, reason
from nightring.model import FINDINGS, MEASURED, Health
from nightring.units import count, format_figure
from nightring.wording import clip, hosts, listing

Met = Literal["met", "not met", "not shown", "not tested"]  # only the last allows a pass too


@dataclass(frozen=True)
class Criterion:
    name: str
    required: str
    measured: str
    result: Met

    @property
    def sentence(self) -> str:
        return f"{self.name}: {self.result}. Required: {self.required}. Measured: {self.measured}."


def criteria(review: Review) -> tuple[Criterion, ...]:
    surveys = [r.report for r in review.hunts if r.task.is_survey and r.report]
    return (
        _coverage(review),
        _faults(review),
        *_snapshots(review),
        _pairs(surveys),
        _each_node(review),
        *_speeds(review),
        _tasks(review),
    )


def _coverage(review: Review) -> Criterion:
    tested, untested = len(review.fleet.tested), len(review.fleet.untested)
    required = f"all {count(tested + untested, 'node')}" if tested + untested else "all nodes"
    result: Met = "met" if tested and not untested else "not shown"
    return Criterion("Nodes tested across the network", required, f"{tested:,}", result)


def _faults(review: Review) -> Criterion:
    measured = fault_words.tally(review.fleet).lower()
    return Criterion("Open faults", "none", measured, "not met" if review.fleet.open else "met")


def _snapshots(review: Review) -> Iterator[Criterion]:
    healths = [a.health for result in review.results for a in result.attempts if a.health]
    accepted = {fault.key for fault in review.fleet.faults if fault.accepted is not None}
    rows = [row for health in healths for row in health.faults if row.fault_key not in accepted]
    defects = {row.fault_key for row in rows}
    of_gpus = {row.fault_key for row in rows if is_of_gpu(row)}
    yield _devices("Ports and links", defects - of_gpus, healths, PORTS)
    if not review.run.on_cpus:
        yield _devices("GPUs", of_gpus, healths, GPUS)


def _devices(name: str, defects: set[str], healths: list[Health], what: str) -> Criterion:
    """Met only if every node that gave a snapshot showed those devices."""
    required = "no defect on any node"
    read = {node for health in healths for node in health.read}
    shown = {node for h in healths for node in set(h.read).difference(h.unseen.get(what, ()))}
    if not (shown or defects):
        return Criterion(name, required, "not visible", "not tested")
    measured = f"{count(len(defects), 'defect')} on {count(len(shown), 'node')}"
    if hidden := read - shown:
        measured += f"; not visible on {len(hidden):,}"
    result: Met = "not met" if defects else "not tested" if hidden else "met"
    return Criterion(name, required, measured, result)


def _pairs(surveys: list[HuntReport]) -> Criterion:
    name = "Each node in pairs"
    if not (reports := [report for report in surveys if report.pairs]):
        return Criterion(name, "as fast as its peers", "no survey ran", "not tested")
    nodes = {node for report in reports for node in report.hosts}
    bad = {culprit.node for report in reports for culprit in report.culprits}
    doubted = {n for r in reports for n in (r.hosts if r.doubt else r.suspects)} - bad
    required = f"within {max(report.tolerance for report in reports):.0%} of a good pair"
    measured = f"{len(nodes - bad - doubted):,} of {count(len(nodes), 'node')}"
    return Criterion(name, required, measured, _met(bool(bad), bool(doubted)))


def passes_alone(review: Review) -> dict[str, dict[str, bool | None]]:
    """By node, then by one-node task: whether it passed. None if that is not known."""
    found = defaultdict[str, dict[str, bool | None]](dict)
    for result in (result for result in review.hunts if result.task.is_on_each_node):
        report, task = result.report or HuntReport({}), result.task.follows or ""
        bad, doubted = set(report.nodes), {*report.suspects}
        tested = set() if report.doubt else {test.nodes[0] for test in report.singles}
        for node in result.task.hosts:
            passed = True if node in tested and node not in doubted else None
            if found[node].get(task) is not False:  # a node may be in two jobs
                found[node][task] = False if node in bad else passed or found[node].get(task)
    return found


def _each_node(review: Review) -> Criterion:
    name, required = "Each node alone", f"within {TOLERANCE:.0%} of its peers"
    if not (nodes := passes_alone(review)):
        return Criterion(name, required, "no one-node test ran on every node", "not tested")
    tests = count(max(map(len, nodes.values())), "one-node test")
    passed = sum(all(own.values()) for own in nodes.values())
    has_failed = any(False in own.values() for own in nodes.values())
    measured = f"{passed:,} of {count(len(nodes), 'node')}"
    return Criterion(
        name, f"{required}, in {tests}", measured, _met(has_failed, passed < len(nodes))
    )


def figure_and_floor(result: Result) -> tuple[float, float] | None:
    """What a task or a survey gave across the network, and what it was held to."""
    bandwidth, floor = result.outcome.bandwidth, result.outcome.floor
    figure = result.report.level if result.report else bandwidth and bandwidth.busbw
    return (figure, floor) if figure and floor else None


def _speeds(review: Review) -> Iterator[Criterion]:
    """For each node count, the test with the least margin."""
    if not (widths := verdicts.widths_judged(review.run)):
        yield Criterion("Speed across the network", "a floor", "nothing", "not shown")
    for nodes in sorted({verdicts.width(task) for task in review.info.tasks} - {0, 1}):
        name = f"Speed on {nodes:,} nodes"
        if nodes not in widths:
            yield Criterion(name, "a floor", "nothing was measured", "not tested")
            continue
        held = [
            (pair, result.task.name)
            for result in review.results
            if verdicts.width(result.task) == nodes and (pair := figure_and_floor(result))
        ]
        if not held:
            yield Criterion(name, "not known", "not judged", "not shown")
            continue
        (figure, floor), task = min(held, key=lambda entry: entry[0][0] / entry[0][1])
        required = f"{format_figure(floor)} GB/s in {clip(task, 60)}"
        if len(held) > 1:
            required += f", the closest of {len(held):,} tests"
        yield Criterion(name, required, f"{format_figure(figure)} GB/s", _met(figure < floor))


def _tasks(review: Review) -> Criterion:
    wanted = [result.outcome.verdict for result in review.benchmarks if not review.may_skip(result)]
    passed, has_failed = wanted.count("passed"), not FINDINGS.isdisjoint(wanted)
    result = _met(has_failed, passed < len(wanted)) if wanted else "not tested"
    return Criterion("Tasks that pass", f"all {len(wanted):,}", f"{passed:,}", result)


def _met(has_failed: bool, is_in_doubt: bool = False) -> Met:
    return "not met" if has_failed else "not shown" if is_in_doubt else "met"


def not_chosen(review: Review) -> list[str]:
    """The suite's benchmarks that --only or --tag left out."""
    entries = review.info.suite_settings.get("benchmark")
    planned = {task.benchmark for task in review.info.tasks}
    names = (entry["name"] for entry in entries) if isinstance(entries, list) else ()
    return [name for name in names if name not in planned]


def left_out(review: Review) -> Iterator[str]:
    """All that a reader might take for tested, and that was not."""
    if names := not_chosen(review):
        yield f"Not chosen for this run: {listing(names, 20)}."
    unmeasured = defaultdict[str, list[str]](list)
    for result in review.results:
        if result.outcome.verdict not in MEASURED | FINDINGS and not result.report:
            unmeasured[reason(result.outcome) or result.state].append(result.task.name)
    for why, tasks in unmeasured.items():
        yield f"Not run: {listing(tasks, 4)}. Why: {clip(why, 300)}"
    if review.fleet.untested:
        yield f"Not tested across the network: {hosts(review.fleet.untested, 300)}."
    if excluded := review.info.site_settings.get("exclude"):
        assert isinstance(excluded, list)
        yield f"Left out by the site file: {hosts(excluded, 300)}."
    unheld = [r.task for r in review.benchmarks if r.outcome.bandwidth and not r.outcome.floor]
    if wide := [task.name for task in unheld if task.nodes > 1]:
        yield f"Held to no floor: {listing(wide, 6)}."
    if any(task.nodes == 1 for task in unheld):
        yield "The one-node tests have no floor. If all nodes are equally slow, they all pass."
    read = (r.standing for r in review.results if r.standing)
    if unseen := fault_words.unseen((a.health, a.hosts) for a in read if a.health):
        yield unseen
    yield "Never visible to nightring: switches, cables' own readings, and GPUs under a long load."
