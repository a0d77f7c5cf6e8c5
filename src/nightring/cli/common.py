"""Options and ways of printing that the commands share."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import click

from nightring.wording import plain

F = TypeVar("F", bound=Callable[..., object])

runs_option = click.option(
    "--runs",
    type=click.Path(file_okay=False, path_type=Path),
    default="runs",
    metavar="DIR",
    help="Where runs are stored.  [default: ./runs]",
)
site_option = click.option(
    "--site",
    "site_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The site file.  [default: ./nightring.toml, then ~/.config/nightring/nightring.toml]",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "slurm", "local"]),
    default="auto",
    help="Where jobs run; auto is Slurm wherever it is installed or the site needs it.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON value, and nothing else, on stdout."
)


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


def echo(line: str, err: bool = False) -> None:
    click.echo(plain(line), err=err)


def say(message: str) -> None:
    """Progress, on stderr."""
    with suppress(OSError):  # a closed pipe must not end the night
        # Not click.echo, which would go round a live table and be drawn over.
        print(plain(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


class Omissions:
    """Warnings of what an answer lacks. With any, the command exits with 3."""

    def __init__(self) -> None:
        self.count = 0

    def warn(self, message: str) -> None:
        self.count += 1
        warn(message)

    def exit_if_any(self) -> None:
        if self.count:
            raise click.exceptions.Exit(3)


_only_option = click.option(
    "--only", multiple=True, metavar="NAME", help="Only this benchmark or task; may be repeated."
)
_tag_option = click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Only tasks with this tag; may be repeated."
)


def suite_options(function: F) -> F:
    """Which tasks of which suite."""
    return click.argument("suite", default="nightly")(_only_option(_tag_option(function)))


def confirm(question: str) -> None:
    """Exits with 3, as a cancelled run does, unless the answer is yes."""
    try:
        click.confirm(question, err=True, abort=True)
    except click.Abort:
        say("Nothing was submitted.")
        raise SystemExit(3) from None


def ignored_site_options(function: F) -> F:
    """A stored run knows its site and back end. Scripts may still pass both to every command."""
    for name in ("--site", "--backend"):
        function = click.option(name, hidden=True, expose_value=False)(function)
    return function


def stored_run_options(function: F) -> F:
    """For the commands that act on one stored run."""
    function = runs_option(ignored_site_options(json_option(function)))
    return click.argument("run", required=False)(function)
