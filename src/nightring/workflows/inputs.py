"""The logs that a user names, and which of them had to be left out."""

import os
from collections.abc import Sequence
from pathlib import Path

from nightring import files
from nightring.analysis.diagnose.diagnosis import find_outputs
from nightring.errors import Say

_LOGS = (".log", ".out", ".stdout", ".gz")
_ERRORS = (".err", ".stderr")


def readable(name: object) -> str:
    """A file's name as text, even if it is not UTF-8."""
    return os.fsencode(str(name)).decode(errors="replace")


class Inputs:
    """A folder such as `.` does not bring back in the copies that are stored in `runs`."""

    def __init__(self, names: Sequence[str], runs: Path, warn: Say) -> None:
        self._named, self._warn = set(map(Path, names)), warn
        stored = files.real(runs)
        found = find_outputs(names)
        self.paths = [p for p in found if p in self._named or stored not in files.real(p).parents]
        self._with_output = {p.with_suffix("") for p in self.paths if p.suffix in _LOGS}
        self.dropped: dict[str, str] = {}  # why, by path

    def drop(self, path: Path, why: str) -> None:
        """The run is incomplete without this one."""
        self._warn(f"{why} It is left out.")
        self.dropped[readable(path)] = readable(why)

    def shows_nothing(self, path: Path, why: str) -> None:
        """That is no loss for a job's stderr beside its output, or for a folder's other files."""
        if path.suffix in _ERRORS and path.with_suffix("") in self._with_output:
            return
        if path in self._named or path.suffix in _LOGS + _ERRORS:
            self.drop(path, why)
        else:
            self._warn(f"{why} It is left out.")
