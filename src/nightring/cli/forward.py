"""Running a command on a login node as if it ran here: its files go, its output and report come."""

import json
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from nightring import files
from nightring.cli import verbose
from nightring.cli.common import SITE_FILE, confirm, say, warn
from nightring.errors import UserError
from nightring.remote.config import resolve
from nightring.remote.connection import ConnectionFailed
from nightring.remote.node import LoginNode
from nightring.suites.load import RUNS_VARIABLE, written_runs
from nightring.wording import plain

_BUNDLED = Path(__file__).parent.parent / "suites"
_HOST = ("host", "host_program")
_PAUSES = (0, 2, 4, 8, 16, 30)  # seconds before each try to connect again
_NO_ANSWER, _INTERRUPTED = 3, 130


def forward(context: click.Context, host: str, program: str | None) -> int:
    """Run the command of `context` on `host`, and return its exit status."""
    with closing(LoginNode(resolve(host))) as node:
        node.find_program(program and _from_home(program))
        call = _Call(context, node)
        words = call.prepare()
        try:
            with call.cancelling():
                return call.follow(words)
        except ConnectionFailed as error:
            warn(str(error))
            status = _NO_ANSWER
        except KeyboardInterrupt:
            status = _INTERRUPTED
        say(call.how_to_attach())
        return status


def _from_home(path: str) -> str:
    return "./" + path[2:] if path.startswith("~/") else path


def _words(value: object) -> list[str]:
    value = value.date() if isinstance(value, datetime) else value
    return [_from_home(str(item)) for item in (value if isinstance(value, tuple) else [value])]


class _Cancel(Exception):
    """Ctrl-C was pressed, and the run to cancel is known."""


class _Call:
    def __init__(self, context: click.Context, node: LoginNode) -> None:
        self.context, self.node = context, node
        self.name = context.command.name
        self.values = {
            name: value
            for name, value in context.params.items()
            if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT
        }
        self.drives = self.name in ("run", "resume", "hunt")  # is a run's coordinator
        self.interrupted = False
        self.folder: str | None = None  # the run's, on the node
        self.unfinished = b""  # the last line of stderr so far

    def prepare(self) -> list[str]:
        """Send the files, settle which run is meant, and return the command line for the node."""
        self._settle_runs()
        self._send_files()
        arguments = [
            word
            for parameter in self.context.command.params
            if isinstance(parameter, click.Argument) and parameter.name in self.values
            for word in _words(self.values[parameter.name])
        ]
        is_about_a_run = self.name != "accept" and "since" not in self.values
        if "run" in self.context.params and is_about_a_run:
            state = self._ask("status", *self._options("runs", "site_file"), "--", *arguments)
            self.folder = state.get("run")
            arguments = [self.folder] if self.folder else arguments
            if self.name == "resume" and state.get("live"):
                self.drives = False
                return self._on_run("status", "--follow")
        if self.name == "run" and sys.stdin.isatty() and not self.values.get("yes"):
            choice = self._options("runs", "site_file", "backend", "only", "tags")
            if question := self._ask("plan", *choice, "--", *arguments).get("question"):
                confirm(plain(question))
        command: list[str] = []
        level = self.context
        while level.parent:
            command.insert(0, level.info_name or "")
            level = level.parent
        if self.context.meta.get(verbose.META_KEY):
            command.append("--verbose")
        return [*command, *self._options(*self.values.keys() - _HOST), "--", *arguments]

    @contextmanager
    def cancelling(self) -> Iterator[None]:
        """As without --host, one Ctrl-C cancels the run and a second leaves at once."""

        def interrupt(*_: object) -> None:
            if self.interrupted or not self.drives:
                raise KeyboardInterrupt
            self.interrupted = True
            with suppress(RuntimeError):  # the signal came in the middle of other output
                say("Cancelling the run. Ctrl-C again leaves at once.")
            if self.folder:
                raise _Cancel

        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def follow(self, words: list[str]) -> int:
        """Make the call, again on a new connection if need be, and copy its run's results."""
        status, lost = None, False
        while True:
            try:
                if lost:
                    self._reconnect()
                    if self.drives:
                        live = self._ask("status", "--", str(self.folder)).get("live")
                        words = self._on_run(*(("status", "--follow") if live else ("resume",)))
                    lost = False
                if status is None:
                    status = self._call(words)
                if self.folder and status != 2:
                    self._fetch(self.folder)
                return status
            except _Cancel:
                words, self.drives = self._on_run("cancel"), False
            except ConnectionFailed as error:
                if lost or not self.folder:
                    raise
                warn(f"{error} Connecting again.")
                lost = True

    def how_to_attach(self) -> str:
        goes_on = f"What was started on {self.node.target.alias} goes on."
        if self.name not in ("run", "resume", "hunt"):
            return goes_on
        run = [self.folder] if self.folder else self._options("runs", "site_file")
        attach = shlex.join(["nightring", "resume", *self._options(*_HOST), *run])
        return f"{goes_on} Attach again with `{attach}`, or stop it likewise with `cancel`."

    def _options(self, *names: str) -> list[str]:
        """Those of the named options that were given, as words."""
        words = []
        for option in self.context.command.params:
            if isinstance(option, click.Option) and option.name in self.values.keys() & names:
                value = self.values[option.name]
                if option.is_flag:
                    words += (option.opts if value else option.secondary_opts)[:1]
                else:
                    words += [f"{max(option.opts, key=len)}={word}" for word in _words(value)]
        return words

    def _on_run(self, *command: str) -> list[str]:
        return [*command, *self._options("as_json"), "--", str(self.folder)]

    def _settle_runs(self) -> None:
        """A site file from here has no folder of its own on the node, so its `runs` is passed on.

        If that is relative, it is so to the home folder there, as --runs is.
        """
        site_file = self.context.meta.get(SITE_FILE)
        here = Path(os.path.expanduser(site_file or "nightring.toml"))
        if site_file:  # also for a command that needs it only to find the runs
            self.values["site_file"] = site_file
        if "runs" not in self.context.params or "runs" in self.values:
            return
        runs = os.environ.get(RUNS_VARIABLE)
        if not runs and here.is_file():
            runs = written_runs(here)
        if runs:
            self.values["runs"] = runs

    def _send_files(self) -> None:
        """Those that exist here are sent. Any other is the node's to find."""
        paths = {name: self.values.get(name) for name in ("suite", "site_file", "topology")}
        if paths["suite"] in [path.stem for path in _BUNDLED.glob("*.toml")]:
            paths["suite"] = None
        if any(parameter.name == "site_file" for parameter in self.context.command.params):
            paths["site_file"] = paths["site_file"] or "nightring.toml"
        for name, path in paths.items():
            if path and (file := Path(os.path.expanduser(path))).is_file():
                self.values[name] = self.node.send(file.name, file.read_bytes())
                say(f"Sent {path} to {self.node.target.alias}.")

    def _ask(self, command: str, *words: str) -> dict[str, Any]:
        """A command's JSON. If it has none, the real call is about to say why."""
        out = self.node.ask([command, "--json", *words])
        answer: dict[str, Any] = json.loads(out) if out.startswith(b"{") else {}
        return answer

    def _call(self, words: list[str]) -> int:
        if not self.values.get("as_json"):
            return self.node.call(words, _print, self._progress)
        whole = bytearray()  # held back, as half a value would spoil the one that follows
        status = self.node.call(words, whole.extend, self._progress)
        _print(bytes(whole))
        return status

    def _progress(self, data: bytes) -> None:
        click.echo(data, nl=False, err=True)
        if not self.folder:
            lines, _, self.unfinished = (self.unfinished + data).rpartition(b"\n")
            if named := re.search(rb"^(?:Run|Report) folder: (.+)$", lines, re.MULTILINE):
                self.folder = named[1].decode(errors="surrogateescape")
                if self.interrupted:
                    raise _Cancel

    def _reconnect(self) -> None:
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                return self.node.reconnect()
            except UserError as error:
                failure = error
                if not isinstance(error, ConnectionFailed):
                    break
        raise ConnectionFailed(str(failure))

    def _fetch(self, folder: str) -> None:
        runs = Path(*_words(self.values.get("runs", "runs")))
        here = Path("runs") if runs.is_absolute() else runs
        here /= Path(files.slug(self.node.target.alias), Path(folder).name)
        try:
            fetched = self.node.fetch(folder, here)
        except ConnectionFailed:
            raise
        except UserError as error:  # the verdict stands without its copy
            warn(str(error))
            return
        if here / "report.pdf" in fetched:
            say(f"Copied here: {here / 'report.pdf'}")


def _print(data: bytes) -> None:
    click.echo(data, nl=False)
