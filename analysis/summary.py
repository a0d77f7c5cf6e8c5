"""What page 1 says, for the PDF, the Markdown, the terminal and the notices alike."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from nightring import node_commands
from nightring.analysis import acceptance, fault_words, notes, verdicts
from nightring.analysis.findings import findings
from nightring.analysis.review import Review
from nightring.model import FINDINGS, Finding, RunVerdict, Service
from nightring.units import count, format_date
from nightring.wording import clip, hosts, listing, plain

_NOTHING = "Nothing was measured"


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
    coverage: str = ""  # "14 of 16 nodes tested.", if the headline does not say it
    service: tuple[str, ...] = ()  # which nodes the run drained, or returned to service
    commands: tuple[tuple[str, str], ...] = ()  # what each is for, and the command
    criteria: tuple[acceptance.Criterion, ...] = ()

    @property
    def under_headline(self) -> list[str]:
        return list(filter(None, [self.coverage, self.culprit, *self.service]))

    def lines(self) -> list[str]:
        """All but the subject, as plain lines."""
        lines = [f"{self.verdict.upper()}: {self.headline}.", *self.under_headline, self.caveat]
        lines += [f"* {criterion.sentence}" for criterion in self.criteria]
        for advice, alike in groupby(self.findings, key=lambda f: "" if f.lasting else f.advice):
            texts = [f"- New: {f.text}" if f.new else f"- {f.text}" for f in alike]
            lead = f"What to do about these {len(texts)}" if texts[1:] else "What to do"
            lines += [*texts, advice and f"  {lead}: {advice}"]
        lines += [f"{purpose}: {command}" for purpose, command in self.commands]
        lines += [f"Since the previous run: {news}" for news in self.news]
        return [plain(line) for line in (*lines, *self.notes) if line]


def summarise(review: Review) -> Summary:
    info = review.info
    what = f"{clip(info.suite, 50)} on {clip(info.site, 50)}"
    if info.cluster is None:
        what = "Hunt in imported logs" if info.kind == "hunt" else "Imported logs"
        if info.site != "imported":
            what += f" from {clip(info.site, 50)}"
    criteria = acceptance.criteria(review) if info.is_acceptance else ()
    return Summary(
        review.verdict,
        f"{what}, {format_date(info.started_at)}",
        _headline(review, criteria),
        tuple(review.culprits),
        _culprit(review),
        _caveat(review),
        findings(review),
        tuple(notes.news(review)),
        tuple(clip(note, 400) for note in notes.notes(review)),
        bool(review.excused),
        _coverage(review),
        tuple(_service(review.run.service)),
        tuple(_commands(review)),
        criteria,
    )


def _coverage(review: Review) -> str:
    info = review.info
    if info.has_survey or info.is_acceptance or not (info.cluster and info.cluster.nodes):
        return ""
    return f"{fault_words.coverage(review.fleet)}."


def _service(service: Service) -> Iterator[str]:
    if service.drained:
        yield f"Drained {hosts(service.drained, 150)}."
    if service.why_not_drained:
        yield f"No node was drained, because {service.why_not_drained}."
    if service.resumed:
        yield f"Healthy again, and back in service: {hosts(service.resumed, 150)}."
    if waiting := set(service.healthy) - set(service.resumed):
        yield f"Healthy again, and still drained: {hosts(waiting, 150)}."
    if others := set(service.rechecked) - set(service.healthy):
        yield f"Not shown to be healthy, and still drained: {hosts(others, 150)}."


def _commands(review: Review) -> Iterator[tuple[str, str]]:
    info, service = review.info, review.run.service
    if not info.is_local and info.kind != "import":
        yield from fault_words.commands(review.fleet.faults, info.id)
    if waiting := set(service.healthy) - set(service.resumed):
        yield "To resume", shlex.join(node_commands.resume(waiting))


def _headline(review: Review, criteria: tuple[acceptance.Criterion, ...]) -> str:
    if criteria and review.verdict != "running":
        return _acceptance_headline(review, criteria)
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


def _acceptance_headline(review: Review, criteria: tuple[acceptance.Criterion, ...]) -> str:
    results = Counter(criterion.result for criterion in criteria)
    text = f"{results.pop('met', 0)} of {len(criteria)} criteria met"
    text += "".join(f", {number} {result}" for result, number in results.items())
    if names := acceptance.not_chosen(review):
        text += f". {count(len(names), 'benchmark')} left out"
    return text if review.info.is_local else f"{text}. {fault_words.coverage(review.fleet)}"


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
