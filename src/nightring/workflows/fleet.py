"""The fleet as it stands: its faults against Slurm's present word, and accepting one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nightring.analysis import faults
from nightring.analysis.fleet import Fleet, State
from nightring.analysis.trends.nights import unpack
from nightring.errors import SchedulerError, UserError, nearest
from nightring.hostlist import natural
from nightring.model import Fault, FleetState
from nightring.runs import catalogue
from nightring.runs.history import load_fleet, save_acceptance
from nightring.schedulers import client

_ASK_FOR_S = 15.0  # the stored runs stand in for a Slurm that does not answer


@dataclass(frozen=True)
class NodeRow:
    name: str
    state: State
    in_service: bool
    last_tested: float | None


@dataclass(frozen=True)
class Overview:
    fleet: Fleet
    state: FleetState  # its coverage is of the last seven days
    nodes: list[NodeRow]

    @property
    def status(self) -> int:
        if any(fault.fails_the_night for fault in self.state.faults):
            return 1
        return 0 if self.state.tested or self.state.faults else 3


def _in_service(fleet: Fleet, ask_slurm: bool) -> tuple[dict[str, bool], bool]:
    """By node, and for the nodes that are not listed."""
    latest = {night.partition: night for night in fleet.nights if night.members}
    stored: dict[str, bool] = {}
    for night in sorted(latest.values(), key=lambda night: night.order):
        stored |= dict.fromkeys(unpack(night.members), True)
        stored |= dict.fromkeys(night.out_of_service, False)
    try:
        listed = client.list_nodes(limit_s=_ASK_FOR_S) if ask_slurm and stored else []
    except SchedulerError:
        listed = []
    now = {entry.node.name: entry.node.in_service for entry in listed}
    # A Slurm that knows none of the nodes is another cluster's. Otherwise, one it lacks is gone.
    return (stored, True) if now.keys().isdisjoint(stored) else (now, False)


def standing_faults(fleet: Fleet, ask_slurm: bool) -> list[Fault]:
    return fleet.with_service(*_in_service(fleet, ask_slurm and bool(fleet.faults)))


def state_after(fleet: Fleet, previous_at: float | None, ask_slurm: bool) -> FleetState:
    """As the latest of its nights leaves it."""
    is_live = fleet.nights[-1].origin == "cluster"
    return fleet.after_run(standing_faults(fleet, ask_slurm and is_live), previous_at)


def overview(fleet: Fleet, now: float, only: Sequence[str] = ()) -> Overview:
    """Of the whole fleet, or of some nodes and their own faults."""
    in_service, unlisted = _in_service(fleet, ask_slurm=True)
    names, standing = sorted(fleet.members, key=natural), fleet.with_service(in_service, unlisted)
    if unknown := [n for n in only if n not in fleet.members and n not in fleet.last_tested]:
        raise UserError(f"no stored run has a node {unknown[0]!r}. {nearest(unknown[0], names)}")
    if only:
        names, standing = list(only), [fault for fault in standing if fault.part.name in only]
    states, recent = fleet.states(names, now), fleet.recently_tested(now)
    rows = [
        NodeRow(name, states[name], in_service.get(name, unlisted), fleet.tested_at(name))
        for name in names
    ]
    warnings = (replace(w, nodes=tuple(n for n in w.nodes if n in states)) for w in fleet.warnings)
    state = FleetState(
        tuple(standing),
        suspects={node: since for node, since in fleet.suspects.items() if node in states},
        tested=tuple(name for name in names if name in recent),
        untested=tuple(name for name in names if name not in recent),
        warnings=tuple(warning for warning in warnings if warning.nodes),
    )
    return Overview(fleet, state, rows)


def accept_faults(
    runs: Path, name: str, reason: str, run: str | None, until: float | None
) -> list[Fault]:
    """The open faults of a node or a switch, or those of the fabric. None if it has no fault."""
    fleet, _ = load_fleet(runs, catalogue.find(runs, run).run.info.site if run else None)
    named = [f for f in fleet.faults if name == f.part.name or name == f.part.kind == "fabric"]
    taken = [fault for fault in named if fault.accepted is None or fault.accepted_until != until]
    if named and not taken:
        raise UserError(f"the fault of {name} has been accepted already: {named[0].accepted}")
    for fault in taken:
        night = next(night for night in fleet.nights if night.run == fault.last_run)
        series = faults.series_of(night.site, fault)
        save_acceptance(runs, name, series, night, reason, until)
    return [replace(fault, accepted=reason, accepted_until=until) for fault in taken]
