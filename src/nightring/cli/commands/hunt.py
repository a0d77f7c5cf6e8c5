from dataclasses import replace
from pathlib import Path

import click

from nightring.cli import common
from nightring.cli.host import host_option

_LIVE = ("nodes", "job", "here", "suite", "rounds", "all_pairs", "drain", "recheck", "resume")
_CLASHES = {
    "first_logs": _LIVE,
    "all_pairs": ("rounds",),
    "recheck": ("job", "here", "drain"),
    "job": ("nodes", "here"),
    "here": ("nodes",),
}
_NEEDS = {
    "more_logs": "first_logs",
    "topology": "first_logs",
    "resume": "recheck",
    "repaired": "nodes",
}


@click.command("hunt")
@click.argument("more_logs", nargs=-1, metavar="")
@click.option(
    "--nodes",
    metavar="HOSTLIST",
    help="The nodes to test; one or two get healthy partners.  [default: the idle ones]",
)
@click.option("--job", metavar="ID", help="Test the nodes of that Slurm job, once they are free.")
@click.option("--here", is_flag=True, help="Test this job's own nodes, and submit nothing.")
@click.option(
    "--suite",
    metavar="SUITE",
    help="Test pairs with its first benchmark.  [default: an all-reduce, by nccl-tests or JAX]",
)
@click.option(
    "--rounds",
    type=click.IntRange(2),
    metavar="N",
    help="Run N rounds, to catch nodes that are only slow at times.  [default: 2 to 4]",
)
@click.option("--all-pairs", is_flag=True, help="Test every pair, in about a round per node.")
@click.option(
    "--from",
    "first_logs",
    multiple=True,
    metavar="LOG...",
    help="Run nothing: judge these two-node logs, or folders of them.",
)
@click.option(
    "--topology",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="With --from: the output of `scontrol show topology`, so that switches can be named.",
)
@click.option("--drain", is_flag=True, help="Drain confirmed nodes, up to the site's max_drain.")
@click.option(
    "--recheck", is_flag=True, help="Test --nodes even if drained, or those that nightring drained."
)
@click.option("--resume", is_flag=True, help="With --recheck: return healthy nodes to service.")
@click.option(
    "--repaired",
    is_flag=True,
    help="Your word that the --nodes were repaired, for faults that no hunt can show.",
)
@common.runs_option
@common.site_option
@common.backend_option
@common.json_option
@host_option
def command(
    more_logs: tuple[str, ...],
    nodes: str | None,
    job: str | None,
    here: bool,
    suite: str | None,
    rounds: int | None,
    all_pairs: bool,
    first_logs: tuple[str, ...],
    topology: Path | None,
    drain: bool,
    recheck: bool,
    resume: bool,
    repaired: bool,
    runs: Path,
    site_file: Path | None,
    backend: str,
    as_json: bool,
) -> None:
    """Find the bad node or switch, by testing pairs of nodes.

    One job holds the nodes and tests disjoint pairs at the same time, for two rounds if all is
    well and at most four. Then it tests each node alone. A node that passes has its open fault
    closed. Exits with 0 if nothing stands out, 1 on a fault or failed pairs, 2 on bad input, and 3
    if the hunt is inconclusive.

    \b
      nightring hunt --nodes 'worker-[0-63]'
      nightring hunt --here && srun train.sh
      nightring hunt --from pairs/*.log
    """
    from nightring import hostlist
    from nightring.cli import hunts, progress
    from nightring.model import Orders
    from nightring.suites.load import load_site
    from nightring.workflows.hunt import Hunter, NothingToHunt
    from nightring.workflows.hunt_logs import hunt_logs
    from nightring.workflows.recheck import Rechecker

    _check_options(click.get_current_context())
    if first_logs:
        store = hunt_logs(
            [*first_logs, *more_logs], topology, runs, load_site(site_file), common.warn
        )
        common.say(f"Run folder: {store.folder}")
        hunts.print_and_exit(store, as_json)
    orders = Orders(drain, resume=resume)
    if repaired and nodes:
        orders = replace(orders, repaired=tuple(hostlist.expand(nodes)))
    kind = Rechecker if recheck else Hunter
    hunter = kind(
        suite, rounds, all_pairs, runs, site_file, backend, common.say, progress.announced, orders
    )
    try:
        if isinstance(hunter, Rechecker):
            store = hunter.recheck(nodes)
        elif here:
            store = hunter.here()
        elif job is not None:
            store = hunter.job(job)
        else:
            store = hunter.hunt(nodes)
    except NothingToHunt as reason:
        hunts.explain_and_exit(reason, hunter.untouched(), as_json)
    hunts.print_and_exit(store, as_json)


def _check_options(context: click.Context) -> None:
    given = {name for name, value in context.params.items() if value}
    spelt = {p.name: p.opts[0] for p in context.command.params} | {"more_logs": "a log"}
    for name, others in _CLASHES.items():
        if name in given and (clashing := given.intersection(others)):
            raise click.UsageError(
                f"{spelt[name]} does not go with {spelt[min(clashing)]}. Drop one."
            )
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise click.UsageError(f"{spelt[name]} needs {spelt[needed]}.")
