import sys
from datetime import datetime
from itertools import chain
from pathlib import Path

import click

from nightring.cli.common import (
    Omissions,
    json_option,
    print_json,
    runs_option,
    site_for_runs_option,
)
from nightring.cli.host import host_option
from nightring.errors import UserError


@click.command("history")
@click.option("--task", metavar="NAME", help="Only this task, or this benchmark's tasks.")
@click.option(
    "--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Only from this date."
)
@runs_option
@site_for_runs_option
@json_option
@host_option
def command(task: str | None, since: datetime | None, runs: Path, as_json: bool) -> None:
    """Print every stored measurement as CSV, oldest run first.

    Imported runs are included, and so are failed tasks: see the column `verdict`. Exits with 3 if a
    run is damaged, after the rows that could be read, and with 2 if there is no row to print.

    \b
    Examples:
      nightring history > history.csv
      nightring history --task all-reduce --since 2026-03-01
    """
    from nightring.analysis.logs.measurements import write_csv
    from nightring.analysis.report.rows import HISTORY_COLUMNS
    from nightring.workflows.history import stored_rows

    omissions = Omissions()
    rows = stored_rows(runs, task, since.date().isoformat() if since else "", omissions.warn)
    if (first := next(rows, None)) is None:
        if task or since:
            raise UserError(f"no measurements in {runs} match. Leave out --task or --since.")
        raise UserError(f"no measurements in {runs}. Start a run, or name the folder with --runs.")
    if as_json:
        print_json([first, *rows])
    else:
        write_csv(sys.stdout, chain([first], rows), HISTORY_COLUMNS)
    omissions.exit_if_any()
