"""The fleet as the nights have left it: its faults, its suspects, and what was tested when."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import Literal

from nightring.analysis import faults
from nightring.analysis.locate import evidence
from nightring.analysis.trends.nights import ACROSS, Acceptance, FleetNight, unpack
from nightring.hostlist import in_order, natural
from nightring.model import Fault, FleetState, Memory, NodeWarning, Part, Suspicion
from nightring.units import DAY

State = Literal["healthy", "suspect", "bad", "untested"]
MapState = State | Literal["drained"]
RECENT_DAYS = 7  # a node that was not tested in these counts as untested
OFFENDER_DAYS = 30
_JUST_PASSED_S = DAY / 2


class Fleet:
    """`nights` are those of one site, oldest first. A run on one machine stands alone.

    With `now`, acceptances that have expired since the last night no longer hold.
    """

    def __init__(
        self, nights: Sequence[FleetNight], accepted: Sequence[Acceptance] = (), now: float = 0.0
    ) -> None:
        self.nights = [night for night in nights if night.origin != "local"]
        if nights and nights[-1].origin == "local":
            self.nights = [nights[-1]]
        self.accepted = accepted
        self.all_faults = [
            faults.unaccepted(fault) if faults.has_expired(fault, now) else fault
            for fault in faults.over_nights(self.nights, accepted)
        ]
        self.faults = [fault for fault in self.all_faults if fault.closed_at is None]

    def bad_nodes(self, accepted_too: bool = False) -> set[str]:
        counted = (fault for fault in self.faults if accepted_too or fault.accepted is None)
        return {fault.part.name for fault in counted if fault.part.kind == "node"}

    @cached_property
    def last_tested(self) -> dict[str, FleetNight]:
        """For each node, the latest night that tested it across the network."""
        latest: dict[str, FleetNight] = {}
        for night in reversed(self.nights):
            latest |= dict.fromkeys(night.tested.difference(latest), night)
        return latest

    def tested_at(self, node: str) -> float | None:
        return self.last_tested[node].at if node in self.last_tested else None

    def least_recently_tested(self, nodes: Iterable[str]) -> list[str]:
        """The nodes, with those that were never tested first. Equal ones keep their order."""
        return sorted(nodes, key=lambda node: self.tested_at(node) or 0.0)

    def overdue(self, nodes: Iterable[str], now: float) -> list[str]:
        """Those that have been in the partition, and untested, for RECENT_DAYS. Oldest first."""
        start = now - RECENT_DAYS * DAY + DAY / 24  # nights do not begin on the second
        earlier = {night.members for night in self.nights if night.at <= start}
        known = set[str]().union(*map(unpack, earlier))
        late = (node for node in nodes if node in known and (self.tested_at(node) or 0) <= start)
        return self.least_recently_tested(late)

    @cached_property
    def suspicion(self) -> dict[str, Suspicion]:
        """The evidence that the next hunt starts from."""
        real = [night for night in self.nights if night.origin != "logs"]
        held = evidence.carried((_Paired(night), night.suspicion) for night in real)
        for row in (row for fault in self.faults for row in fault.failed if row.test == "pairs"):
            node = row.part.name
            if node not in held or held[node].total < evidence.RAISED:
                held[node] = evidence.of_open_fault(row.result)
        return held

    @cached_property
    def warnings(self) -> list[NodeWarning]:
        """Those of each node's latest snapshot. Each has the date on which it first showed."""
        since: dict[tuple[str, str, str | None, str], float] = {}
        for night in self.nights:
            if not (since or night.warnings):
                continue
            read = night.nodes_in("snapshot")
            shown = [(n, w.kind, w.device, w.text) for w in night.warnings for n in w.nodes]
            kept = {key: at for key, at in since.items() if key[0] not in read}
            since = kept | {key: since.get(key, night.at) for key in shown}
        alike = defaultdict[tuple[str, str | None, str], dict[str, float]](dict)
        for (node, kind, device, text), at in since.items():
            if node in self.members:
                alike[kind, device, text][node] = at
        return [
            NodeWarning(*key, in_order(nodes), min(nodes.values())) for key, nodes in alike.items()
        ]

    @cached_property
    def suspects(self) -> dict[str, float]:
        """The nodes that their latest hunt found evidence against, but no proof; and when."""
        latest = evidence.carried(
            (_Paired(night), dict.fromkeys(night.nodes_in("pairs", result="suspect"), night.at))
            for night in self.nights
        )
        nodes = latest.keys() - self.bad_nodes(accepted_too=True)
        return {node: latest[node] for node in sorted(nodes, key=natural)}

    @cached_property
    def members(self) -> set[str]:
        """The nodes of each partition as it last was, and any other that has a fault."""
        latest = {night.partition: night.members for night in self.nights if night.members}
        listed = set[str]().union(*map(unpack, latest.values())) or self.last_tested.keys()
        return self.bad_nodes(accepted_too=True).union(listed)

    def recently_tested(self, now: float) -> set[str]:
        start = now - RECENT_DAYS * DAY
        return {node for node, night in self.last_tested.items() if night.at >= start}

    def states(self, nodes: Iterable[str], now: float) -> dict[str, State]:
        bad, passed = self.bad_nodes(accepted_too=True), dict[str, set[str]]()
        recent = self.recently_tested(now)
        found: dict[str, State] = {}
        for node in nodes:
            night = self.last_tested.get(node)
            if node in bad:
                found[node] = "bad"
            elif night is None or node not in recent:
                found[node] = "untested"
            else:
                if night.run not in passed:
                    passed[night.run] = _cleared(night) - self.suspects.keys()
                found[node] = "healthy" if node in passed[night.run] else "suspect"
        return found

    def nights_of(self, node: str, most: int) -> list[tuple[FleetNight, MapState]]:
        """How a node did in each of the latest runs."""
        return [(night, _state_in(night, node)) for night in self.nights[-most:]]

    def repeat_offenders(self, start: float) -> dict[str, list[tuple[float, str]]]:
        """The nodes that went wrong twice or more since `start`: when, and how. The worst first.

        One fault counts once, however many runs find it.
        """
        times = defaultdict[str, dict[str, tuple[float, str]]](dict)  # by node, then by run
        lasting = [f for f in self.all_faults if (f.closed_at or start) >= start]
        for fault in (fault for fault in lasting if fault.part.kind == "node"):
            times[fault.part.name].setdefault(fault.first_run, (fault.since, fault.kind))
        for night in (night for night in self.nights if night.at >= start):
            # A rank that stopped or crashed opens no fault, but it counts here.
            for row in (row for row in night.faults if not row.blame):
                own = (fault for fault in lasting if fault.part == row.part)
                if not any(f.since <= night.at <= (f.closed_at or night.at) for f in own):
                    times[row.part.name].setdefault(night.run, (night.at, row.result))
        worst_first = sorted(times, key=lambda node: (-len(times[node]), natural(node)))
        return {node: sorted(times[node].values()) for node in worst_first if len(times[node]) > 1}

    def just_passed(self, nodes: Iterable[str], now: float) -> list[str]:
        """Those that can be the measure of another node."""
        recent = (node for node in nodes if (self.tested_at(node) or 0) >= now - _JUST_PASSED_S)
        return [node for node, state in self.states(recent, now).items() if state == "healthy"]

    def memory(self, nodes: Collection[str], fabric: Part, now: float) -> Memory:
        """For a hunt that may get any of these nodes."""
        levels = defaultdict[str, list[float]](list)
        for night in (night for night in self.nights if night.at >= now - RECENT_DAYS * DAY):
            for group in night.others:
                if group.test == "islands" and group.holds(fabric.name) and group.busbw:
                    levels[group.probe].append(group.busbw)
        failed = (row for fault in self.faults for row in fault.failed)
        return Memory(
            len(self.nights[:-1]),  # the last is the hunt's own
            {node: self.suspicion[node] for node in nodes if node in self.suspicion},
            tuple(dict.fromkeys(row.part.name for row in failed if row.test == "uplink")),
            {probe: median(figures) for probe, figures in levels.items()},
        )

    def with_service(self, in_service: Mapping[str, bool], unlisted: bool) -> list[Fault]:
        """The open and accepted faults, the worst first. `unlisted` is for the other nodes."""
        marked = (
            replace(fault, in_service=in_service.get(fault.part.name, unlisted))
            if fault.part.kind == "node"
            else fault
            for fault in self.faults
        )
        return sorted(marked, key=_urgency)

    def after_run(self, standing: Sequence[Fault], previous_at: float | None) -> FleetState:
        """The state that the latest night leaves. `previous_at` is when the run before it began."""
        tonight, again = self.nights[-1], {fault.key for fault in standing}
        recovered = (
            fault
            for fault in self.all_faults
            if fault.closed_at is not None
            and (fault.closed_run == tonight.run or fault.closed_at > (previous_at or tonight.at))
            and fault.key not in again
        )
        tested = tonight.tested
        return FleetState(
            tuple(standing),
            tuple(recovered),
            self.suspects,
            in_order(tested),
            tuple(node for node in unpack(tonight.members) if node not in tested),
            tuple(self.warnings),
        )


class _Paired:
    """The nodes that a night's hunts tested in pairs, for asking about a few of them."""

    def __init__(self, night: FleetNight) -> None:
        self.groups = [group for group in night.others if group.test == "pairs"]
        self.blamed = {row.part.name for row in night.faults if row.test == "pairs"}

    def __contains__(self, node: object) -> bool:
        return node in self.blamed or any(group.holds(str(node)) for group in self.groups)


def _cleared(night: FleetNight) -> set[str]:
    """A hunt's word on a node counts before that of a benchmark on many nodes."""
    in_hunt = night.nodes_in("pairs", result="passed")
    doubted = night.nodes_in(*ACROSS, result="unclear") - in_hunt
    doubted |= night.nodes_in("alone", "one-node", "snapshot", result="unclear")
    return night.nodes_in(*ACROSS, result="passed") - doubted


def _state_in(night: FleetNight, node: str) -> MapState:
    if any(row.part.name == node and row.blame for row in night.faults):
        return "bad"
    results = {group.result for group in night.others if group.test in ACROSS and group.holds(node)}
    if results:
        return "healthy" if "passed" in results and "suspect" not in results else "suspect"
    return "drained" if node in night.out_of_service else "untested"


def _urgency(fault: Fault) -> tuple[object, ...]:
    scope = ("fabric", "switch", "node").index(fault.part.kind)
    # Counters alone have cost nothing yet.
    loss = fault.loss or (0.0 if fault.failed[0].test == "counters" else 1.0)
    quiet = fault.accepted is not None, not fault.in_service
    return quiet, scope, -round(loss, 2), natural(fault.part.name)
