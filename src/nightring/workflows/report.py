"""Assembling a run's report: reading all that it needs, and writing its files."""

import shutil
from contextlib import suppress

from nightring import files
from nightring.analysis.report.sources import Sources
from nightring.analysis.review import Results, Review
from nightring.analysis.summary import Summary, summarise
from nightring.driver.launch import command_line
from nightring.errors import UserError
from nightring.model import FleetState
from nightring.runs import catalogue, digest, figures, snapshots
from nightring.runs.history import load_history
from nightring.runs.store import RunStore
from nightring.workflows import fleet
from nightring.workflows.node_history import histories


def load_review(store: RunStore, closing: bool = False) -> Review:
    """A run that is `closing` first stores the fleet's state, on which its verdict depends."""
    tonight, history = digest.load(store.folder, store), load_history(store)
    previous = _previous(store)
    state = store.run.fleet
    if closing or state is None:
        since = previous.info.started_at if previous and previous.info.kind == "suite" else None
        state = fleet.state_after(history.fleet(tonight), since, ask_slurm=closing)
    if closing:
        store.save_fleet(state)
    hunts, network = store.hunt_reports(), store.site.network
    return Review(store.run, hunts, tonight, history, previous, network, state)


def load_fleet_state(store: RunStore) -> FleetState:
    return store.run.fleet or load_review(store).fleet


def _previous(store: RunStore) -> Results | None:
    for other in catalogue.alike(store, earlier=True):
        with suppress(UserError):  # the history reports what is damaged
            return Results(other.folder.name, other.run, other.hunt_reports())
    return None


def load_summary(store: RunStore) -> Summary:
    return summarise(load_review(store))


def rewrite_report(store: RunStore) -> Summary:
    review = load_review(store)
    write_report(store, review, summary := summarise(review))
    return summary


def write_report(store: RunStore, review: Review, summary: Summary) -> None:
    from nightring.analysis.report.render import PLOT_PREFIXES, render  # matplotlib is slow to load

    plots, written = store.folder / "plots", set()
    for name, content in render(review, summary, _sources(store, review)):
        files.write(store.folder / name, content)
        written.add(store.folder / name)
    plots.mkdir(exist_ok=True)
    for stale in set(plots.glob("*.svg")) - written:
        if stale.name.startswith(PLOT_PREFIXES):
            stale.unlink(missing_ok=True)


def _sources(store: RunStore, review: Review) -> Sources:
    from nightring.analysis.report import node_pages

    info, stored = store.run.info, figures.StoredFigures(store)
    logs = stored.by_task()
    if stored.csv_is_damaged:
        shutil.copy(store.folder / figures.CSV, store.folder / f"{figures.CSV}.damaged")
        note = f"{figures.CSV} was damaged, and is kept as {figures.CSV}.damaged"
        next(iter(logs.values())).warnings.append(note)
    commands = {
        task.name: command_line(
            task.launch, 2 if task.kind == "hunt" else task.nodes, info.cluster.backend
        )
        for task in info.tasks
        if task.launch and info.cluster
    }
    kept = {path.relative_to(store.folder).as_posix() for path in store.folder.glob("tasks/*/*/*")}
    faulty = node_pages.faulty_nodes(review)
    nodes = histories(
        store.folder.parent, review.memory, faulty, review.fleet.faults, node_pages.MOST_RUNS
    )
    names = (
        [node.name for node in info.cluster.nodes] if info.cluster and info.is_acceptance else []
    )
    read = snapshots.of_run(store, names) if names else {}
    return Sources(logs, kept, commands, nodes, {n: read[n].latest for n in names if n in read})
