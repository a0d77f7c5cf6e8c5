"""A hunt's result, on the terminal or as JSON."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NoReturn

from nightring import hostlist
from nightring.analysis import fault_words, verdicts
from nightring.analysis.diagnose.causes import CAUSES
from nightring.analysis.locate.report import HuntReport
from nightring.cli import faults
from nightring.cli.common import echo, print_json, say
from nightring.model import FleetState
from nightring.workflows import drain
from nightring.workflows.hunt import HuntResult, NothingToHunt
from nightring.workflows.report import load_fleet_state


def as_data(reports: Sequence[HuntReport]) -> dict[str, object]:
    """With several types of GPU, the figures are those of the first."""
    first = reports[0] if reports else HuntReport({})
    return {
        "nodes": [node for report in reports for node in report.nodes],
        "switches": [switch for report in reports for switch in report.all_switches],
        "islands": [island for report in reports for island in report.islands],
        "failed_pairs": [pair for report in reports for pair in report.failed_pairs],
        "rounds": max((report.rounds for report in reports), default=0),
        "culprits": [asdict(culprit) for report in reports for culprit in report.all_culprits],
        "suspects": [node for report in reports for node in report.suspects],
        "inconclusive": any(report.inconclusive for report in reports),
        "tested": [node for report in reports for node in report.hosts],
        "untested": {node: why for report in reports for node, why in report.untested.items()},
        "busbw_GBps": first.level,
        "cross_switch_cost": first.cross_switch_cost,
        "findings": [finding.text for report in reports for finding in report.findings],
    }


def _findings(result: HuntResult) -> Iterator[str]:
    run = result.store.run
    for report in result.reports:
        yield report.summary
        lines = [line for found in report.findings for line in (found.text, f"  {found.advice}")]
        yield from lines or ["No node or switch stands out."]
    for outcome in map(run.outcome, run.info.tasks):
        if not result.reports or outcome.cause or outcome.verdict in ("cancelled", "no-capacity"):
            yield f"The hunt ended as {outcome.verdict}: {outcome.reason}"
        if cause := CAUSES.get(outcome.cause or ""):
            yield f"  {cause.advice}"
    yield from (f"Left out: {why}" for why in run.info.dropped.values())
    state = load_fleet_state(result.store)
    yield from (f"Recovered: {fault_words.recovery(fault)}" for fault in state.recovered)
    name, now = result.store.folder.name, run.info.started_at
    for fault in verdicts.failing_faults(run):
        if fault.last_run != name:
            yield fault_words.in_run(fault, name, now, state)
            yield f"  {fault_words.advice(fault, found_now=False)}"
    hunted = {node for report in result.reports for node in report.hosts}
    for found in state.warnings:
        if nodes := hunted.intersection(found.nodes):
            yield f"Warning: {fault_words.warning(found, nodes)}"
    if unseen := fault_words.unseen((r.health, r.hosts) for r in result.reports if r.health):
        yield unseen
    if older := fault_words.older(run, name, state):
        yield older
    drained = {*result.nodes.get("drained", ()), *result.nodes.get("rechecked", ())}
    if left := [node for report in result.reports for node in report.nodes if node not in drained]:
        yield f"To avoid: --exclude={shlex.quote(hostlist.compress(left))}"
        yield f"To drain: {drain.drain_command(left, run.info.id)}"


def _recheck(nodes: dict[str, list[str]]) -> Iterator[str]:
    if others := set(nodes["rechecked"]) - set(nodes["healthy"]):
        yield f"Not shown to be healthy, and still drained: {hostlist.compress(others)}"
    if nodes["resumed"]:
        yield f"Healthy again, and back in service: {hostlist.compress(nodes['resumed'])}"
    elif nodes["healthy"]:
        yield f"Healthy again: {hostlist.compress(nodes['healthy'])}"
        yield f"To resume: {drain.resume_command(nodes['healthy'])}"


def print_and_exit(result: HuntResult, as_json: bool) -> NoReturn:
    store, pdf = result.store, result.store.folder / "report.pdf"
    rechecked = _recheck(result.nodes) if "rechecked" in result.nodes else ()
    for line in (*_findings(result), *rechecked, f"Report: {pdf}"):
        echo(line, err=as_json)
    if as_json:
        stored = {
            "run": str(store.folder),
            "verdict": verdicts.of_run(store.run),
            "report": str(pdf),
            "cause": next(filter(None, (o.cause for o in store.run.results.values())), None),
        }
        fleet = faults.as_data(load_fleet_state(store))
        print_json(as_data(result.reports) | stored | result.nodes | fleet)
    sys.exit(result.status)


def explain_and_exit(reason: NothingToHunt, state: FleetState, as_json: bool) -> NoReturn:
    say(str(reason))
    if as_json:
        print_json(as_data([]) | faults.as_data(state))
    sys.exit(reason.status)
