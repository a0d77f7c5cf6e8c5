from pathlib import Path

import click

from nightring.cli import common
from nightring.cli.host import host_option


@click.command("status")
@click.option("--follow", "-f", "following", is_flag=True, help="Show its progress until it ends.")
@common.stored_run_options
@host_option
def command(run: str | None, following: bool, runs: Path, as_json: bool) -> None:
    """Show where a run stands, from its files alone.

    RUN is a run's folder or id; the default is the latest. Exits as `run` did, or with 3 while
    the run is open.

    \b
      nightring status --follow
    """
    from nightring.cli import open_runs, progress, show
    from nightring.runs import catalogue
    from nightring.workflows.run import follow

    store = catalogue.find(runs, run)
    open_runs.warn_if_upgraded(store)
    if following:
        follow(store, progress.progress)
    show.print_and_exit(store, as_json)
