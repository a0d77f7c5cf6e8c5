from pathlib import Path

import click

from nightring.cli import common
from nightring.cli.host import host_option


@click.command("resume")
@common.stored_run_options
@host_option
def command(run: str | None, runs: Path, as_json: bool) -> None:
    """Carry on with a run whose coordinator died.

    Adopts the jobs that are running, collects those that have ended, and submits the rest.
    RUN is a run's folder or id; the default is the latest. Exits as `run` does.

    \b
      nightring resume
    """
    from nightring.cli import open_runs, progress, show
    from nightring.runs import catalogue
    from nightring.workflows.run import run_to_completion

    store = catalogue.find(runs, run)
    open_runs.check_owner(store)
    open_runs.warn_if_upgraded(store)
    show.print_and_exit(store, as_json, run_to_completion(store, common.say, progress.announced))
