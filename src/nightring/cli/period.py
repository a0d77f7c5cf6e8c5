"""A period as JSON."""

from pathlib import Path

from nightring.analysis.period import Period, repair_s
from nightring.cli import faults
from nightring.hostlist import in_order
from nightring.model import FleetState
from nightring.units import format_date


def as_data(period: Period, report: Path) -> dict[str, object]:
    tested, untested = period.tested, period.fleet.members - period.tested
    state = FleetState(
        tuple(period.standing),
        tested=in_order(tested),
        untested=in_order(untested),
    )
    closed = [
        faults.entry(fault)
        | {
            "closed": format_date(fault.closed_at or 0),
            "repair_hours": round(repair_s(fault) / 3600, 2),
        }
        for fault in period.closed
    ]
    return {
        "report": str(report),
        "since": format_date(period.start),
        "until": format_date(period.end),
        "nights": dict(period.nights_by_verdict),
        "opened": list(map(faults.entry, period.opened)),
        "closed": closed,
        "node_hours": round(period.node_hours_used, 4),
        "node_hours_lost": round(period.node_hours_lost, 4),
        "repeat_offenders": {node: len(times) for node, times in period.repeat_offenders.items()},
        **faults.as_data(state),
    }
