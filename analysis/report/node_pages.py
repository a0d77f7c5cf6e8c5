"""One page for each faulty node, which can go to its vendor as it is."""

from collections.abc import Iterator, Sequence

from nightring.analysis.locate.report import RailResult
from nightring.analysis.locate.trials import median_busbw
from nightring.analysis.report import anchors
from nightring.analysis.report.blocks import (
    Badge,
    Bar,
    Block,
    Cell,
    Code,
    Heading,
    Page,
    Picture,
    Text,
    figure,
    section,
    table,
)
from nightring.analysis.report.fleet_map import night_strip
from nightring.analysis.report.sources import Sources
from nightring.analysis.review import Review
from nightring.analysis.view import faults, node_facts
from nightring.analysis.view.node_facts import NodeHistory, NodeTest, Ticket
from nightring.model import Grade
from nightring.units import format_date
from nightring.wording import clip

MOST_PAGES, MOST_RUNS = 64, 3
_MOST_TESTS, _MOST_NIGHTS, _MOST_CLOSED = 12, 30, 3


def faulty_nodes(review: Review) -> list[str]:
    """Those that get a page, the worst first."""
    nodes = (fault.part.node for fault in review.fleet.faults if not review.info.is_local)
    return list(dict.fromkeys(filter(None, nodes)))[:MOST_PAGES]


def node_pages(review: Review, sources: Sources) -> Iterator[Block]:
    for node, history in sources.nodes.items():
        yield Page(list(_page(review, node, history)))


def _page(review: Review, node: str, history: NodeHistory) -> Iterator[Block]:
    info = review.info
    yield Heading(f"Node {clip(node, 80)}", anchor=anchors.of_node(node))
    yield Text(f"Cluster {clip(info.site, 60)}, as of {format_date(info.started_at)}.", quiet=True)
    for ticket in history.tickets:
        yield from _ticket(ticket)
    rails = next((ticket.rails for ticket in history.tickets if ticket.rails), [])
    yield from section(Heading("Each rail by itself, against its peers", 2), rail_table(rails))
    nights = review.ledger.states_by_night(node, _MOST_NIGHTS)
    yield Heading("Its latest runs", 2)
    yield Picture("", night_strip([(night.date, state.value) for night, state in nights]))
    yield from (Text(clip(node_facts.closed_fault(f), 300)) for f in history.closed[:_MOST_CLOSED])
    yield from section(Heading("Its latest tests", 2), _tests(history.tests))
    if snapshot := history.snapshot:
        heading = Heading(f"Its ports on {format_date(snapshot.at)}", 2)
        yield from section(
            heading, table("llrllw", list(map(node_facts.port_row, snapshot.ports or ())))
        )
    versions = ", ".join(f"{name} {value}" for name, value in history.versions.items())
    yield Text(clip(versions, 500), "Versions:")


def _ticket(ticket: Ticket) -> Iterator[Block]:
    fault = ticket.fault
    yield Heading(f"{faults.label(fault.part)}: {faults.kind(fault)}", 2)
    yield Text(clip(faults.text(fault), 900))
    yield Text(clip("; ".join(ticket.figures), 900), "Figures:")
    yield Text(faults.advice_and_closing(fault), "What to do:", commands=True)
    facts = [*ticket.facts(), ("state", faults.standing(fault)), ("in run", fault.last_run)]
    half = (len(facts) + 1) // 2
    sides = zip(facts[:half], [*facts[half:], ("", "")], strict=False)
    rows: list[dict[str, Cell]] = [
        {"": Text("", name), " ": value, "  ": Text("", other), "   ": its}
        for (name, value), (other, its) in sides
    ]
    yield from table("lwlw", rows)
    if ticket.commands:
        how = (
            "without nightring, before it is drained" if fault.in_service else "while it is drained"
        )
        yield Code([f"# To see it {how}:", *ticket.commands], is_shell=True)


def rail_table(results: Sequence[RailResult]) -> Iterator[Block]:
    rows: list[dict[str, Cell]] = []
    for result in (result for result in results if result.tests):
        own = median_busbw(result.tests)
        partners = dict.fromkeys(n for t in result.tests for n in t.nodes if n != result.part.name)
        rows.append(
            {
                "Rail": " + ".join(result.rail.cards),
                "GPU": str(result.rail.gpu),
                "Tested with": clip(", ".join(partners), 60),
                "Tries": str(len(result.tests)),
                "Result": Badge(
                    result.result, "good" if result.result == "passed" else result.result
                ),
                "GB/s": figure(own or None),
                "Peers": figure(result.usual),
                "Of its peers": Bar(own / result.usual) if result.usual else "",
            }
        )
    return table("lrwrlrrl", rows)


def _tests(tests: Sequence[NodeTest]) -> Iterator[Block]:
    """Less those of single rails. Of very many, the latest run's low ones are shown first."""
    whole = [test for test in tests if test.device in (None, "nvlink")]
    shown = sorted(whole, key=lambda test: (-test.at, test.grade is not Grade.FAILED))[:_MOST_TESTS]
    rows: list[dict[str, Cell]] = []
    for test in (test for test in whole if any(test is other for other in shown)):
        sign = {Grade.PASSED: "passed", Grade.FAILED: "failed"}.get(test.grade, "skipped")
        rows.append({**test.row(), "result": Badge(sign, clip(test.shown_result, 70))})
    return table("lwwrrl", rows)
