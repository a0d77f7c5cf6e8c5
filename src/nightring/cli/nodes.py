"""The fleet, and single nodes' histories, on the terminal or as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from nightring import hostlist
from nightring.analysis import fault_words
from nightring.analysis.fleet import RECENT_DAYS
from nightring.analysis.health import counters
from nightring.cli import faults
from nightring.hardware import NodeSnapshot, Port
from nightring.model import Fault
from nightring.units import count, format_date, format_figure
from nightring.wording import hosts
from nightring.workflows.fleet import NodeRow, Overview
from nightring.workflows.node_history import NodeHistory, NodeTest
from nightring.workflows.ticket import Ticket

_STATES = ("bad", "suspect", "untested", "healthy")
UNSEEN = "not visible"
_LABELS = {
    "device": "device",
    "pci_address": "PCI address",
    "guid": "GUID",
    "board": "board",
    "firmware": "firmware",
    "gpu": "GPU",
    "gpu_serial": "GPU serial",
    "place": "place",
    "leaf": "switch",
}


def as_data(view: Overview, histories: Mapping[str, NodeHistory]) -> dict[str, object]:
    def entry(row: NodeRow) -> dict[str, object]:
        tested = row.last_tested and format_date(row.last_tested)
        data: dict[str, object] = vars(row) | {"last_tested": tested}
        if history := histories.get(row.name):
            data["tests"] = list(map(_test_data, history.tests))
            data["versions"] = history.versions
            data["tickets"] = list(map(_ticket_data, history.tickets))
            data["snapshot"] = history.snapshot and asdict(history.snapshot)
            data["closed_faults"] = [
                faults.entry(fault) | {"closed": format_date(fault.closed_at)}
                for fault in _faults_of(view, row.name)
                if fault.closed_at is not None
            ]
        return data

    return faults.as_data(view.state) | {"nodes": list(map(entry, view.nodes))}


def _test_data(test: NodeTest) -> dict[str, object]:
    return {
        "run": test.run,
        "date": format_date(test.at),
        "task": test.task,
        "device": test.device,
        "partners": test.partners,
        "result": test.result,
        "busbw_GBps": test.busbw,
        "peers_busbw_GBps": test.usual,
    }


def _ticket_data(ticket: Ticket) -> dict[str, object]:
    more = {"figures": ticket.figures, "commands": ticket.commands}
    return faults.entry(ticket.fault) | ticket.identity | more


def _faults_of(view: Overview, node: str) -> list[Fault]:
    return [fault for fault in view.fleet.all_faults if fault.part.name == node]


def _fault_lines(standing: Sequence[Fault], now: float) -> Iterator[str]:
    for fault in standing:
        when, state = fault_words.since(fault, now), fault_words.standing(fault)
        yield f"- {fault.text} Open {when}; {state}."
        if fault.accepted is None:
            yield f"  What to do: {fault_words.advice(fault, found_now=False)}"


def fleet_lines(view: Overview, now: float) -> Iterator[str]:
    state = view.state
    coverage = f"{fault_words.coverage(state)} in the last {RECENT_DAYS} days"
    yield f"{view.fleet.nights[-1].site}: {fault_words.tally(state).lower()}; {coverage}."
    yield from _fault_lines(state.faults, now)
    yield from (f"- Warning: {fault_words.warning(found)}" for found in state.warnings)
    yield ""
    groups = defaultdict[tuple[str, bool], list[str]](list)
    for row in view.nodes:
        groups[row.state, row.in_service].append(row.name)
    for its, in_service in sorted(groups, key=lambda key: (_STATES.index(key[0]), not key[1])):
        label, names = its if in_service else f"{its}, out of service", groups[its, in_service]
        yield f"{label:25}{len(names):6,}  {hostlist.compress(names)}"


def node_lines(view: Overview, row: NodeRow, history: NodeHistory, now: float) -> Iterator[str]:
    service = "in service" if row.in_service else "out of service"
    tested = f"last tested {format_date(row.last_tested)}" if row.last_tested else "never tested"
    yield f"{row.name}: {row.state}, {service}, {tested}."
    for ticket in history.tickets:
        yield from _fault_lines([ticket.fault], now)
        yield from _ticket_lines(ticket)
    for found in (found for found in view.state.warnings if row.name in found.nodes):
        yield f"- Warning: {fault_words.warning(found, [row.name])}"
    for fault in reversed(_faults_of(view, row.name)):
        if fault.closed_at is not None:
            span = f"{format_date(fault.since)} to {format_date(fault.closed_at)}"
            yield f"- Closed, {span}: {fault.text}"
    if history.versions:
        yield "Versions: " + ", ".join(f"{key} {value}" for key, value in history.versions.items())
    if history.snapshot:
        yield from _snapshot_lines(history.snapshot)
    if history.tests:
        yield f"Its tests in the latest {count(history.runs, 'run')}:"
        heading = "date", "task", "with", "GB/s", "peers", "result"
        yield from _table([heading, *map(_cells, history.tests)])


def _table(rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        yield indent + "  ".join(map(str.ljust, cells, widths)).rstrip()


def _ticket_lines(ticket: Ticket) -> Iterator[str]:
    fault = ticket.fault
    rows = [(_LABELS[key], value or UNSEEN) for key, value in ticket.identity.items()]
    rows += [("first seen", format_date(fault.since)), ("last seen", format_date(fault.last_at))]
    for label, lines in ("figures", ticket.figures), ("to see it", ticket.commands):
        rows += [("" if number else label, line) for number, line in enumerate(lines)]
    yield "  For the ticket:"
    yield from _table(rows, "    ")


def _snapshot_lines(snapshot: NodeSnapshot) -> Iterator[str]:
    yield f"Its ports on {format_date(snapshot.at)}:" + ("" if snapshot.ports else f" {UNSEEN}.")
    if snapshot.ports:
        heading = "port", "state", "Gb/s", "PCIe", "firmware", "counters that are not zero"
        yield from _table([heading, *map(_port_cells, snapshot.ports)])


def _port_cells(port: Port) -> tuple[str, ...]:
    counts = {name: n for name, n in port.counters.items() if name in counters.RULES}
    shown = [
        f"{name} {n:,}" + (" (full)" if counters.is_full(name, n) else "")
        for name, n in counts.items()
        if n
    ]
    return (
        f"{port.card}:{port.number}",
        port.state or UNSEEN,
        f"{port.gbps:g}" if port.gbps else UNSEEN,
        f"x{port.pcie.width}" if port.pcie.width else UNSEEN,
        port.firmware or UNSEEN,
        ", ".join(shown) or ("none" if counts else UNSEEN),
    )


def _cells(test: NodeTest) -> tuple[str, str, str, str, str, str]:
    own, usual = (format_figure(figure) if figure else "" for figure in (test.busbw, test.usual))
    partners = hosts(test.partners, 40) if test.partners else "alone"
    task = f"{test.task} on {test.device}" if test.device else test.task
    return format_date(test.at), task, partners, own, usual, test.result
