"""The test that a hunt runs."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Probe:
    """Figures can be compared only if their probes are equal."""

    collective: str | None = None
    size_bytes: int = 0
    tool: str = ""  # not known of given logs
    gpus: int = 0  # on each node
    rails: int = 0  # if each ran as a group of its own: the figure is so many times the slowest
