"""The pages that keep the books: warnings, coverage, time spent, and how to run it again."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from nightring.analysis.report.blocks import (
    Badge,
    Block,
    Cell,
    Code,
    Heading,
    Text,
    figure,
    section,
    table,
)
from nightring.analysis.report.sources import Sources
from nightring.analysis.review import Review
from nightring.analysis.view import faults, issues
from nightring.model import Fault
from nightring.secrets import strike
from nightring.units import DAY, count, format_date, format_duration
from nightring.wording import clip, hosts, listing

MOST_COMMANDS = 3
_AGES = {"In this run": 0, "Up to 7 days before": 7, "8 to 30 days before": 30}
_PHASES = "Queue", "Start-\nup", "Run", "Collec-\ntion", "Recov-\nery"  # as in Timings


def warnings(review: Review) -> Iterator[Block]:
    rows = [
        {
            "Nodes": hosts(found.names, 240),
            "Kind": issues.about(found.example).kind,
            "Since": format_date(found.example.at),
            "What the latest snapshot shows": faults.warning_text(found.example),
        }
        for found in review.fleet.warnings
    ]
    return section(Heading("Warnings"), table("wllW", rows), note="They fail nothing.")


def coverage(review: Review) -> Iterator[Block]:
    nodes = review.info.cluster.nodes if review.info.cluster else ()
    ages: dict[str, list[str]] = {label: [] for label in (*_AGES, "Earlier", "Never")}
    down = defaultdict[tuple[str, str], list[str]](list)
    for node in nodes:
        label = "Never"
        state = review.fleet.by_name.get(node.name)
        if state and not state.untested:
            label = next(iter(_AGES))
        elif at := (state and state.tested_at) or review.ledger.tested_at(node.name):
            days = max(0.001, (review.info.started_at - at) / DAY)
            label = next((label for label, most in _AGES.items() if days <= most), "Earlier")
        ages[label].append(node.name)
        if not node.usable and node.name not in review.run.service.resumed:
            down[node.shown_state, node.reason].append(node.name)
    covered = [
        {
            "Last tested": label,
            "Nodes": f"{len(names):,}",
            "Share": f"{len(names) / len(nodes):.0%}",
            "Which": hosts(names, 480),
        }
        for label, names in ages.items()
        if names
    ]
    untested = [
        {"Nodes": hosts(names, 480), "State": state, "Slurm's reason": why}
        for (state, why), names in down.items()
    ]
    return section(
        Heading("Coverage"),
        table("lrrw", covered),
        section(Heading("Down or drained", 2), table("wlw", untested)),
        section(
            Heading("Repeat offenders", 2), table("wrW", offender_rows(review.repeat_offenders))
        ),
        note="A node counts as tested once it has a result across the network.",
    )


def offender_rows(offenders: dict[str, list[tuple[float, Fault | str]]]) -> list[dict[str, Cell]]:
    return [
        {
            "Node": node,
            "Times": str(len(times)),
            "When": listing(
                [f"{format_date(at)} ({_kind(what)})" for at, what in reversed(times)], 6
            ),
        }
        for node, times in offenders.items()
    ]


def _kind(what: Fault | str) -> str:
    return what if isinstance(what, str) else faults.kind(what)


def attempts(review: Review) -> Iterator[Block]:
    rows: list[dict[str, Cell]] = []
    for result in review.results if review.info.cluster else ():
        for attempt in result.attempts:
            verdict = attempt.outcome.verdict if attempt.outcome else result.state
            shown = "low" if attempt.outcome and attempt.outcome.watch else verdict
            times = ("" if s is None else format_duration(s) for s in astuple(attempt.timings))
            rows.append(
                {
                    "Task": clip(result.task.name, 120),
                    "Try": str(attempt.number),
                    "Verdict": Badge(shown, shown),
                    "Hosts": hosts(attempt.hosts, 60),
                    "Leaf\nsw.": attempt.facts.get("switches", ""),
                    **dict(zip(_PHASES, times, strict=True)),
                    "Node-\nhours": figure(attempt.node_hours(review.now) or None, 2),
                }
            )
    note = (
        f"{figure(review.node_hours, 3)} node-hours in {count(len(rows), 'attempt')}. "
        "Recovery is the time from one attempt's end to the next one's submission."
    )
    return section(Heading("Time and node-hours"), table("Wrlwrrrrrrr", rows), note=note)


def reproduction(review: Review, sources: Sources) -> Iterator[Block]:
    return section(Heading("Versions and commands"), _versions(review), _commands(review, sources))


def _versions(review: Review) -> Iterator[Block]:
    users = defaultdict[tuple[str, str], list[str]](list)
    known = {r.task.name: r.standing.facts for r in review.results if r.standing}
    for task, facts in known.items():
        for fact in facts.items():
            users[fact].append(task)
    for fact in review.info.versions.items():
        users.setdefault(fact, [])
    values, rows = Counter(name for name, _ in users), []
    for name, value in sorted(users, key=lambda fact: (fact[0].isupper(), fact)):
        tasks = users[name, value]
        varies = values[name] > 1 or (name.isupper() and len(tasks) < len(known))
        if name != "switches":
            only = listing(tasks, 2) if varies else ""
            rows.append({"Name": name, "Value": value, "Only in": only})
    return table("wWW", rows)


def _commands(review: Review, sources: Sources) -> Iterator[Block]:
    info = review.info
    if info.cluster is None or info.kind == "python":
        return
    if info.kind == "suite":
        own = info.suite_file and Path(info.suite_file).parent.parts[-2:] != ("nightring", "suites")
        again = ["nightring", "run", str(info.suite_file) if own else info.suite]
        again += ["--site", info.site_file] if info.site_file else []
        again += ["--backend", "local"] if info.is_local else []
        yield Text("To run it again, or with --only NAME a single task:", quiet=True)
        yield Code([shlex.join(again)], is_shell=True)
    ran = [(r, launch) for r in review.results if (launch := r.task.launch) and r.attempts]
    bad = [(result, launch) for result, launch in ran if result.state != "passed"]
    lines = []
    for result, launch in (
        sorted(bad, key=lambda entry: entry[0].urgency)[:MOST_COMMANDS] or ran[:1]
    ):
        argv = sources.commands[result.task.name]
        env = "".join(f"{name}={shlex.quote(value)} " for name, value in launch.env.items())
        lines += [f"# {clip(result.task.name, 100)}", clip(strike(env + shlex.join(argv)), 2000)]
    if lines:
        yield Text("What was run inside the job. run.json has the rest:", quiet=True)
        yield Code(lines, is_shell=True)
