"""Faults, warnings and coverage as JSON."""

from nightring.analysis import fault_words
from nightring.model import Fault, FleetState
from nightring.units import format_date


def entry(fault: Fault) -> dict[str, object]:
    text = fault.text if fault.accepted is None else fault_words.acceptance(fault)
    return fault_words.subject(fault) | {
        "since": format_date(fault.since),
        "text": text,
        "advice": fault.blame.advice,
        "loss": fault.loss,
        "last_seen": format_date(fault.last_at),
        "in_service": fault.in_service,
        "run": fault.last_run,
        "accepted_until": format_date(fault.accepted_until - 1) if fault.accepted_until else None,
    }


def as_data(state: FleetState) -> dict[str, object]:
    warnings = [entry(fault) for fault in state.faults if fault.accepted is not None]
    for node, since in state.suspects.items():
        text = f"The tests neither clear nor blame {node}."
        warnings.append(_warning("suspect", node, None, since, text))
    for found in state.warnings:
        texts = {node: fault_words.warning(found, [node]) for node in found.nodes}
        warnings += (_warning(found.kind, n, found.device, found.since, texts[n]) for n in texts)
    return {
        "faults": list(map(entry, state.open)),
        "warnings": warnings,
        "coverage": {"tested": list(state.tested), "untested": list(state.untested)},
    }


def _warning(
    kind: str, node: str, device: str | None, since: float, text: str
) -> dict[str, object]:
    subject = {"kind": kind, "node": node, "device": device, "switch": None}
    return {**subject, "since": format_date(since), "text": text}
