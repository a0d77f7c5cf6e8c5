"""What a run says about itself above its table: the program, the devices and the versions."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timezone

from dateutil.parser import isoparse

from nightring.analysis.logs.tables import Log, Table
from nightring.compat import re
from nightring.errors import UserError, nearest

MOST_AT_ONCE = 256  # unlabelled copies of a program that can be told apart
COLLECTIVES = (  # each before those that it contains
    *("all_reduce", "all_gather", "reduce_scatter", "alltoallv", "alltoall"),
    *("broadcast", "sendrecv", "hypercube", "gather", "scatter", "reduce"),
)
_BY_LETTERS = {name.replace("_", ""): name for name in COLLECTIVES}
_SPELLINGS = "|".join("[-_ .]?".join(letters) for letters in _BY_LETTERS)
_COLLECTIVE = re.compile(rf"(?<![a-z])({_SPELLINGS})(?:perf)?(?![a-z])")

_OPENINGS = re.compile(  # in the order in which they are printed
    r"#\s*+(?:(?P<version>(?:nccl-tests|rccl-tests|nightring-jax) version|NCCL Tests compiled)"
    r"|(?P<program>Collective test starting:)|(?P<parameters>nThreads?:? )|(?P<list>Using devices))"
)
_RANK = re.compile(
    r"Rank\s++(?P<rank>\d{1,9})\s++(?:Group\s++(?P<group>\d++)\s++)?(?:Pid\s++\d++\s++)?"
    r"on\s++(?P<host>\S++)\s++device\s++\d++(?:\s++\[[^\]]{0,20}\](?P<device>.*))?"
)
_DEBUG_LINE = re.compile(r":\d+:\d+ \[\d+\] NCCL ")
_VERSIONS = {
    "nccl-tests": r"nccl-tests version (\d[\w.+-]*+)",
    "rccl-tests": r"rccl-tests:? [Vv]ersion (\w[\w.:/+-]*+)",
    "nccl": r"(?:NCCL version |nccl-library=|nightring-jax .{0,200}? nccl=)(\d[\d.]{2,20}+)",
    "rccl": r"RCCL version\s*+:?\s*+(\d[\d.]*+)",
    "cuda": r"(?:NCCL version [\d.]++\+cuda|nightring-jax .{0,200}? cuda=)(\d[\d.]*+)",
    "jax": r"nightring-jax .{0,200}? jax=(\d[\w.+-]*+)",
}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d++)?(?:Z|[+-]\d\d:?\d\d)?")


def collective_in(name: str) -> str | None:
    """The collective that a program's or a file's name spells, if it spells just one."""
    found = {_BY_LETTERS[re.sub("[^a-z]", "", word)] for word in _COLLECTIVE.findall(name.lower())}
    return found.pop() if len(found) == 1 else None


def check_collective(name: str | None) -> str | None:
    """The collective that a user means by `--collective`."""
    if name is not None and not collective_in(name):
        raise UserError(f"{name!r} is not a collective. {nearest(name, COLLECTIVES)}")
    return name and collective_in(name)


def nccl_version(code: str) -> str:
    """22807 is 2.28.7, and 2708 was 2.7.8."""
    if not code.isdecimal() or len(code) not in (4, 5):
        return code
    return f"{code[0]}.{int(code[1:-2])}.{int(code[-2:])}"


def note_versions(log: Log, line: str) -> None:
    for name, pattern in _VERSIONS.items():
        if name not in log.versions and (found := re.search(pattern, line)):
            log.versions[name] = nccl_version(found[1]) if name == "nccl" else found[1]


def note_date(log: Log, line: str) -> None:
    """Date the log by its first timestamp. One without a zone counts as UTC."""
    if log.started_at is None and (found := _TIMESTAMP.search(line)):
        with suppress(ValueError):
            moment = isoparse(found[0])
            log.started_at = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


@dataclass
class _Banner:
    line: int
    stage: int = 0  # the last of the _OPENINGS that it has printed
    tool: str | None = None
    collective: str | None = None
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    groups: set[tuple[str | None, str]] = field(default_factory=set)  # with each of their hosts
    devices: dict[str, None] = field(default_factory=dict)


class Banners:
    """The banners that wait for their table, by the task that printed them.

    Several wait at once when a run failed before its header, or when copies share the output.
    """

    def __init__(self) -> None:
        self.hosts: dict[str, None] = {}
        self.models: dict[str, str] = {}  # by host
        self.ranks = 0
        self._waiting: dict[str, deque[_Banner]] = {}

    def read(self, task: str, number: int, line: str) -> bool:
        """Take a line if it belongs to a banner."""
        if found := _RANK.search(line):
            self._list(task, number, found)
        elif found := _OPENINGS.search(line):
            self._open(task, number, found)
        elif "rccl-tests: Version" in line:
            self._latest(task, number, lambda b: b.tool != "rccl").tool = "rccl"
        else:
            return False
        return True

    def describe(self, task: str, table: Table) -> int | None:
        """Give a table the latest banner, and return the line at which that began."""
        if not (waiting := self._waiting.get(task)):
            return None
        banner = waiting.pop()
        table.tool, table.collective = banner.tool, banner.collective
        table.hosts = tuple(dict.fromkeys(banner.hosts.values()))
        if len(banner.hosts) == max(banner.hosts, default=0) + 1:
            table.ranks = len(banner.hosts)
            groups = len({group for group, _ in banner.groups})
            if groups > 1 and len(banner.groups) == table.ranks == groups * len(table.hosts):
                table.rails = groups
        else:  # lines of the list are missing, so neither count is known
            table.hosts = ()
        table.device = ", ".join(banner.devices) or None
        return banner.line

    def _latest(self, task: str, number: int, fits: Callable[[_Banner], bool]) -> _Banner:
        """The latest waiting banner that a line fits, or a new one."""
        waiting = self._waiting.setdefault(task, deque(maxlen=MOST_AT_ONCE))
        if not (banner := next(filter(fits, reversed(waiting)), None)):
            waiting.append(banner := _Banner(number))
        return banner

    def _open(self, task: str, number: int, found: re.Match[str]) -> None:
        stage = found.lastindex or 0
        banner = self._latest(task, number, lambda b: b.stage < stage and not b.hosts)
        banner.stage = stage
        if found["program"]:
            program = "".join(found.string[found.end() :].split()[:1]).rpartition("/")[2]
            banner.collective = collective_in(program) or program.partition("_perf")[0] or None
        elif "jax" in found[0]:
            banner.tool = "jax"
        elif "rccl" in found[0]:
            banner.tool = "rccl"
        elif not found["list"]:
            banner.tool = banner.tool or "nccl"

    def _list(self, task: str, number: int, found: re.Match[str]) -> None:
        rank, host, device = int(found["rank"]), found["host"], found["device"] or ""
        banner = self._latest(task, number, lambda b: rank not in b.hosts)
        banner.hosts[rank] = host
        banner.groups.add((found["group"], host))
        if device.strip() and not _DEBUG_LINE.search(device):
            banner.devices[" ".join(device.split())] = None
            self.models.setdefault(host, " ".join(device.split()))
        self.hosts[host] = None
        self.ranks = max(self.ranks, len(banner.hosts))
