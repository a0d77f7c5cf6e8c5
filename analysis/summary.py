"""What page 1 says, for the PDF, the Markdown, the terminal and the notices alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from nightring.analysis import fault_words, fleet, verdicts
from nightring.analysis.figures import insights
from nightring.analysis.findings import alike, describe, findings
from nightring.analysis.locate.batches import best
from nightring.analysis.review import Review
from nightring.analysis.trends import changes
from nightring.analysis.trends.regressions import MIN_NIGHTS
from nightring.analysis.trends.series import unjudged
from nightring.model import FINDINGS, Finding, RunVerdict
from nightring.units import count, format_date
from nightring.wording import clip, hosts, listing, plain, sentence

_NOTHING = "Nothing was measured"
_MOST_RECOVERED, _MOST_WARNINGS = 3, 2
_EXCUSES = (
    ("Accepted as the new normal", "accepted"),
    ("Regressed then, and not judged now", "unjudged"),
)


@dataclass(frozen=True)
class Summary:
    verdict: RunVerdict
    subject: str  # "nightly on hpc-1, 2026-03-14"
    headline: str  # "2 of 16 tasks need attention"
    culprits: tuple[str, ...] = ()  # nodes and switches
    culprit: str = ""  # they, in a sentence
    caveat: str = ""  # that the figures come from CPUs
    findings: tuple[Finding, ...] = ()
    news: tuple[str, ...] = ()  # against the previous run of this suite and site
    notes: tuple[str, ...] = ()
    excused: bool = False  # a regression is gone, but did not recover

    def lines(self) -> list[str]:
        """All but the subject, as plain lines."""
        lines = [f"{self.verdict.upper()}: {self.headline}.", self.culprit, self.caveat]
        for finding in self.findings:
            lines.append(f"- New: {finding.text}" if finding.new else f"- {finding.text}")
            if finding.advice and not finding.lasting:
                lines.append(f"  What to do: {finding.advice}")
        lines += [f"Since the previous run: {news}" for news in self.news]
        return [plain(line) for line in (*lines, *self.notes) if line]


def summarise(review: Review) -> Summary:
    info = review.info
    what = f"{clip(info.suite, 50)} on {clip(info.site, 50)}"
    if info.cluster is None:
        what = "Hunt in imported logs" if info.kind == "hunt" else "Imported logs"
        if info.site != "imported":
            what += f" from {clip(info.site, 50)}"
    return Summary(
        review.verdict,
        f"{what}, {format_date(info.started_at)}",
        _headline(review),
        tuple(review.culprits),
        _culprit(review),
        _caveat(review),
        findings(review),
        tuple(_news(review)),
        tuple(clip(note, 400) for note in _notes(review)),
        bool(review.excused),
    )


def _headline(review: Review) -> str:
    if review.info.has_survey:
        return _survey_headline(review)
    if not review.benchmarks:
        return _hunt_headline(review)
    text = _tasks_headline(review)
    if any(result.outcome.verdict in FINDINGS for result in review.benchmarks):
        return text
    if review.verdict == "running" or text == _NOTHING:
        return text
    if verdicts.faults_in_service(review.run):
        return f"{text}, but a node is at fault"
    if review.verdict == "failed":
        return f"{text}, but a hunt found a fault"
    return f"{text}, but not every input was read" if review.info.dropped else text


def _survey_headline(review: Review) -> str:
    parts = [fault_words.tally(review.fleet), fault_words.coverage(review.fleet)]
    if review.benchmarks:
        tasks = _tasks_headline(review, "other task")
        parts.append("No other task was measured" if tasks == _NOTHING else tasks)
    return ". ".join(parts)


def _tasks_headline(review: Review, noun: str = "task") -> str:
    results = review.benchmarks
    tally = Counter(result.outcome.verdict for result in results)
    states = Counter(result.state for result in results)
    total, passed = count(len(results), noun), tally["passed"]
    bad = sum(tally[verdict] for verdict in FINDINGS)
    if review.verdict == "running":
        ended = len(results) - tally["pending"] - tally["running"]
        return f"{ended:,} of {total} ended so far" + (f", {bad:,} of them badly" if bad else "")
    if bad:
        return f"{bad:,} of {total} {'needs' if bad == 1 else 'need'} attention"
    if not passed:
        return _NOTHING
    rest = {
        "on a retry": states["retried"],
        "on watch": states["watch"],
        "skipped": tally["skipped"],
        "not measured": tally["no-capacity"],
        "cancelled": tally["cancelled"],
    }
    text = f"All {total}" if passed == len(results) > 1 else f"{passed:,} of {total}"
    return f"{text} passed" + "".join(f", {n:,} {what}" for what, n in rest.items() if n)


def _hunt_headline(review: Review) -> str:
    reports = [result.report for result in review.hunts if result.report]
    if not reports:
        return "The hunt has not ended" if not review.run.finished else _NOTHING
    hunted = {node for report in reports for node in (*report.hosts, *report.untested)}
    nodes = count(len(hunted), "node")
    if review.culprits:
        return f"The hunt found {count(len(review.culprits), 'culprit')} among {nodes}"
    if any(report.is_under_line_rate for report in reports):
        return f"The {nodes} are all far under their line rate, and none is to blame"
    if islands := sum(len(report.islands) for report in reports):
        return f"The {nodes} fall into {islands} islands, and no node is to blame"
    if review.verdict == "passed":
        return f"No node or switch stands out among {nodes}"
    return f"The hunt on {nodes} names no culprit"


def _culprit(review: Review) -> str:
    devices = defaultdict[str, list[str]](list)
    for fault in review.fleet.open:
        devices[fault.part.name] += [fault.device] if fault.device else []

    def with_devices(name: str) -> str:
        return f"{name} ({listing(devices[name], 2)})" if devices[name] else name

    parts = []
    for kind, plural in ("node", "nodes"), ("switch", "switches"):
        if names := [with_devices(name) for name, its in review.culprits.items() if its == kind]:
            parts.append(f"{plural if names[1:] else kind} {listing(names, 5)}")
    return f"At fault: {'; '.join(parts)}." if parts else ""


def _caveat(review: Review) -> str:
    if not (review.on_cpus and (review.figures or review.hunts)):
        return ""
    where = " of one machine" if review.info.is_local else ""
    mixed = not review.run.on_cpus and any(f.curve.device != "cpu" for f in review.figures.values())
    return (
        f"{'Some of these' if mixed else 'These'} figures come from the CPUs{where}, "
        "and say nothing about GPUs or their interconnect."
    )


def _news(review: Review) -> Iterator[str]:
    for fault in review.fleet.recovered[:_MOST_RECOVERED]:
        yield f"Recovered: {fault_words.recovery(fault)}"
    if more := review.fleet.recovered[_MOST_RECOVERED:]:
        yield f"Recovered too: {hosts([fault.part.name for fault in more], 150)}."
    if not (previous := review.previous) or not review.benchmarks:
        return
    bad = {fault.part.name for fault in review.fleet.faults}
    before = {result.key: result for result in previous.benchmarks}
    pairs = [(before[now.key], now) for now in review.benchmarks if now.key in before]
    for lead, why in _EXCUSES:
        if names := [name for name, its in review.excused.items() if its == why]:
            yield f"{lead}: {listing(names)}."
    for lead, was_bad, becomes in [("Newly bad", False, FINDINGS), ("Recovered", True, {"passed"})]:
        if names := [
            now.task.name
            for old, now in pairs
            if (old.outcome.verdict in FINDINGS) == was_bad
            and now.outcome.verdict in becomes
            and now.task.name not in review.excused
            and not (was_bad and bad.intersection(old.hosts).difference(now.hosts))
        ]:
            yield f"{lead}: {listing(names)}."
    moved = dict.fromkeys(
        str(change)
        for old, now in pairs
        if old.standing and now.standing and old.standing.facts and now.standing.facts
        for change in changes.between(old.standing.facts, now.standing.facts)
        if change.name != "switches"
    )
    if moved:
        yield f"Changed: {listing(list(moved), 4, 110)}."


def _speed(review: Review) -> Iterator[str]:
    figures = review.figures
    dropped = (f for f in figures.values() if f.trends[0].status == "regressed")
    if late := [found for found in dropped if found.result.outcome.verdict == "passed"]:
        yield (
            f"{listing([found.name for found in late], 2)} passed, but "
            f"{'have' if late[1:] else 'has'} regressed by the history as it is now: "
            f"{late[0].trends[0].sentence}."
        )
    if lacking := [found.name for found in review.in_order if not found.judged]:
        which = " for the other tasks" if review.info.has_survey else ""
        which = which if len(lacking) == len(figures) else f" for {listing(lacking, 2)}"
        nights = max(len(figures[name].trends[-1].points) for name in lacking) - 1
        yield (
            f"Speed was not judged{which}: no floor applies, and the history has {nights} of the "
            f"{MIN_NIGHTS} earlier nights that it needs."
        )
    elif figures and all(
        f.trends[0].status == "normal" and f.result.state != "slow" and not unjudged(f.trends)
        for f in figures.values()
    ):
        nights = max(len(found.trends[0].points) for found in figures.values()) - 1
        yield f"Every speed measured is normal, judged against up to {nights:,} earlier nights."
    passed = (r.task for r in review.benchmarks if r.outcome.verdict == "passed")
    blank = [t.name for t in passed if t.name not in figures and t.min_busbw is None]
    if blank and review.info.kind != "python":
        yield f"Speed was not judged for {listing(blank, 2)}: no times could be read from the log."
    idle = (f.floor.sentence for f in figures.values() if f.floor and f.floor.busbw is None)
    yield from (f"The {text}." for text in islice(idle, 1))
    if dipped := [found.name for found in review.in_order if insights.dips(found.curve)]:
        yield f"Bandwidth dips at a single message size in {listing(dipped)}."


def _fleet_notes(review: Review) -> Iterator[str]:
    state, cluster = review.fleet, review.info.cluster
    accepted = [fault for fault in state.faults if fault.accepted is not None]
    yield from map(fault_words.acceptance, accepted[:3])
    if accepted[3:]:
        yield f"Accepted too: {hosts([fault.part.name for fault in accepted[3:]], 150)}."
    if not (review.info.has_survey and cluster):
        if older := fault_words.older(review.run, review.name, state):
            yield older
        return
    surveys = [r.report for r in review.hunts if r.task.is_survey and r.report and r.report.level]
    batches = [r for r in review.hunts if r.task.hunt and r.task.hunt.batch_of and r.report]
    if batches and (cap := cluster.caps.nodes):
        jobs = count(len(batches), "job")
        yield f"The survey ran {jobs}, as {cap.name} allows {cap.value} nodes."
        if top := best(surveys):
            yield f"The best of them ran {top.summary}"
            surveys = [top]
    else:
        yield from (f"The survey ran {report.summary}" for report in surveys[:3])
    if not all(report.line_rate for report in surveys):
        yield (
            "Speed was not judged for the fleet as a whole, as its line rate is not known: nodes "
            "were only compared with each other. Set nics_per_node and link_rate in the site file."
        )
    if state.suspects:
        yield f"Suspect, and first in the next survey: {hosts(state.suspects, 150)}."
    untested = set(state.untested)
    usable = [node for node in cluster.nodes if node.usable and node.name in untested]
    if asleep := [node.name for node in usable if node.asleep]:
        yield f"{count(len(asleep), 'node')} went untested (asleep): {hosts(asleep, 150)}."
    if left := [node.name for node in usable if not node.asleep]:
        why = "not free, or beyond max_node_hours" if review.info.max_node_hours else "not free"
        why = "not free, or beyond tonight's batches" if batches else why
        yield f"{count(len(left), 'node')} went untested ({why}): {hosts(left, 150)}."


def _snapshot_notes(review: Review) -> Iterator[str]:
    """A run with a survey tells of the whole fleet's warnings, and any other of its own."""
    read = [(r, r.standing.health) for r in review.results if r.standing and r.standing.health]
    nodes = {node for _, health in read for node in health.read}
    warnings = [w for w in review.fleet.warnings if review.info.has_survey or nodes & set(w.nodes)]
    yield from (f"Warning: {fault_words.warning(w)}" for w in warnings[:_MOST_WARNINGS])
    if more := warnings[_MOST_WARNINGS:]:
        yield f"The report and `nightring nodes` list {count(len(more), 'more warning')}."
    shown = [(result, health) for result, health in read if result.task.is_survey] or read[:1]
    if unseen := fault_words.unseen((health, result.hosts) for result, health in shown):
        yield unseen


def _notes(review: Review) -> Iterator[str]:
    info, history = review.info, review.history
    if doubted := [result for result in review.benchmarks if result.outcome.doubts]:
        names = listing([result.task.name for result in doubted], 3)
        where = "the first log" if doubted[1:] else "its log"
        yield f"The figures of {names} are in doubt. In {where}, {doubted[0].outcome.doubts[0]}."
    yield from _fleet_notes(review)
    yield from _snapshot_notes(review)
    yield from _speed(review)
    nodes, tested = info.cluster.nodes if info.cluster else (), set(review.fleet.tested)
    if down := [node for node in nodes if not node.usable and node.name not in tested]:
        names, why = hosts([node.name for node in down], 150), fault_words.why_unusable(down)
        yield f"{count(len(down), 'node')} went untested ({why}): {names}."
    if blamed := review.repeat_offenders:
        names = listing([f"{node} ({len(runs)} runs)" for node, runs in blamed.items()], 4)
        yield f"Blamed repeatedly in the last {fleet.OFFENDER_DAYS} days: {names}."
    for result in review.hunts:
        if result.report and result.state == "passed" and not result.task.is_survey:
            if result.task.waits_for or result.report.findings:
                continue
            yield f"The hunt ran {result.report.summary} No node or switch stands out."
            break
    skipped = [result for result in review.results if review.may_skip(result)]
    yield from map(describe, alike(review, skipped)[:3])
    if damaged := history.damaged:
        more = f" There are {len(damaged) - 1} more like it." if damaged[1:] else ""
        yield sentence(damaged[0]) + more
