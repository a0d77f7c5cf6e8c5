"""Further options for sbatch and srun. However they are written, they are kept as --name=value."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, TypeAdapter, ValidationError

from nightring.cluster_facts import Caps
from nightring.model import Cluster
from nightring.suites.fields import Many, Text, listed

_SHORT = {
    "A": "account",
    "C": "constraint",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "G": "gpus",
    "J": "job-name",
    "L": "licenses",
    "m": "distribution",
    "N": "nodes",
    "n": "ntasks",
    "O": "overcommit",
    "o": "output",
    "p": "partition",
    "q": "qos",
    "s": "oversubscribe",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_OURS = {
    "nodes": "Give the benchmark `nodes`",
    "ntasks": "Give the benchmark `tasks_per_node`",
    "export": "Put variables under [env]",
    "output": "Remove it, as each attempt's output goes to its own folder",
    "error": "Remove it, as each attempt's output goes to its own folder",
    "chdir": "Remove it, as the ranks start in the folder that nightring was started in",
}
_OURS_IN_SBATCH = _OURS | {
    "job-name": "Use --comment, as nightring finds its jobs by their names",
    "requeue": "Set `retries`, as nightring tries a task again by itself",
    **dict.fromkeys(("array", "wrap", "wait", "test-only"), "Remove it"),
}
_OURS_IN_SRUN = _OURS | {"nodelist": "Remove it, as nightring places each step"}
_SITE_KEYS = ("partition", "account", "qos", "reservation", "constraint")


def as_dict(options: Iterable[str]) -> dict[str, str | bool]:
    """By name, with True for a bare flag. Of two with one name, the later wins, as in Slurm."""
    parts = (option.removeprefix("--").partition("=") for option in options)
    return {name: value if equals else True for name, equals, value in parts}


def _long_form(word: str) -> str:
    if long := re.fullmatch(r"--([a-z][a-z0-9-]*)(?:(?:=| +)(.*))?", word):
        name, value = long.groups()
    elif (short := re.fullmatch(r"-(\w) *(.+)?", word)) and short[1] in _SHORT:
        name, value = _SHORT[short[1]], short[2]
    else:
        raise ValueError(f'{word!r} is not a long option. Write it like "--switches=1".')
    if value and re.search(r"(^| )--[a-z]", value) and name != "comment":
        raise ValueError('no shell splits this. Give each option apart: ["--segment=4", "--nice"].')
    return f"--{name}" if value is None else f"--{name}={value}"


def _normalised(words: Iterable[str], ours: Mapping[str, str]) -> tuple[str, ...]:
    options: list[str] = []
    for word in words:
        if re.search(r"[\n\r]", word):
            raise ValueError("an option cannot hold a line break. Remove it.")
        if options and "=" not in options[-1] and not word.startswith("-"):
            options[-1] += f"={word}"
        else:
            options.append(_long_form(word.strip()))
    if taken := sorted(as_dict(options).keys() & ours.keys()):
        raise ValueError(f"--{taken[0]} is for nightring to set. {ours[taken[0]]}.")
    return tuple(options)


def _for_sbatch(words: tuple[str, ...]) -> tuple[str, ...]:
    return _normalised(words, _OURS_IN_SBATCH)


def _for_srun(words: tuple[str, ...]) -> tuple[str, ...]:
    return _normalised(words, _OURS_IN_SRUN)


SbatchOptions = Annotated[Many[Text], AfterValidator(_for_sbatch)]
SrunOptions = Annotated[Many[Text], AfterValidator(_for_srun)]


def move_to_keys(site: dict[str, Any]) -> dict[str, Any]:
    """Options that a site has keys for become those keys, since nodes and limits go by them."""
    if not site.get("sbatch_options"):
        return site
    try:
        options: tuple[str, ...] = TypeAdapter(SbatchOptions).validate_python(
            site["sbatch_options"]
        )
    except ValidationError:
        return site  # the key's own check reports it
    given = as_dict(options)
    moved: dict[str, object] = {key: given[key] or None for key in _SITE_KEYS if key in given}
    if given.get("exclude"):
        moved["exclude"] = [*listed(site.get("exclude", [])), given["exclude"]]
    rest = [option for option in options if as_dict([option]).keys().isdisjoint(moved)]
    return site | moved | {"sbatch_options": rest}


def under_other_limits(cluster: Cluster, options: Iterable[str]) -> Cluster:
    """The site's limits do not hold for a benchmark with its own QOS, account or partition."""
    if as_dict(options).keys().isdisjoint(("qos", "account", "partition")):
        return cluster
    return replace(cluster, caps=Caps(), max_time_s=None)
