"""Faults, warnings and coverage as JSON."""

from nightring.analysis import fault_words
from nightring.model import Fault, FleetState
from nightring.units import format_date


def entry(fault: Fault) -> dict[str, object]:
    text = fault.blame.text if fault.accepted is None else fault_words.acceptance(fault)
    return fault_words.subject(fault) | {
        "since": format_date(fault.since),
        "text": text,
        "advice": fault.blame.advice,
        "loss": fault.blame.loss,
        "in_service": fault.in_service,
        "run": fault.last_run,
    }


def as_data(state: FleetState) -> dict[str, object]:
    warnings = [entry(fault) for fault in state.faults if fault.accepted is not None]
    warnings += (_suspect(node, since) for node, since in state.suspects.items())
    return {
        "faults": list(map(entry, state.open)),
        "warnings": warnings,
        "coverage": {"tested": list(state.tested), "untested": list(state.untested)},
    }


def _suspect(node: str, since: float) -> dict[str, object]:
    return {
        "kind": "suspect",
        "node": node,
        "device": None,
        "switch": None,
        "since": format_date(since),
        "text": f"The tests neither clear nor blame {node}.",
    }
