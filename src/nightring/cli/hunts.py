"""A hunt's result, on the terminal or as JSON."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import NoReturn

from nightring import hostlist
from nightring.analysis import verdicts
from nightring.analysis.locate.report import HuntReport
from nightring.cli.common import echo, print_json, say
from nightring.workflows import drain
from nightring.workflows.hunt import HuntResult, NothingToHunt


def as_data(report: HuntReport) -> dict[str, object]:
    return {
        "nodes": report.nodes,
        "switches": report.switches,
        "islands": report.islands,
        "failed_pairs": report.failed_pairs,
        "rounds": report.rounds,
        "culprits": [asdict(culprit) for culprit in report.culprits],
        "suspects": report.suspects,
        "inconclusive": report.inconclusive,
        "tested": report.hosts,
        "busbw_GBps": report.level,
        "cross_switch_cost": report.cross_switch_cost,
        "findings": [finding.text for finding in report.findings],
    }


def _findings(result: HuntResult) -> Iterator[str]:
    run, report = result.store.run, result.report
    outcome = run.outcome(run.info.tasks[0])
    if report:
        yield report.summary
        lines = [line for found in report.findings for line in (found.text, f"  {found.advice}")]
        yield from lines or ["No node or switch stands out."]
    if not report or outcome.cause or outcome.verdict in ("cancelled", "no-capacity"):
        yield f"The hunt ended as {outcome.verdict}: {outcome.reason}"
    drained = {*result.nodes.get("drained", ()), *result.nodes.get("rechecked", ())}
    if report and (left := [node for node in report.nodes if node not in drained]):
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
        }
        print_json(as_data(result.report or HuntReport({})) | stored | result.nodes)
    sys.exit(result.status)


def explain_and_exit(reason: NothingToHunt, as_json: bool) -> NoReturn:
    say(str(reason))
    if as_json:
        print_json(as_data(HuntReport({})))
    sys.exit(reason.status)
