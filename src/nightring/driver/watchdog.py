"""Deciding from a program's output, and the time that passes, whether it is stuck."""

import re
from collections.abc import Callable

from nightring.jobs import size_of_row
from nightring.model import Limit, Limits

_LABEL = r"\s*(?:\d+: )?\s*"
_CHATTER = re.compile(
    r"\b(?:INFO|WARN|WARNING|DEBUG|TRACE)\b|\w*Warning:|\[Gloo\]|libfabric:"
    rf"|^{_LABEL}(?:[IWE]\d{{4}} \d\d:|[\d-]{{10}} [\d:.]+: [IWE] "
    r"|srun:|slurmstepd|pyxis:|cpu-bind|$)"
)
_COUNTS = re.compile(rf"^{_LABEL}#|\b(?:progress|steps?|iter\w*|epoch)\b|\d%", re.IGNORECASE)
_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")
_SPARE = 2  # times as long as the next row should take
_MEMORY = 100_000  # lines


class Watchdog:
    def __init__(self, limits: Limits, progress: Callable[[str], int | None] = size_of_row) -> None:
        self.limits, self._progress = limits, progress
        self.began = False  # the benchmark has printed its first line
        self._elapsed = self._quiet = self._silent = 0.0
        self._seen: set[int] = set()
        self._row: tuple[int, float] | None = None  # the latest: its size, and when it came
        self._next_row_s = 0.0  # how long the next should take

    def note_line(self, line: str) -> None:
        """Progress is what the tool says it is, or a new line that is not a library's chatter.

        A line that differs only in its numbers is not new, unless it counts steps.
        """
        self._silent = 0.0
        if (size := self._progress(line)) is not None:
            self._note_row(size)
        else:
            if _CHATTER.search(line):
                return
            shape = hash(line if _COUNTS.search(line) else _NUMBER.sub("", line))
            if shape in self._seen:
                return
            if len(self._seen) >= _MEMORY:
                self._seen.clear()
            self._seen.add(shape)
        self.began, self._quiet = True, 0.0

    def _note_row(self, size: int) -> None:
        """On a slow network, each row of a sweep takes longer than the last, as its size does."""
        last_size, last_at = self._row or (0, 0.0)
        grows = 0 < last_size < size
        self._next_row_s = (self._elapsed - last_at) * size / last_size if grows else 0.0
        self._row = size, self._elapsed

    def tick(self, seconds: float, patience_s: float = float("inf")) -> Limit | None:
        """The limit that has been passed, if any. `patience_s` is for no output of any kind."""
        self._silent += seconds
        self._elapsed += seconds
        self._quiet += seconds
        if self._silent > patience_s:
            return "silence"
        if self.began and self._quiet > max(self.limits.stall_timeout_s, _SPARE * self._next_row_s):
            return "stall"
        if not self.began and self._quiet > self.limits.startup_timeout_s:
            return "startup"
        return "timeout" if self._elapsed > self.limits.timeout_s else None
