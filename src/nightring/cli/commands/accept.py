from pathlib import Path

import click

from nightring.cli.common import echo, json_option, print_json, runs_option
from nightring.cli.host import host_option


@click.command("accept")
@click.argument("task")
@click.option(
    "--reason", required=True, metavar="TEXT", help="Why the new level is right. Reports show it."
)
@click.option(
    "--run", metavar="RUN", help="The run that shows it.  [default: the latest to measure TASK]"
)
@runs_option
@json_option
@host_option
def command(task: str, reason: str, run: str | None, runs: Path, as_json: bool) -> None:
    """Take a task's regression as the new normal.

    TASK is a task's name, or a benchmark's for all of its tasks. Later runs are judged against the
    present level, so a further drop is found at once. Stored runs keep their verdicts. To undo it,
    remove its file from the folder `accepted` among the runs.

    \b
    Example:
      nightring accept all-reduce --reason "adaptive routing is off until the firmware is fixed"
    """
    from nightring.workflows.history import accept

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
