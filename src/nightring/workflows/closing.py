"""Closing a run's books, and opening them again for its report."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from nightring.analysis import verdicts
from nightring.analysis.ledger.evidence import tested_in
from nightring.analysis.ledger.ledger import Ledger
from nightring.analysis.ledger.state import fleet_state
from nightring.analysis.ledger.untested import why_untested
from nightring.analysis.nights import Night
from nightring.analysis.review import Results, Review
from nightring.analysis.view import acceptance
from nightring.errors import UserError
from nightring.model import Check, FleetState, Grade, Node, RunInfo, unpack
from nightring.runs import catalogue, digest
from nightring.runs.history import ledger_of, load_history
from nightring.runs.store import RunStore
from nightring.workflows import fleet, service


def close(store: RunStore) -> Review:
    """Ask Slurm, carry out a hunt's orders, and store the state of the fleet with the verdict."""
    run, info = store.run, store.run.info
    listed = fleet.ask_slurm(_names(info), store.site) if not info.is_local else []
    if listed and info.cluster:
        store.save_roll(fleet.roll_of(listed, info.cluster.partition, info.cluster.switches))
    digest.save(store)
    tonight, history, previous = (
        digest.load(store.folder, store),
        load_history(store),
        _previous(store),
    )
    ledger = ledger_of(history, tonight, time.time())
    if info.orders.drain or info.orders.recheck:
        service.carry_out(store, ledger)
        listed = fleet.ask_slurm(_names(info), store.site)
    slurm = _stored_nodes(store, ledger) | {entry.node.name: entry.node for entry in listed}
    state = _state(store, ledger, tonight, previous, slurm)
    hunts, network = store.hunt_reports(), store.site.network
    review = Review(run, hunts, tonight, history, previous, network, ledger, state)
    criteria = [c.result for c in acceptance.criteria(review)] if info.is_acceptance else []
    verdict = verdicts.at_close(run, tonight.run, state, criteria)
    review.fleet = replace(state, verdict=verdict)
    store.save_fleet(review.fleet)
    return review


def load_review(store: RunStore) -> Review:
    """As the run closed. One that is open, or stored no state, is shown as far as it is."""
    tonight, history, previous = (
        digest.load(store.folder, store),
        load_history(store),
        _previous(store),
    )
    ledger = ledger_of(history, tonight, store.run.info.ended_at or time.time(), is_live=False)
    state = store.run.fleet or _state(
        store, ledger, tonight, previous, _stored_nodes(store, ledger)
    )
    hunts, network = store.hunt_reports(), store.site.network
    return Review(store.run, hunts, tonight, history, previous, network, ledger, state)


def load_fleet_state(store: RunStore) -> FleetState:
    return store.run.fleet or load_review(store).fleet


def _names(info: RunInfo) -> list[str]:
    return [node.name for node in info.cluster.nodes] if info.cluster else []


def _previous(store: RunStore) -> Results | None:
    for other in catalogue.alike(store, earlier=True):
        with suppress(UserError):  # the history reports what is damaged
            return Results(other.folder.name, other.run, other.hunt_reports())
    return None


def _stored_nodes(store: RunStore, ledger: Ledger) -> dict[str, Node]:
    """They stand in for a Slurm that does not answer."""
    cluster, done = store.run.info.cluster, store.run.service
    nodes = fleet.stored_nodes(ledger) | {n.name: n for n in (cluster.nodes if cluster else ())}
    outcomes = (a.outcome for tried in store.run.attempts.values() for a in tried if a.outcome)
    out = [outcome.node for outcome in outcomes if outcome.node and outcome.node_is_out]
    nodes |= {name: Node(name, "down", usable=False, lost=True) for name in out}
    nodes |= {name: Node(name, "drained", usable=False) for name in done.drained}
    return nodes | {name: Node(name) for name in done.resumed}


def _state(
    store: RunStore,
    ledger: Ledger,
    tonight: Night,
    previous: Results | None,
    slurm: Mapping[str, Node],
) -> FleetState:
    info, observed = store.run.info, tonight.observed
    members = _names(info)
    if info.holds_given_logs or (info.is_local and info.kind == "hunt"):
        members = sorted(tested_in(observed))
    untested = why_untested(store.run, observed, slurm)
    read = observed.names(Check.READ, grade=Grade.PASSED)
    state = fleet_state(
        ledger, slurm, members, untested, read, store.site.min_coverage, tonight.run
    )
    own = {*members, *store.site.exclude, *(unpack(tonight.roll.partition) if tonight.roll else ())}
    faults = (
        replace(
            fault, in_partition=not (own and fault.part.nodes and own.isdisjoint(fault.part.nodes))
        )
        for fault in state.faults
    )
    # A night tells of all that has closed since the night before, in hunts too.
    runs = [night.run for night in ledger.nights if night.order <= tonight.order]
    is_a_night = previous is not None and info.kind == "suite" and previous.name in runs
    since = set(runs[runs.index(previous.name) + 1 :] if previous and is_a_night else runs[-1:])
    closed = [fault for fault in ledger.closed if fault.closed_run in since]
    # One that an earlier run closed, and that has come back since, is no good news.
    again = {(fault.part.whole.name, fault.part.device, fault.topic) for fault in state.faults}
    closed = [
        fault
        for fault in closed
        if fault.closed_run == tonight.run
        or (fault.part.whole.name, fault.part.device, fault.topic) not in again
    ]
    return replace(state, faults=tuple(faults), closed=tuple(closed))
