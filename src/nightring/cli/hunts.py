"""A hunt's result, on the terminal or as JSON."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import NoReturn

from nightring.analysis import verdicts
from nightring.analysis.locate.report import HuntReport
from nightring.cli import faults
from nightring.cli.common import echo, print_json, say
from nightring.model import EXIT_STATUS, FleetState
from nightring.runs.store import RunStore
from nightring.workflows.hunt import NothingToHunt
from nightring.workflows.report import load_fleet_state, load_summary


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


def print_and_exit(store: RunStore, as_json: bool) -> NoReturn:
    run, pdf = store.run, store.folder / "report.pdf"
    for line in (*load_summary(store).lines(), f"Report: {pdf}"):
        echo(line, err=as_json)
    verdict = verdicts.of_run(run)
    if as_json:
        stored = {
            "run": str(store.folder),
            "verdict": verdict,
            "report": str(pdf),
            "cause": next(filter(None, (outcome.cause for outcome in run.results.values())), None),
            "drained": run.service.drained,
            "rechecked": run.service.rechecked,
            "healthy": run.service.healthy,
            "resumed": run.service.resumed,
        }
        found = as_data(list(store.hunt_reports().values()))
        print_json(found | stored | faults.as_data(load_fleet_state(store)))
    sys.exit(EXIT_STATUS[verdict])


def explain_and_exit(reason: NothingToHunt, state: FleetState, as_json: bool) -> NoReturn:
    say(str(reason))
    if as_json:
        print_json(as_data([]) | faults.as_data(state))
    sys.exit(reason.status)
