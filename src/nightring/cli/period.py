"""A period as JSON."""

from pathlib import Path

from nightring.analysis.ledger.period import Period, repair_s
from nightring.analysis.view import data
from nightring.units import format_date


def as_data(period: Period, report: Path) -> dict[str, object]:
    closed = []
    for fault in period.closed:
        hours = round(repair_s(fault) / 3600, 2) if fault in period.repaired else None
        closed.append(data.of_fault(fault) | {"repair_hours": hours})
    return {
        "report": str(report),
        "since": format_date(period.start),
        "until": format_date(period.end),
        "nights": dict(period.nights_by_verdict),
        "opened": list(map(data.of_fault, period.opened)),
        "closed": closed,
        "node_hours": round(period.node_hours_used, 4),
        "node_hours_lost": round(period.node_hours_lost, 4),
        "repeat_offenders": {node: len(times) for node, times in period.repeat_offenders.items()},
        **data.of_fleet(period.fleet),
    }
