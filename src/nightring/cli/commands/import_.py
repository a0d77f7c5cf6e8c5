from datetime import datetime
from pathlib import Path

import click

from nightring.cli import common


@click.command("import")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--date",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="The night that they are from.  [default: by the logs, else by their files]",
)
@click.option(
    "--collective",
    metavar="NAME",
    help="The collective of tables that do not name theirs, such as all_reduce.",
)
@click.option(
    "--benchmark",
    metavar="NAME",
    help="The benchmark whose history they are.  [default: by each file's name]",
)
@common.runs_option
@common.site_option
@common.json_option
def command(
    logs: tuple[str, ...],
    date: datetime | None,
    collective: str | None,
    benchmark: str | None,
    runs: Path,
    site_file: Path | None,
    as_json: bool,
) -> None:
    """Store logs from your own scripts as one run, with its report.

    Each log becomes a task, and is compared with earlier logs of the same name less any job id or
    date. A folder is read whole. Importing a log twice for one date stores it once. Exits with 0
    if all is healthy, 1 on a finding, 2 if there is nothing to import, and 3 if a log had to be
    left out.

    \b
    Example:
      nightring import logs/2026-03-02/ --date 2026-03-02
    """
    from nightring.analysis.logs.parse_banner import check_collective
    from nightring.cli import show
    from nightring.suites.load import load_site
    from nightring.workflows.importer import import_logs

    site, collective = load_site(site_file), check_collective(collective)
    store, summary = import_logs(logs, runs, site, common.warn, date, collective, benchmark)
    show.print_and_exit(store, as_json, summary)
