from pathlib import Path

import click

from nightring.cli import common
from nightring.cli.host import host_option


@click.command("report")
@common.stored_run_options
@host_option
def command(run: str | None, runs: Path, as_json: bool) -> None:
    """Write a run's CSV, plots and PDF again, from its stored figures.

    RUN is a run's folder or id; the default is the latest. Exits as `run` did.

    \b
      nightring report runs/latest
    """
    from nightring.cli import show
    from nightring.runs import catalogue
    from nightring.workflows.report import rewrite_report

    store = catalogue.find(runs, run)
    show.print_and_exit(store, as_json, rewrite_report(store))
