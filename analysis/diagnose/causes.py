"""The table of failure causes, which is kept in causes.toml."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

from nightring.compat import tomllib

Kind = Literal["network", "hardware", "correctness", "setup", "scheduler", "unknown"]


@dataclass(frozen=True)
class Cause:
    id: str
    kind: Kind
    summary: str
    advice: str
    retry: bool = False  # trying again unchanged, without the node if one is named, can help
    # Whom to blame: the host that prints the message, the one that its group `named` names, or
    # the `named` peer that several hosts complain of.
    node: Literal["reporter", "named", "peer"] | None = None
    patterns: Sequence[str] = ()  # any one identifies it
    context: Sequence[str] = ()  # lines that prove nothing alone, but belong in its evidence
    decisive: bool = False  # a failure even if the benchmark ran to its end
    prevents_start: bool = False  # so it befell another program if the benchmark then started
    not_after: Sequence[str] = ()  # only an echo if it follows one of these causes or signs
    void: bool = False  # the test did not run to its end, through no fault of its nodes


CAUSES: dict[str, Cause] = {
    name: Cause(name, **entry)
    for name, entry in tomllib.loads(
        files(__package__).joinpath("causes.toml").read_text("utf-8")
    ).items()
}
