"""Page 1 of a run's report, which report.md repeats."""

import time
from collections.abc import Collection, Iterator, Sequence

from nightring.analysis import fault_words
from nightring.analysis.fleet import MapState
from nightring.analysis.locate.report import by_switch
from nightring.analysis.report import anchors
from nightring.analysis.report.blocks import (
    Badge,
    Bullet,
    Bullets,
    Cell,
    Code,
    Front,
    Grid,
    Panel,
    Picture,
    Text,
    grid,
)
from nightring.analysis.report.fleet_map import fleet_map
from nightring.analysis.report.overview import TASKS, overview
from nightring.analysis.review import Review
from nightring.analysis.summary import Summary
from nightring.model import Fault, Finding
from nightring.units import count, format_date, format_duration, format_figure
from nightring.wording import clip, listing

MOST_TASKS = 48
_SIGNS = {"met": "passed", "not met": "failed", "not shown": "incomplete", "not tested": "skipped"}


def front(review: Review, summary: Summary, known: Collection[str] = ()) -> Front:
    """`known` is the anchors that the other pages have."""
    of_faults = [finding for finding in summary.findings if finding.of_fault]
    others = [finding for finding in summary.findings if not finding.of_fault]
    previous = review.previous
    since = f"Since the run of {format_date(previous.info.started_at)}" if previous else "News"
    panels = [
        Panel("Criteria", _criteria(summary), least=len(summary.criteria)),
        Panel("Open faults", _faults(review, of_faults, known), least=3),
        Panel("", command_lines(summary.commands), rank=2),
        *(Panel("The fleet", picture, least=1) for picture in _map(review)),
        Panel(
            "Also needs attention" if of_faults else "What needs attention",
            Bullets([_bullet(review, finding, known) for finding in others]),
            least=1,
            rank=3,
        ),
        Panel(since, Bullets([Bullet(Text(text)) for text in summary.news]), rank=4),
        Panel("Notes", Bullets([Bullet(Text(text)) for text in summary.notes]), rank=5),
        _tasks(review),
    ]
    return Front(
        "Acceptance report" if summary.criteria else "Interconnect health report",
        summary.subject,
        _facts(review),
        summary.verdict,
        summary.headline,
        summary.under_headline,
        summary.caveat,
        [panel for panel in panels if not panel.is_empty],
    )


def command_lines(commands: Sequence[tuple[str, str]]) -> Code:
    lines = (line for purpose, command in commands for line in (f"# {purpose}:", command))
    return Code(list(lines), is_shell=True)


def _criteria(summary: Summary) -> Grid:
    rows: list[dict[str, Cell]] = [
        {
            "Criterion": criterion.name,
            "Required": criterion.required,
            "Measured": criterion.measured,
            "Result": Badge(_SIGNS[criterion.result], criterion.result),
        }
        for criterion in summary.criteria
    ]
    return grid("lWwl", rows)


def _faults(review: Review, findings: Sequence[Finding], known: Collection[str]) -> Grid:
    rows: list[dict[str, Cell]] = []
    advice_above = None
    for finding in findings:
        fault = finding.of_fault
        assert fault
        what = finding.text if finding.kind == "tasks" else fault.text
        advice = Text(finding.advice, commands=True)
        if fault.accepted is not None:
            advice = Text(
                f"Accepted {fault_words.until(fault.accepted_until)}: {clip(fault.accepted, 200)}"
            )
        rows.append(
            {
                "Part": Badge(finding.verdict, fault_words.part(fault)),
                "What is wrong": Text(clip(what, 500), anchor=anchors.of(review, finding, known)),
                "Since": Text(format_date(fault.since), _novelty(review, fault), is_stacked=True),
                "What to do": "As above." if advice == advice_above else advice,
            }
        )
        advice_above = advice
    return grid("pWlw", rows)


def _novelty(review: Review, fault: Fault) -> str:
    word = "known"
    if fault.first_run == review.name:
        word = "NEW"
    elif fault.news_run == review.name:
        word = "EXPIRED" if fault.expired_run == review.name else "WORSE"
    return word if fault.in_service else f"{word}, drained"


def _bullet(review: Review, finding: Finding, known: Collection[str]) -> Bullet:
    text = Text(
        finding.text, "NEW:" if finding.new else "", anchor=anchors.of(review, finding, known)
    )
    advice = Text(finding.advice, "What to do:", commands=True) if finding.advice else None
    return Bullet(text, finding.verdict, advice)


def _map(review: Review) -> Iterator[Picture]:
    cluster, reports = review.info.cluster, [r.report for r in review.hunts if r.report]
    if cluster:
        switches = by_switch([node.name for node in cluster.nodes], cluster.switches)
    else:
        switches = reports[0].topology if reports else {}
    if switches:
        nodes = [node for under in switches.values() for node in under]
        bad = {fault.part.name for fault in review.fleet.faults if fault.part.kind == "switch"}
        yield Picture("fleet.svg", fleet_map(switches, node_states(review, nodes), bad))


def node_states(review: Review, nodes: Sequence[str]) -> dict[str, MapState]:
    """As this run leaves them. One that only earlier runs tested is untested."""
    cluster, service = review.info.cluster, review.run.service
    faults = [fault for fault in review.fleet.faults if fault.part.kind == "node"]
    out = {node.name for node in cluster.nodes if not node.in_service} if cluster else set()
    out = (out - {fault.part.name for fault in faults}) - set(service.resumed)
    out |= {fault.part.name for fault in faults if not fault.in_service}
    tested, states = set(review.fleet.tested), review.memory.states(nodes, review.info.started_at)
    found: dict[str, MapState] = {}
    for node, state in states.items():
        is_stale = state == "healthy" and node not in tested
        found[node] = "drained" if node in out else "untested" if is_stale else state
    return found


def _tasks(review: Review) -> Panel:
    """If there is not room for all, those that matter most stay."""
    results, key = review.benchmarks, ""
    if review.figures:
        key = "Bandwidth is at a task's largest size, and latency at its smallest."
    if any(figures.trends[0].baseline for figures in review.figures.values()):
        key += " The baseline is the level of its normal nights."
    worst_first = sorted(range(len(results)), key=lambda i: results[i].urgency)
    table = overview(review, name_width=44)
    return Panel("Tasks", table, rank=6, order=worst_first[:MOST_TASKS], rest=TASKS, key=key)


def _facts(review: Review) -> str:
    """The line under the title."""
    info, cluster = review.info, review.info.cluster
    attempts = [attempt for result in review.results for attempt in result.attempts]
    devices = {figures.curve.device or "" for figures in review.figures.values()}
    devices |= {attempt.facts.get("gpu", "") for attempt in attempts}
    if cluster is None:
        hosts = {host for attempt in attempts for host in attempt.hosts}
        facts = [f"Logs of {count(len(hosts), 'node')}" if hosts else ""]
    else:
        facts = [time.strftime("Started %H:%M UTC", time.gmtime(info.started_at))]
        if info.ended_at:
            facts.append(f"took {format_duration(info.ended_at - info.started_at)}")
        if cluster.backend == "slurm":
            facts.append(f"partition {clip(cluster.partition, 40)}" if cluster.partition else "")
            facts.append(f"{format_figure(review.node_hours, 3)} node-hours")
    return "  ·  ".join(filter(None, [*facts, listing(sorted(devices - {"", "cpu"}), 2, 40)]))
