import sys
from itertools import chain

import click

from nightring.cli.common import Omissions, json_option, print_json, warn
from nightring.errors import UserError


@click.command("parse")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--collective",
    metavar="NAME",
    help="The collective of tables that do not name theirs, such as all_reduce.",
)
@json_option
def command(logs: tuple[str, ...], collective: str | None, as_json: bool) -> None:
    """Print the measurements in logs as CSV.

    Reads the text or JSON output of nccl-tests and rccl-tests, gzipped or not. A folder is read
    whole, and - is standard input. What cannot be read is a warning on stderr. Exits with 3 if a
    log had to be left out, whole or in part, and with 2 if no log holds a measurement.

    \b
    Examples:
      nightring parse logs/ > measurements.csv
      srun all_reduce_perf -b 8 -e 8G -f 2 | nightring parse -
    """
    from nightring.analysis.logs.measurements import rows_of_files, write_csv

    omissions = Omissions()
    rows = rows_of_files(logs, collective, warn, omissions.warn)
    if (first := next(rows, None)) is None:
        raise UserError(f"no measurements in {', '.join(logs[:3])}{' ...' if logs[3:] else ''}.")
    if as_json:
        print_json([first, *rows])
    else:
        write_csv(sys.stdout, chain([first], rows))
    omissions.exit_if_any()
