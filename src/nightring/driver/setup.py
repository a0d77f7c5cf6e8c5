"""Getting a job ready on its first node: the setup lines, the variables, and the host's files."""

import os
import re
import resource
import signal
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from nightring import files
from nightring.containers.runtime import HOST_ONLY
from nightring.driver import nccl_conf
from nightring.driver.launch import Command, Job
from nightring.driver.ranks import Ranks
from nightring.model import Launch
from nightring.secrets import SECRET_SETUP, hide, put_back, secrets_in, strike, written_in

_PATHS = ("PATH", "LD_LIBRARY_PATH")
_OF_THE_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "NIGHTRING_SETUP")
_PUT_FIRST = 'export {0}="$NIGHTRING_FIRST_IN_{0}${{{0}:+:${0}}}"'
_REPORT = """nightring_report=$1; shift
trap 'set +x; { printf "%s\\0" "$nightring_failure"; /usr/bin/env -0; } >"$nightring_report"' EXIT
"""
_KEPT_LINES = 40  # of what a failed setup printed


class SetupFailed(Exception):
    """Its text says which lines failed, and where."""


def script() -> str:
    return Path(__file__).with_name("setup.sh").read_text()


def prepared(job: Job, stop: Event) -> Job:
    """The job with all that its ranks are to get. This process takes what the setup exports.

    From here on the job's words hold their secrets, so it must not be stored.
    """
    with suppress(OSError, ValueError):  # srun passes this limit on, and RDMA needs it high
        hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    launch = job.launch
    site_setup = os.environ.pop(SECRET_SETUP, launch.setup)
    launch = replace(launch, secrets=tuple(n for n in launch.secrets if n != SECRET_SETUP))
    launch = replace(
        launch,
        argv=put_back(launch.argv, os.environ),
        srun_options=put_back(launch.srun_options, os.environ),
    )
    for number, secret in enumerate(written_in(site_setup), 1):  # so that no log shows them
        os.environ[f"{SECRET_SETUP}_{number}"] = secret
    before = dict(os.environ)
    for whose, lines in ("the provider's", launch.provider_setup), ("the site's", site_setup):
        if lines.strip():
            _run(whose, lines, job, stop)
    launch = _with_exports(launch, before)
    configured = nccl_conf.settings(os.environ | launch.env)
    defaults = {
        name: os.environ.get(name, value)
        for name, value in launch.defaults
        if name not in configured and name not in launch.secrets
    }
    launch = nccl_conf.with_mounts(replace(launch, env=defaults | launch.env), os.environ)
    return replace(job, task=replace(job.task, launch=launch))


def _run(whose: str, lines: str, job: Job, stop: Event) -> None:
    from tempfile import NamedTemporaryFile

    given = os.environ | job.launch.env | {"NIGHTRING_SETUP": lines}
    with NamedTemporaryFile() as report:
        argv = ["/bin/bash", "-c", _REPORT + script(), "setup", report.name]
        printed, has_ended = _watch(Command(argv, given), job, stop)
        failure, *variables = os.fsdecode(report.read()).split("\0")
    after = dict(variable.split("=", 1) for variable in variables if "=" in variable)
    if not has_ended:
        failure = "it did not end within the start-up limit"
    if failure or not after:
        text = hide("".join(printed[-_KEPT_LINES:]), secrets_in(given | after).values())
        files.write(job.folder / "output.log", strike(text))
        raise SetupFailed(f"{whose} setup failed: {failure or 'its shell was ended'}")
    for name in (given.keys() | after.keys()).difference(_OF_THE_SHELL):
        if name not in after:
            os.environ.pop(name, None)
        elif after[name] != given.get(name):
            os.environ[name] = after[name]


def _watch(command: Command, job: Job, stop: Event) -> tuple[list[str], bool]:
    """What it printed, and whether it ended by itself. What it started is left to run."""
    shell = Ranks([command], job.cwd if os.path.isdir(job.cwd) else None)
    printed: list[str] = []
    deadline = time.monotonic() + job.task.limits.startup_timeout_s
    while not shell.done:
        if stop.is_set() or time.monotonic() > deadline:
            with closing(shell):
                shell.signal(signal.SIGTERM)
            return printed, False
        printed = printed[-_KEPT_LINES:] + shell.read(0.05)
    return [*printed, *shell.rest(0.1)], True


def _with_exports(launch: Launch, before: Mapping[str, str]) -> Launch:
    """Exported variables beat an image's own. Folders put on a path go before the ranks' own."""
    exported = {
        name: value
        for name, value in os.environ.items()
        if value != before.get(name) and re.fullmatch(r"\w+", name, re.ASCII)
    }
    env, commands = {}, []
    for name in _PATHS:
        known = {*before.get(name, "").split(":"), *launch.env.get(name, "").split(":"), ""}
        added = [folder for folder in exported.pop(name, "").split(":") if folder not in known]
        if added and (launch.container or name in launch.env):
            env[f"NIGHTRING_FIRST_IN_{name}"] = ":".join(added)
            commands.append(_PUT_FIRST.format(name))
    secrets = [name for name in secrets_in(exported) if name not in launch.env]
    env |= {k: v for k, v in exported.items() if k not in secrets and k not in HOST_ONLY}
    start = ("/bin/sh", "-c", "; ".join([*commands, 'exec "$@"']), "sh") if commands else ()
    return replace(
        launch,
        argv=(*start, *launch.argv),
        env=env | launch.env,
        secrets=tuple(dict.fromkeys([*launch.secrets, *secrets])),
    )
