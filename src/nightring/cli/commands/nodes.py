import sys
import time
from pathlib import Path

import click

from nightring.cli import common
from nightring.cli.host import host_option


@click.command("nodes")
@click.argument("names", nargs=-1, metavar="[NODE]...")
@click.option(
    "--exclude",
    is_flag=True,
    help="Print only a host list of the nodes with open faults, and exit with 0.",
)
@common.runs_option
@common.site_option
@click.option("--backend", hidden=True, expose_value=False)
@common.json_option
@host_option
def command(
    names: tuple[str, ...], exclude: bool, runs: Path, site_file: Path | None, as_json: bool
) -> None:
    """Show the fleet as it stands, or the histories of some nodes.

    It reads the stored runs, and asks Slurm only which nodes are in service. NODE may be a host
    list. Exits with 1 if a part in service has an open fault, and with 3 if nothing was tested in
    the last seven days.

    \b
      nightring nodes worker-13
      sbatch --exclude="$(nightring nodes --exclude)" train.sh
    """
    from nightring import hostlist
    from nightring.cli import nodes
    from nightring.runs.history import load_fleet
    from nightring.suites.load import load_site
    from nightring.workflows.fleet import overview
    from nightring.workflows.node_history import histories

    if exclude and (names or as_json):
        raise click.UsageError("--exclude prints one host list. Drop the nodes and --json.")
    wanted = hostlist.expand(",".join(names))
    fleet, damaged = load_fleet(runs, load_site(site_file).name)
    for sentence in damaged:
        common.warn(sentence)
    if not fleet.nights:
        common.say(f"No run in {runs} has tested a cluster. Start one, or name --runs.")
    if exclude:
        click.echo(hostlist.compress(fleet.bad_nodes()))
        return
    now = time.time()
    view = overview(fleet, now, wanted)
    past = histories(runs, fleet, wanted, view.state.faults)
    if as_json:
        common.print_json(nodes.as_data(view, past))
    elif wanted:
        for row in view.nodes:
            for line in nodes.node_lines(view, row, past[row.name], now):
                common.echo(line)
    elif fleet.nights:
        for line in nodes.fleet_lines(view, now):
            common.echo(line)
    sys.exit(view.status)
