from pathlib import Path

import click

from nightring.cli.common import echo, ignored_site_options, json_option, print_json, runs_option
from nightring.cli.host import host_option


@click.command("accept")
@click.argument("task", metavar="NAME")
@click.option(
    "--reason", required=True, metavar="TEXT", help="Why this is acceptable. Reports show it."
)
@click.option(
    "--run", metavar="RUN", help="The run that shows it.  [default: the latest to measure it]"
)
@runs_option
@ignored_site_options
@json_option
@host_option
def command(task: str, reason: str, run: str | None, runs: Path, as_json: bool) -> None:
    """Accept a node's fault, or a task's regression, until it gets worse.

    NAME is a node, a switch, `fabric` for a fault of the whole fabric, a task, or a benchmark for
    all of its tasks. An accepted fault is a warning, and fails no night. A task is judged against
    its present level from now on. Stored runs keep their verdicts. To undo it, remove its file from
    the folder `accepted` among the runs.

    \b
      nightring accept worker-13 --reason "the new NIC comes on Friday"
      nightring accept all-reduce --reason "adaptive routing is off until the firmware is fixed"
    """
    from nightring.cli import faults
    from nightring.errors import UserError
    from nightring.workflows.fleet import accept_faults
    from nightring.workflows.history import accept

    if not reason.strip():
        raise UserError("--reason is empty. Say why it is acceptable, for those who come after.")
    if taken := accept_faults(runs, task, reason.strip(), run):
        if as_json:
            print_json([faults.entry(fault) | {"reason": reason} for fault in taken])
        for fault in () if as_json else taken:
            echo(f"Accepted until it gets worse: {fault.text}")
        return
    trends = accept(runs, task, reason, run)
    accepted = [
        {
            "task": trend.points[-1].reading.task,
            "metric": trend.metric,
            "size_bytes": trend.size,
            "onset": trend.drops[0].first.date,
            "regression": trend.sentence,
            "reason": reason,
        }
        for trend in trends
    ]
    if as_json:
        print_json(accepted)
        return
    for entry in accepted:
        echo(f"Accepted for {entry['task']}: {entry['regression']}.")
