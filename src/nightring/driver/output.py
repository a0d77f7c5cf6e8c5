"""A step's log, which never grows past a limit however much the ranks print."""

import re
from collections import deque
from collections.abc import Collection, Iterable
from pathlib import Path

from nightring import sharing
from nightring.secrets import hide

JOB_BYTES, HUNT_TEST_BYTES = 64_000_000, 2_000_000
_TABLE = re.compile(
    r"# *(?:Rank |nThread|Using devices|size |\(B\)|Out of bounds|Avg bus|Collective test|steps:)"
    r"|-place|\d +\d+ +[a-z]\w+ +[a-z-]|\.\d+ +\d+\.\d"
)
_DIGITS = dict.fromkeys(map(ord, "0123456789"))
_LOOKED_AT = 300  # characters of a line


class Output:
    """Half of the limit is for the start and a quarter for the end.

    Of the lines between them, an eighth is for tables, and an eighth for the first line of each
    other kind, so that an error survives the flood that it starts.
    """

    def __init__(self, path: Path, limit: int, secrets: Collection[str]) -> None:
        sharing.make_folder(path.parent)
        self._file, self._limit, self._secrets = path.open("wb"), limit, secrets
        sharing.share(path)
        self._room = {"start": limit // 2, "tables": limit // 8, "others": limit // 8}
        self._end: deque[bytes] = deque()
        self._end_bytes = self._dropped = 0
        self._kinds: set[int] = set()

    def add(self, lines: Iterable[str]) -> None:
        text = hide("".join(lines), self._secrets).encode()
        if self._end or not self._write("start", text):
            for line in text.splitlines(keepends=True):
                self._end.append(line)
                self._end_bytes += len(line)
            while self._end_bytes > self._limit // 4 and len(self._end) > 1:
                self._keep_or_drop(self._end.popleft())
        self._file.flush()

    def _keep_or_drop(self, line: bytes) -> None:
        """For a line that is no longer part of the end."""
        self._end_bytes -= len(line)
        start = line[:_LOOKED_AT].decode(errors="replace")
        kind = hash(start.translate(_DIGITS))
        if _TABLE.search(start) and self._write("tables", line):
            return
        if kind not in self._kinds and self._write("others", line):
            self._kinds.add(kind)
        else:
            self._dropped += 1

    def _write(self, part: str, text: bytes) -> bool:
        if len(text) > self._room[part]:
            return False
        self._room[part] -= len(text)
        self._file.write(text)
        return True

    def close(self) -> None:
        with self._file:
            if self._dropped:
                note = f"nightring: {self._dropped:,} lines were left out here, to keep this log "
                self._file.write(f"{note}under {self._limit / 1e6:g} MB\n".encode())
            self._file.writelines(self._end)
