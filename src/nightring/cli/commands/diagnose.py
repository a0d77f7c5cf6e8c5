from pathlib import Path
from typing import TYPE_CHECKING

import click

from nightring.cli.common import echo, json_option, print_json, site_option, warn
from nightring.errors import UserError
from nightring.wording import plain

if TYPE_CHECKING:
    from nightring.analysis.diagnose.diagnosis import Diagnosis

_KEYS = ("status", "cause", "kind", "retry", "node", "device", "summary", "advice", "evidence")


@click.command("diagnose")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@site_option
@json_option
def command(logs: tuple[str, ...], site_file: Path | None, as_json: bool) -> None:
    """Name the root cause of the failure in each log.

    Each file is one job's output; a folder is read whole, and - is standard input. Sockets are
    no fault if the site file has transport = "socket", nor CPUs if it has gpus_per_node = 0.

    A log is healthy only if a run in it ended well. Exits 1 if a log shows a failure, else 2 if
    one cannot be read, else 3 if one shows neither a failure nor a good end.

    \b
    Examples:
      nightring diagnose slurm-1234.out
      cat job.out job.err | nightring diagnose - --json
    """
    from nightring.analysis.diagnose.diagnosis import diagnose_file, find_outputs
    from nightring.suites.load import load_site

    site = load_site(site_file)
    paths = find_outputs(logs)
    if not paths:
        raise UserError(f"there are no logs in {', '.join(logs)}.")
    found = {}
    for path in paths:
        try:
            found[path] = diagnose_file(path, site.transport, site.gpus_per_node == 0, site.excused)
        except UserError as error:
            if len(paths) == 1:
                raise
            warn(str(error))
            continue
        if not found[path].recognised:
            warn(f"{path}: cannot tell. It does not look like the output of a job.")
        elif not as_json:
            _show(path, found[path])
    if as_json:
        print_json(
            [{"file": str(p), **{k: getattr(d, k) for k in _KEYS}} for p, d in found.items()]
        )
    if any(diagnosis.cause for diagnosis in found.values()):
        raise click.exceptions.Exit(1)
    if len(found) < len(paths):
        raise click.exceptions.Exit(2)
    # A folder may hold other files beside its logs.
    named = set(map(Path, logs))
    jobs = [job for path, job in found.items() if job.recognised or path in named]
    if not jobs or not all(job.ended_well for job in jobs):
        raise click.exceptions.Exit(3)


def _show(path: Path, found: "Diagnosis") -> None:
    if found.status == "healthy":
        echo(f"{path}: no failure")
        echo("  Its speed is not judged here. If it was slow, run `nightring hunt --job ID`.")
        return
    if found.status == "cannot-tell":
        echo(f"{path}: cannot tell. It shows no error, and no run that ended well.")
        echo("  Next: Give the whole output of the job, with its standard error.")
        return
    place = ", ".join(filter(None, (found.node, found.device)))
    where = f" on {place}" if place else ""
    retry = f"can help, without {found.node}" if found.node else "can help"
    click.secho(plain(f"{path}: {found.cause}{where} ({found.kind})"), fg="red", bold=True)
    for line in (
        f"  {found.summary}",
        *(f"    | {line}" for line in found.evidence),
        f"  Retry: {retry if found.retry else 'is unlikely to help'}.",
        f"  Next: {found.advice}",
    ):
        echo(line)
