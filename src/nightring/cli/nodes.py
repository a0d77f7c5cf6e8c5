"""The fleet, and single nodes' histories, on the terminal or as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nightring import hostlist
from nightring.analysis import fault_words
from nightring.analysis.fleet import RECENT_DAYS
from nightring.cli import faults
from nightring.model import Fault
from nightring.units import count, format_date, format_figure
from nightring.wording import hosts
from nightring.workflows.fleet import NodeRow, Overview
from nightring.workflows.node_history import NodeHistory, NodeTest

_STATES = ("bad", "suspect", "untested", "healthy")


def as_data(view: Overview, histories: Mapping[str, NodeHistory]) -> dict[str, object]:
    def entry(row: NodeRow) -> dict[str, object]:
        tested = row.last_tested and format_date(row.last_tested)
        data: dict[str, object] = vars(row) | {"last_tested": tested}
        if history := histories.get(row.name):
            data["tests"] = list(map(_test_data, history.tests))
            data["versions"] = history.versions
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
        "partners": test.partners,
        "result": test.result,
        "busbw_GBps": test.busbw,
        "peers_busbw_GBps": test.usual,
    }


def _faults_of(view: Overview, node: str) -> list[Fault]:
    return [fault for fault in view.fleet.all_faults if fault.part.name == node]


def _fault_lines(standing: Sequence[Fault], now: float) -> Iterator[str]:
    for fault in standing:
        when, state = fault_words.since(fault, now), fault_words.standing(fault)
        yield f"- {fault.blame.text} Open {when}; {state}."
        if fault.accepted is None:
            yield f"  What to do: {fault_words.advice(fault, found_now=False)}"


def fleet_lines(view: Overview, now: float) -> Iterator[str]:
    state = view.state
    coverage = f"{fault_words.coverage(state)} in the last {RECENT_DAYS} days"
    yield f"{view.fleet.nights[-1].site}: {fault_words.tally(state).lower()}; {coverage}."
    yield from _fault_lines(state.faults, now)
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
    yield from _fault_lines([f for f in view.state.faults if f.part.name == row.name], now)
    for fault in reversed(_faults_of(view, row.name)):
        if fault.closed_at is not None:
            span = f"{format_date(fault.since)} to {format_date(fault.closed_at)}"
            yield f"- Closed, {span}: {fault.blame.text}"
    if history.versions:
        yield "Versions: " + ", ".join(f"{key} {value}" for key, value in history.versions.items())
    if history.tests:
        yield f"Its tests in the latest {count(history.runs, 'run')}:"
        rows = [("date", "task", "with", "GB/s", "peers", "result"), *map(_cells, history.tests)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for cells in rows:
            yield "  " + "  ".join(map(str.ljust, cells, widths)).rstrip()


def _cells(test: NodeTest) -> tuple[str, str, str, str, str, str]:
    own, usual = (format_figure(figure) if figure else "" for figure in (test.busbw, test.usual))
    partners = hosts(test.partners, 40) if test.partners else "alone"
    return format_date(test.at), test.task, partners, own, usual, test.result
