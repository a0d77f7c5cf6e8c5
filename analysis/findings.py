"""What needs attention in a run, what of it is new, and whether the run is a recovery."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nightring.analysis import verdicts
from nightring.analysis.advice import advice
from nightring.analysis.review import Result, Results, Review, reason
from nightring.model import Finding, Run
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
_SEVERITY = {"dead": 2, "slow": 1}  # of a node's faults; any other is less


def findings(review: Review) -> tuple[Finding, ...]:
    found = *_of_hunts(review), *_of_tasks(review), *_dropped(review.run)
    return tuple(sorted(found, key=lambda finding: finding.kind == "inconclusive"))


def _dropped(run: Run) -> Iterator[Finding]:
    if reasons := list(run.info.dropped.values()):
        text = f"{count(len(reasons), 'input')} had to be left out. {listing(reasons, 3, 300)}"
        advice = "Put that right and give them again, or leave them out of the command."
        yield Finding("inconclusive", text, advice, verdict="inconclusive")


def _hunted(run: Results) -> Iterator[tuple[Result, Finding]]:
    for result in run.hunts:
        # A node that ended the hunt's job has a finding of its own, which gives the cause.
        told = f"{result.outcome.node} was not tested:" if result.outcome.cause else ()
        for found in result.report.findings if result.report else ():
            if not found.text.startswith(told):
                yield result, found


def _of_hunts(review: Review) -> Iterator[Finding]:
    """Several hunts of a night often find the same. Each part is shown once, at its worst."""
    worst: dict[object, tuple[Result, Finding]] = {}
    for result, found in _hunted(review):
        _, shown = worst.setdefault(found.part or found.text, (result, found))
        if _SEVERITY.get(found.fault, 0) > _SEVERITY.get(shown.fault, 0):
            worst[found.part] = result, found
    previous = review.previous
    known = {(f.part or f.text, f.fault) for _, f in _hunted(previous)} if previous else None
    for subject, (result, found) in worst.items():
        yield replace(
            found,
            text=clip(found.text, 500),
            tasks=(result.task.name,),
            verdict="inconclusive" if found.kind == "inconclusive" else result.outcome.verdict,
            new=known is not None and (subject, found.fault) not in known,
        )


def _of_tasks(review: Review) -> Iterator[Finding]:
    quiet = {"passed", "pending", "running"}
    if review.may_skip:
        quiet.add("skipped")
    unexplained = [
        r for r in review.results if r.outcome.cause or not (r.report and r.report.findings)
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
    known = outcome.cause not in (None, "unknown")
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


def not_passed(run: Run) -> list[str]:
    """The tasks, less the hunts that they started."""
    tasks = (task for task in run.info.tasks if not task.follows)
    return [task.name for task in tasks if run.outcome(task).verdict != "passed"]


def _passed(run: Run) -> set[str]:
    return {name for name, result in run.results.items() if result.verdict == "passed"}


def was_called_off(run: Run) -> bool:
    """Started and cancelled by hand, with no finding: whoever did that knows."""
    results = run.results.values()
    cancelled = any(r.verdict == "cancelled" and r.cause in (None, "cancelled") for r in results)
    return cancelled and verdicts.of_run(run) == "incomplete" and not run.info.scheduled


def has_recovered(now: Run, earlier: Iterable[Run]) -> bool:
    """Whether this is the first pass of all that was bad. `earlier` is newest first.

    Runs may hold only a part of their suite, so the previous run alone does not tell.
    """
    mine, since = _passed(now), set[str]()
    for run in earlier:
        if verdicts.of_run(run) == "passed":
            since |= _passed(run)
            if mine <= since:
                return False
        elif not was_called_off(run):
            bad = {name for name in not_passed(run) if run.results[name].verdict != "skipped"}
            bad = (bad or set(not_passed(run))) - since
            edited = run.info.suite_settings != now.info.suite_settings
            if edited and mine - run.results.keys() and not since:  # what was bad has a new name
                return bad & now.results.keys() <= mine
            return bool(bad) and bad <= mine
    return False
