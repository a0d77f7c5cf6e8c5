"""The pages that keep the books: faults, coverage, time spent, and how to run it again."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

from nightring.analysis import fault_words
from nightring.analysis.faults import QUIET_DAYS
from nightring.analysis.logs.redact import strike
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
from nightring.model import Fault
from nightring.units import count, format_date, format_duration
from nightring.wording import clip, hosts, listing

FAULTS = "Faults"  # an anchor
MOST_COMMANDS = 20
_AGES = {"In this run": 0, "Up to 7 days before": 7, "8 to 30 days before": 30}
_PHASES = "Queue", "Start-\nup", "Run", "Collec-\ntion", "Recov-\nery"  # as in Timings


def open_faults(review: Review) -> Iterator[Block]:
    rows = [
        {
            "Part": " ".join(filter(None, [fault.part.name, fault.device])),
            "Kind": fault.kind,
            "Since": format_date(fault.since),
            "What is wrong": _with_run(fault, review.name),
            "State": fault_words.standing(fault),
        }
        for fault in review.fleet.faults
    ]
    note = (
        "A fault stays open until its part passes the test that it failed, or its counters have "
        f"been quiet for {QUIET_DAYS} days. For a repair ticket, run nightring nodes NODE."
    )
    return section(Heading("Open faults", anchor=FAULTS), table("wllWw", rows), note=note)


def _with_run(fault: Fault, run: str) -> str:
    if fault.last_run == run:
        return fault.text
    return f"{clip(fault.text, 400)} Last found in run {fault.last_run}."


def warnings(review: Review) -> Iterator[Block]:
    rows = [
        {
            "Nodes": hosts(found.nodes, 240),
            "Kind": found.kind,
            "Since": format_date(found.since),
            "What the latest snapshot shows": found.text,
        }
        for found in review.fleet.warnings
    ]
    return section(Heading("Warnings"), table("wllW", rows), note="They fail nothing.")


def coverage(review: Review) -> Iterator[Block]:
    nodes = review.info.cluster.nodes if review.info.cluster else ()
    tested = review.history.fleet(review.tonight).last_tested
    ages: dict[str, list[str]] = {label: [] for label in (*_AGES, "Earlier", "Never")}
    down = defaultdict[tuple[str, str], list[str]](list)
    for node in nodes:
        label = "Never"
        if node.name in tested:
            days = (review.info.started_at - tested[node.name].at) / 86400
            label = next((label for label, most in _AGES.items() if days <= most), "Earlier")
        ages[label].append(node.name)
        if not node.usable:
            down[node.state, node.reason].append(node.name)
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
    offenders = [
        {
            "Node": node,
            "Runs": str(len(runs)),
            "Blamed on": listing([f"{n.date} ({fault.result})" for n, fault in runs[::-1]], 6),
        }
        for node, runs in review.repeat_offenders.items()
    ]
    return section(
        Heading("Coverage"),
        table("lrrw", covered),
        section(Heading("Down or drained", 2), table("wlw", untested)),
        section(Heading("Repeat offenders", 2), table("wrW", offenders)),
        note="A node counts as tested once it has a result across the network.",
    )


def attempts(review: Review) -> Iterator[Block]:
    rows: list[dict[str, Cell]] = []
    for result in review.results if review.info.cluster else ():
        for attempt in result.attempts:
            verdict = attempt.outcome.verdict if attempt.outcome else result.state
            times = ("" if s is None else format_duration(s) for s in astuple(attempt.timings))
            rows.append(
                {
                    "Task": clip(result.task.name, 120),
                    "Try": str(attempt.number),
                    "Verdict": Badge(verdict, verdict),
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
        yield Code([shlex.join(again)])
    ran = [(r, launch) for r in review.results if (launch := r.task.launch) and r.attempts]
    lines = []
    for result, launch in sorted(ran, key=lambda entry: entry[0].urgency)[:MOST_COMMANDS]:
        argv = sources.commands[result.task.name]
        env = "".join(f"{name}={shlex.quote(value)} " for name, value in launch.env.items())
        lines += [f"# {clip(result.task.name, 200)}", clip(strike(env + shlex.join(argv)), 2000)]
    if lines:
        rest = f" (run.json has all {len(ran):,})" if len(ran) > MOST_COMMANDS else ""
        yield Text(f"What the tasks ran{rest}:", quiet=True)
        yield Code(lines)
