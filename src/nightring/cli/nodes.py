"""The fleet, and single nodes' histories, on the terminal or as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from nightring import hostlist
from nightring.analysis import fault_words, node_facts
from nightring.analysis.fleet import RECENT_DAYS
from nightring.analysis.node_facts import NodeHistory, NodeTest, Ticket
from nightring.cli import faults
from nightring.model import Fault
from nightring.units import count, format_date
from nightring.workflows.fleet import NodeRow, Overview

_STATES = ("bad", "suspect", "untested", "healthy")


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
                faults.entry(fault) | {"closed": format_date(fault.closed_at or 0)}
                for fault in reversed(history.closed)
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


def _fault_lines(standing: Sequence[Fault], now: float) -> Iterator[str]:
    for fault in standing:
        when, state = fault_words.since(fault, now), fault_words.standing(fault)
        yield f"- {fault.text} Open {when}; {state}."
        if fault.accepted is None:
            yield f"  What to do: {fault_words.advice(fault)}"


def _command_lines(standing: Sequence[Fault]) -> Iterator[str]:
    run = max((fault.last_run for fault in standing), default="")
    return (f"{purpose}: {command}" for purpose, command in fault_words.commands(standing, run))


def fleet_lines(view: Overview, now: float) -> Iterator[str]:
    state = view.state
    coverage = f"{fault_words.coverage(state)} in the last {RECENT_DAYS} days"
    yield f"{view.fleet.nights[-1].site}: {fault_words.tally(state).lower()}; {coverage}."
    yield from _fault_lines(state.faults, now)
    yield from (f"- Warning: {fault_words.warning(found)}" for found in state.warnings)
    yield from _command_lines(state.faults)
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
    yield from (f"- {node_facts.closed_fault(fault)}" for fault in history.closed)
    yield from _command_lines([ticket.fault for ticket in history.tickets])
    if history.versions:
        yield "Versions: " + ", ".join(f"{key} {value}" for key, value in history.versions.items())
    if snapshot := history.snapshot:
        unseen = "" if snapshot.ports else f" {node_facts.UNSEEN}."
        yield f"Its ports on {format_date(snapshot.at)}:{unseen}"
        yield from _table([node_facts.port_row(port) for port in snapshot.ports or ()])
    if history.tests:
        yield f"Its tests in the latest {count(history.runs, 'run')}:"
        yield from _table([test.row() for test in history.tests])


def _table(rows: Sequence[Mapping[str, str]]) -> Iterator[str]:
    if rows:
        yield from _aligned([list(rows[0]), *(list(row.values()) for row in rows)], "  ")


def _aligned(rows: Sequence[Sequence[str]], indent: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        yield indent + "  ".join(map(str.ljust, cells, widths)).rstrip()


def _ticket_lines(ticket: Ticket) -> Iterator[str]:
    rows = list(ticket.facts())
    for label, lines in ("figures", ticket.figures), ("to see it", ticket.commands):
        rows += [("" if number else label, line) for number, line in enumerate(lines)]
    yield "  For the ticket:"
    yield from _aligned(rows, "    ")
