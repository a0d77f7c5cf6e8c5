"""Faults in sentences, the same for the terminal, the report and the notices."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

from nightring import hostlist, node_commands
from nightring.analysis.faults import QUIET_DAYS
from nightring.model import READINGS, Fault, FleetState, Health, Node, NodeWarning
from nightring.units import DAY, count, format_date
from nightring.wording import clip, command_word, hosts, listing


def subject(fault: Fault) -> dict[str, str | None]:
    part = fault.part
    return {
        "kind": fault.kind,
        "node": part.name if part.kind == "node" else None,
        "device": fault.device,
        "switch": part.name if part.kind == "switch" else None,
    }


def finding_kind(fault: Fault) -> Literal["node", "switch", "islands", "line-rate"]:
    if fault.part.kind != "fabric":
        return fault.part.kind
    if fault.failed[0].test in READINGS:
        return "switch"  # with no topology, it has no name
    return "islands" if fault.kind == "islands" else "line-rate"


def name(fault: Fault) -> str:
    part = "the fabric" if fault.part.kind == "fabric" else fault.part.name
    return f"{fault.device} of {part}" if fault.device not in (None, "nvlink") else part


def part(fault: Fault) -> str:
    """For a table."""
    name = "fabric" if fault.part.kind == "fabric" else clip(fault.part.name, 60)
    return f"{name} {fault.device}" if fault.device else name


def _only_counters(fault: Fault) -> bool:
    return all(row.test == "counters" for row in fault.failed)


def standing(fault: Fault) -> str:
    if fault.accepted is not None:
        return f"accepted {until(fault.accepted_until)}: {fault.accepted}"
    return "in service" if fault.in_service else "out of service"


def since(fault: Fault, now: float) -> str:
    days = round((now - fault.since) / DAY)
    age = count(days, "day") if days > 0 else "under a day"
    return f"since {format_date(fault.since)} ({age})"


def in_run(fault: Fault, run: str, now: float, state: FleetState, is_back: bool = False) -> str:
    """One line: what is wrong, since when, and what this run could say of it."""
    words = [fault.text]
    if fault.first_run != run:
        lead = "It has got worse, and is open" if fault.news_run == run else "Open"
        lead = "Its acceptance has expired. Open" if fault.expired_run == run else lead
        words.append(f"{lead} {since(fault, now)}.")
    if not fault.in_service and fault.last_run == run:
        words.append("It is out of service.")
    elif not fault.in_service:
        words.append("It is out of service, so it fails nothing.")
    elif is_back:
        words.append("It is back in service, and has not passed.")
    elif fault.last_run != run and _only_counters(fault):
        words.append(f"It was last seen on {format_date(fault.last_at)}.")
    elif fault.last_run != run and fault.part.kind == "node":
        was_tested = fault.part.name in state.tested
        words.append("This run did not clear it." if was_tested else "This run did not test it.")
    return " ".join(words)


def advice(fault: Fault) -> str:
    if _only_counters(fault):
        return f"{fault.blame.advice} The fault closes after {QUIET_DAYS} quiet days."
    return fault.blame.advice


def commands(faults: Iterable[Fault], run_id: str) -> list[tuple[str, str]]:
    """What to do about the nodes that have open faults: each command, after what it is for."""
    own = [f for f in faults if f.part.kind == "node" and command_word(f.part.name, "")]
    working = {fault.part.name for fault in own if fault.fails_the_night}
    out = {fault.part.name for fault in own if not fault.in_service}
    found = []
    if working:
        nodes = shlex.quote(hostlist.compress(working))
        found += [
            ("To avoid, give sbatch", f"--exclude={nodes}"),
            ("To drain", shlex.join(node_commands.drain(working, run_id))),
            ("After the repair", f"nightring hunt --nodes {nodes}"),
        ]
    if out:
        recheck = f"nightring hunt --recheck --resume --nodes {shlex.quote(hostlist.compress(out))}"
        found.append(("After the repair of drained nodes", recheck))
    return found


def recovery(fault: Fault) -> str:
    what = "has quiet counters" if _only_counters(fault) else "passed the test that it had failed"
    return f"{name(fault)} {what} ({fault.kind} since {format_date(fault.since)})."


def warning(found: NodeWarning, nodes: Collection[str] = ()) -> str:
    """For all of its nodes, or for these."""
    return f"{hosts(nodes or found.nodes, 120)}: {found.text}."


def unseen(healths: Iterable[tuple[Health, Collection[str]]]) -> str:
    """How much of the nodes could not be read. Each job's health comes with its nodes."""
    lacking, nodes = defaultdict[str, set[str]](set), set[str]()
    for health, of_job in healths:
        nodes.update(of_job)
        for what, names in health.unseen.items():
            lacking[what].update(names)
    by_count = defaultdict[int, list[str]](list)
    for what, without in lacking.items():
        by_count[len(without)].append(what)
    parts = [
        f"{listing(whats, len(whats))} on {number:,} of {count(len(nodes), 'node')}"
        for number, whats in sorted(by_count.items(), reverse=True)
    ]
    return f"Not visible, and so not judged: {'; '.join(parts)}." if parts else ""


def until(expiry: float | None) -> str:
    return f"until the end of {format_date(expiry - 1)}" if expiry else "until it gets worse"


def acceptance(fault: Fault) -> str:
    why = clip(fault.accepted or "", 120)
    return f"Accepted {until(fault.accepted_until)} ({why}): {fault.text}"


def tally(state: FleetState) -> str:
    parts = [count(len(state.open), "open fault") if state.open else "No open fault"]
    if out := sum(not fault.in_service for fault in state.open):
        parts.append(f"{out:,} out of service")
    if accepted := len(state.faults) - len(state.open):
        parts.append(f"{accepted:,} accepted")
    return ", ".join(parts)


def coverage(state: FleetState) -> str:
    nodes = count(len(state.tested) + len(state.untested), "node")
    return f"{len(state.tested):,} of {nodes} tested"


def why_unusable(nodes: Collection[Node]) -> str:
    kinds = ("reserved" if node.is_reserved else "down or drained" for node in nodes)
    return ", or ".join(sorted(set(kinds)))
