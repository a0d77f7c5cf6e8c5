"""What needs attention in a run, and what of it is new."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from nightring.analysis import fault_words, verdicts
from nightring.analysis.advice import advice
from nightring.analysis.review import Result, Results, Review, reason
from nightring.model import READINGS, Finding, Run
from nightring.units import count
from nightring.wording import clip, listing

_WHAT = {
    "slow": ("is slow", "are slow"),
    "regressed": ("has regressed", "have regressed"),
    "wrong": ("is wrong", "are wrong"),
    "timeout": ("ran out of time", "ran out of time"),
    "no-capacity": ("was not measured", "were not measured"),
    "cancelled": ("was cancelled", "were cancelled"),
    "skipped": ("was skipped", "were skipped"),
    "inconclusive": ("was inconclusive", "were inconclusive"),
    "watch": ("is on watch after one low night", "are on watch after one low night"),
    "retried": ("passed only on a retry", "passed only on a retry"),
}


def findings(review: Review) -> tuple[Finding, ...]:
    found = *_of_faults(review), *_of_hunts(review), *_of_tasks(review), *_dropped(review.run)
    return tuple(sorted(found, key=lambda finding: finding.kind == "inconclusive"))


def _dropped(run: Run) -> Iterator[Finding]:
    if reasons := list(run.info.dropped.values()):
        text = f"{count(len(reasons), 'input')} had to be left out. {listing(reasons, 3, 300)}"
        advice = "Put that right and give them again, or leave them out of the command."
        yield Finding("inconclusive", text, advice, verdict="inconclusive")


def _of_faults(review: Review) -> Iterator[Finding]:
    """The open faults that the run answers for, and those that its hunts found."""
    answers_for = {fault.key for fault in verdicts.failing_faults(review.run)}
    before = review.previous.run.fleet if review.previous else None
    was_out = {fault.key for fault in before.faults if not fault.in_service} if before else set()
    has_past = review.previous is not None or review.info.has_survey
    reported = {result.task.name for result in review.hunts if result.report}
    for fault in review.fleet.faults:
        row, found_now = fault.failed[0], fault.last_run == review.name
        if found_now and row.test == "log":
            continue  # its task's finding says more
        if review.info.has_survey:
            if fault.accepted is not None:
                continue
        elif not (found_now or fault.key in answers_for):
            continue
        is_back = fault.in_service and fault.key in was_out
        is_news = fault.news_run == review.name or is_back
        fails = fault.in_service or found_now
        verdict = "failed" if fault.kind == "dead" or row.test in READINGS else "slow"
        yield Finding(
            fault_words.finding_kind(fault),
            fault_words.in_run(fault, review.name, review.info.started_at, review.fleet, is_back),
            fault_words.advice(fault, found_now),
            part=fault.part,
            fault=fault.kind,
            tasks=(row.task,) if found_now and row.task in reported else (),
            verdict=verdict if fails else "drained",
            new=is_news and has_past,
            lasting=not is_news,
            device=fault.device,
        )


def _hunted(run: Results) -> Iterator[tuple[Result, Finding]]:
    """What hunts found that is no lasting fault of a part."""
    standing = run.run.fleet.faults if run.run.fleet else ()
    for result in (result for result in run.hunts if result.report):
        assert result.report
        report = result.report.excusing(standing) if run.info.has_survey else result.report
        # A node that ended the hunt's job has a finding of its own, which gives the cause.
        told = f"{result.outcome.node} was not tested:" if result.outcome.cause else ()
        for found in report.findings:
            if not (found.fault or found.text.startswith(told)):
                yield result, found


def _of_hunts(review: Review) -> Iterator[Finding]:
    """Several hunts of a night often find the same, which is shown once."""
    known = {found.text for _, found in _hunted(review.previous)} if review.previous else None
    first: dict[str, tuple[Result, Finding]] = {}
    for result, found in _hunted(review):
        first.setdefault(found.text, (result, found))
    for result, found in first.values():
        yield replace(
            found,
            text=clip(found.text, 500),
            tasks=(result.task.name,),
            verdict="inconclusive" if found.kind == "inconclusive" else result.outcome.verdict,
            new=known is not None and found.text not in known,
        )


def _of_tasks(review: Review) -> Iterator[Finding]:
    quiet = {"passed", "pending", "running"}
    unexplained = [
        r
        for r in review.results
        if (r.outcome.cause or not (r.report and r.report.findings)) and not review.may_skip(r)
    ]
    previous = review.previous
    known = {(r.key, r.state, r.fault.cause) for r in previous.results} if previous else None
    for group in alike(review, [result for result in unexplained if result.state not in quiet]):
        keys = {(result.key, result.state, result.fault.cause) for result in group}
        yield Finding(
            "tasks",
            describe(group),
            advice(review, group[0], others=len(group) > 1),
            tasks=tuple(result.task.name for result in group),
            verdict=group[0].state,
            new=known is not None and not keys <= known,
        )


def _likeness(review: Review, result: Result) -> tuple[object, ...]:
    """Tasks that are alike in this make one finding."""
    outcome, figures = result.fault, review.figures.get(result.task.name)
    if result.state == "regressed" and figures and (onset := figures.trends[0].onset):
        return result.state, onset.run, figures.trends[0].changes
    if result.state in ("slow", "watch"):
        return (result.state,)
    known = outcome.cause not in (None, "unknown") and not outcome.advice
    return result.state, outcome.node, outcome.cause if known else outcome.reason


def alike(review: Review, results: list[Result]) -> list[list[Result]]:
    """Those with one explanation together, the most urgent first, each led by its worst."""

    def rank(result: Result) -> tuple[int, float]:
        figures = review.figures.get(result.task.name)
        return result.urgency, -abs(figures.trends[0].change or 0) if figures else 0

    groups = defaultdict[tuple[object, ...], list[Result]](list)
    for result in sorted(results, key=rank):
        groups[_likeness(review, result)].append(result)
    return sorted(groups.values(), key=lambda g: (g[0].urgency, not g[0].fault.node, -len(g)))


def describe(group: list[Result]) -> str:
    first, outcome = group[0], group[0].fault
    one, several = _WHAT.get(first.state, (first.state,) * 2)
    why = clip(reason(outcome), 500)
    if re.match(r"(A|[A-Z][a-z]+) ", why) and not why.startswith("Slurm"):
        why = why[0].lower() + why[1:]
    if quoted := outcome.cause == "unknown" and bool(outcome.evidence):
        why = f"{why.removesuffix('.')}; it says “{clip(outcome.evidence[0], 140)}”."
    place = ""
    if outcome.node and outcome.node not in why:
        place = ", after a fault" if first.state == "retried" else ""
        place += f" on {clip(outcome.node, 80)}"
    names = [result.task.name for result in group]
    text = f"{listing(names, width=80)} {several if names[1:] else one}"
    if len({result.fault.reason for result in group}) > 1 or (names[1:] and quoted):
        why = f"in {'the first' if len(names) <= 3 else clip(names[0], 80)}, {why}"
        text = text if len(names) <= 3 else f"{len(names):,} tasks {several}"
    elif len(names) > 3:
        text = f"{len(names):,} tasks {several} ({listing(names, 2)})"
    return f"{text}{place}: {why}" if why else f"{text}{place}."
