from pathlib import Path
from typing import TYPE_CHECKING

import click

from nightring.cli.common import (
    Omissions,
    echo,
    json_option,
    print_json,
    runs_option,
    site_for_runs_option,
)
from nightring.cli.host import host_option
from nightring.wording import plain

if TYPE_CHECKING:
    from nightring.analysis.trends.compare import Pair


@click.command("compare")
@click.argument("old", metavar="RUN")
@click.argument("new", metavar="RUN")
@runs_option
@site_for_runs_option
@json_option
@host_option
def command(old: str, new: str, runs: Path, as_json: bool) -> None:
    """Show two runs side by side: verdicts, figures, software, settings and nodes.

    RUN is a run's folder, its id, the start or end of its id, or `latest`. Changes are from the
    first to the second. Nothing is judged, so the exit status is 0 whatever differs. It is 3 if
    a run has lost the figures of a task.

    \b
    Example:
      nightring compare 20260301 latest
    """
    from nightring.analysis import verdicts
    from nightring.analysis.trends.compare import compare, sides
    from nightring.runs import catalogue, digest

    stores = catalogue.find(runs, old), catalogue.find(runs, new)
    omissions, both = Omissions(), []
    for store in stores:
        night = digest.load(store.folder, store)
        levels = {
            task: {(probe, nodes): busbw for probe, nodes, busbw, _ in report.levels()}
            for task, report in store.hunt_reports().items()
        }
        both.append(list(sides(store.run, night.readings, levels)))
        for task in night.lost:
            omissions.warn(f"{store.folder} has lost the figures of {task}. Restore its files.")
    pairs = compare(*both)
    if as_json:
        tasks = [_as_data(pair) for pair in pairs]
        print_json({"old": str(stores[0].folder), "new": str(stores[1].folder), "tasks": tasks})
        omissions.exit_if_any()
        return
    for label, store in zip(("Old", "New"), stores, strict=True):
        note = ", on CPUs" if store.run.on_cpus else ""
        heading = (
            f"{store.folder.name} on {store.run.info.site}{note}: {verdicts.of_run(store.run)}"
        )
        echo(f"{label}: {heading}")
    _print_figures(pairs)
    _print_changes(pairs)
    omissions.exit_if_any()


def _as_data(pair: "Pair") -> dict[str, object]:
    from dataclasses import asdict

    return {
        "old": pair.old and {"name": pair.old.task.name, "verdict": pair.old.verdict},
        "new": pair.new and {"name": pair.new.task.name, "verdict": pair.new.verdict},
        "figures": [asdict(figure) | {"change": figure.change} for figure in pair.figures],
        "changes": [{"name": c.name, "old": c.old, "new": c.new} for c in pair.changes],
    }


def _print_figures(pairs: list["Pair"]) -> None:
    from nightring.analysis.trends.series import UNITS, label
    from nightring.units import format_figure

    rows = [["Task", "", "Old", "New", "Change"]]
    for pair in pairs:
        verdicts = (side.verdict if side else "-" for side in (pair.old, pair.new))
        rows.append([plain(pair.name), "verdict", *verdicts, ""])
        for figure in pair.figures:
            what = f"{label(figure.collective, figure.metric, figure.size)}, {UNITS[figure.metric]}"
            if figure.nodes:
                split = f" on {figure.rails} rails" if figure.rails else ""
                what = f"{'a good pair' if figure.nodes > 1 else 'a node alone'}{split}: {what}"
            values = (format_figure(value) if value else "-" for value in (figure.old, figure.new))
            change = "" if figure.change is None else f"{figure.change:+.1%}"
            rows.append(["", plain(what), *values, change])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo()
    for row in rows:
        cells = (f"{c:{side}{width}}" for c, side, width in zip(row, "<<>>>", widths, strict=True))
        click.echo("  ".join(cells).rstrip())


def _print_changes(pairs: list["Pair"]) -> None:
    both = [pair for pair in pairs if pair.old and pair.new]
    where: dict[str, list[str]] = {}
    for pair in both:
        for change in pair.changes:
            where.setdefault(str(change), []).append(pair.name)
    if where:
        click.echo("\nWhat changed:")
    else:
        same = "No recorded version, setting or node differs."
        click.echo(f"\n{same if both else 'The runs have no task in common.'}")
    for text, names in where.items():
        tasks = "" if len(names) == len(both) else f" ({', '.join(names)})"
        echo(f"  {text}{tasks}")
