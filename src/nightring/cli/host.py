"""`--host`: the same command line, on a login node."""

import functools
from collections.abc import Callable
from typing import Any

import click

from nightring.cli.common import HOST, remember_as

_host = click.option(
    "--host",
    is_eager=True,
    callback=remember_as(HOST),
    metavar="[USER@]HOST",
    help="Do it on that login node, over SSH. Suite and site files are sent; --runs is there.",
)
_program = click.option(
    "--host-program",
    metavar="PATH",
    envvar="NIGHTRING_HOST_PROGRAM",
    help="Where nightring is on that node, if not on its PATH.",
)


def host_option(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add --host to a command. Goes directly above the command's function."""

    @functools.wraps(function)
    def here_or_there(*args: Any, host: str | None, host_program: str | None, **kwargs: Any) -> Any:
        if host is None:
            return function(*args, **kwargs)
        from nightring.cli.forward import forward

        context = click.get_current_context()
        raise click.exceptions.Exit(forward(context, host, host_program))

    return _host(_program(here_or_there))
