from pathlib import Path

import click

from nightring.cli import common
from nightring.cli.host import host_option


@click.command("cancel")
@common.stored_run_options
@host_option
def command(run: str | None, runs: Path, as_json: bool) -> None:
    """End a run's jobs, and no others, and write its report.

    RUN is a run's folder or id; the default is the latest. Works whether or not the run's
    coordinator is alive. Exits as the run does: with 3, or with 1 if it already had a finding.

    \b
      nightring cancel
    """
    from nightring.cli import open_runs, show
    from nightring.runs import catalogue, lock
    from nightring.workflows.run import cancel

    store = catalogue.find(runs, run)
    if store.run.info.ended_at is None:
        if not lock.is_driven(store.folder):  # or else its coordinator ends the jobs
            open_runs.check_owner(store)
        cancel(store, common.say)
    else:
        common.say("That run had already ended.")
    show.print_and_exit(store, as_json)
