"""What needs attention in a run, and what of it is new."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from nightring.analysis import fault_words
from nightring.analysis.advice import advice
from nightring.analysis.review import Result, Results, Review, reason
from nightring.model import READINGS, Fault, Finding, FleetState, Run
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
    "watch": ("is low, and on watch", "are low, and on watch"),
    "retried": ("passed only on a retry", "passed only on a retry"),
}


def findings(review: Review) -> tuple[Finding, ...]:
    """The faults come first, the worst of them first."""
    of_tasks = list(_of_tasks(review))
    of_faults = []
    for fault in review.fleet.faults:
        # Where a log of this run named the node, its task's finding says more.
        if own := next((f for f in of_tasks if _is_from_its_log(review, fault, f)), None):
            of_tasks.remove(own)
            of_faults.append(replace(own, of_fault=fault, device=fault.device))
        else:
            of_faults.append(_of_fault(review, fault))
    found = *of_faults, *_of_hunts(review), *of_tasks, *_dropped(review.run)
    return tuple(sorted(found, key=lambda finding: finding.kind == "inconclusive"))


def _is_from_its_log(review: Review, fault: Fault, finding: Finding) -> bool:
    row = fault.failed[0]
    if fault.last_run != review.name or row.test != "log" or row.task not in finding.tasks:
        return False
    result = next(result for result in review.results if result.task.name == row.task)
    return result.fault.node == fault.part.name


def _dropped(run: Run) -> Iterator[Finding]:
    if reasons := list(run.info.dropped.values()):
        text = f"{count(len(reasons), 'input')} had to be left out. {listing(reasons, 3, 300)}"
        advice = "Put that right and give them again, or leave them out of the command."
        yield Finding("inconclusive", text, advice, verdict="inconclusive")


def _of_fault(review: Review, fault: Fault) -> Finding:
    before = (review.previous and review.previous.run.fleet) or FleetState()
    was_out = any(old.key == fault.key and not old.in_service for old in before.faults)
    is_back = fault.in_service and was_out
    is_news = fault.news_run == review.name or is_back
    verdict, task = _verdict_on(review, fault), fault.failed[0].task
    text = fault_words.in_run(fault, review.name, review.info.started_at, review.fleet, is_back)
    is_hunted = any(result.task.name == task and result.report for result in review.hunts)
    return Finding(
        fault_words.finding_kind(fault),
        fault_words.acceptance(fault) if verdict == "accepted" else text,
        "" if verdict == "accepted" else fault_words.advice(fault),
        part=fault.part,
        fault=fault.kind,
        tasks=(task,) if fault.last_run == review.name and is_hunted else (),
        verdict=verdict,
        new=is_news and (review.previous is not None or review.info.has_survey),
        lasting=not is_news,
        device=fault.device,
        of_fault=fault,
    )


def _verdict_on(review: Review, fault: Fault) -> str:
    """It is a task's word for a failure only if the fault fails this run."""
    found_now = fault.last_run == review.name
    if fault.accepted is not None and (review.info.has_survey or not found_now):
        return "accepted"
    if found_now or fault.key in review.failing:
        return "failed" if fault.kind == "dead" or fault.failed[0].test in READINGS else "slow"
    return "open" if fault.in_service else "drained"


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
