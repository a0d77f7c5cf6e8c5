"""One pass over a job's output, keeping only the lines that bear on how it ended."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from nightring.analysis.diagnose.causes import CAUSES
from nightring.analysis.diagnose.network import NetworkUse
from nightring.analysis.diagnose.places import Line, Places, read_line
from nightring.secrets import is_secret

_LONGEST = 2000  # characters of a line that are looked at
MOST_SOURCES = 4096  # of one cause's message

_SHAPE = {c: None if chr(c).isdigit() else ord(chr(c).lower()) for c in range(128)}
_POINTER = re.compile(r"0x[\da-f]+")
# Landmarks that any job may show, matched against shapes.
_SIGNS = {
    "banner": r"nthread +ngpus|nightring-jax version",
    "start": r"# using devices",
    "device": r"rank .* on +\S* device",
    "footer": r"avg bus bandwidth",
    "submitit": r"starting with jobenvironment",
    "success": r"job completed successfully",
    "stop": r"cancelled at|terminating (stepid|job step)|job step aborted|forcing job termination",
    "exit": r"tasks? [,-]*: (exited|killed|terminated|abort|segm|bus err|illegal|float|out of mem)"
    r"|(mpirun|prterun|mpiexec) (noticed|detected)",
    "death": r": test (\w+ )?failure |: test timeout|nightring-jax: error|bus bandwidth.*failed"
    r"|_perf\w*: (error while loading|command not found|no such file)|pyxis: couldn.t start"
    r"|tasks? [,-]*: (exited|abort|segm|bus err|illegal|float)|(mpirun|prterun|mpiexec) "
    r"(noticed|detected)|terminating process because|job triggered an exception",
    "crash": r"segmentation fault|bus error|illegal instruction|core dumped|terminate called",
    "error": r"^(?!.*(tasks? [,-]*:|cancelled at)).*(error|fatal|exception)[:\]]"
    r"|core dumped|command not found|(srun|sbatch|salloc|mpirun): (unrecogni.ed|invalid) option",
    "host": r"\[[\w.-]+:\] |slurmstepd-",
    "nccl-warning": r"nccl warn",
    "job": r"nccl|srun|sbatch|slurm|submitit|\bjax[._l]|\bxla[_/]|cuda|mpirun|pyxis",
}
_HARMLESS = re.compile(
    r"^\++ |gds_ds|going to /tmp instead|bypassing sacct|unable to register \w+ factory"
    r"|backend '(tpu|rocm)'|failed to allocate .* from device|error messages"
)
_SETTING = re.compile(r"# setting: ((?:NCCL|XLA)_\w+)=(.*)")
_DEVICE = re.compile(r"Rank +(\d+)(?: Group +\d+)?(?: Pid +(\d+))? on +(\S+) device")


class _Pattern(NamedTuple):
    cause: str
    proves: bool
    words: str  # in the shape of any line that it matches
    regex: re.Pattern[str]


def shape(text: str) -> str:
    """Text in lower case with no numbers. Big logs repeat a few shapes, each studied once."""
    return (_POINTER.sub("", text) if "0x" in text else text).translate(_SHAPE)


def _leading_words(pattern: str) -> str:
    words = re.match(r"(?:[\w /:'-](?![?*{]))*", pattern)
    unbracketed = re.sub(r"\(.*\)", "", pattern)
    return "" if not words or "|" in unbracketed else shape(words[0])


_PATTERNS = [
    _Pattern(cause.id, proves, _leading_words(pattern), re.compile(pattern, re.IGNORECASE))
    for cause in CAUSES.values()
    for proves, patterns in ((True, cause.patterns), (False, cause.context))
    for pattern in patterns
]
_SIGN_PATTERNS = {name: re.compile(pattern) for name, pattern in _SIGNS.items()}


@lru_cache(maxsize=4096)
def _classify(outline: str) -> tuple[list[str], list[_Pattern]]:
    """The signs that a line shows, and the patterns that are worth trying on it."""
    if _HARMLESS.search(outline):
        return ["job"], []
    signs = [name for name, regex in _SIGN_PATTERNS.items() if regex.search(outline)]
    return signs, [pattern for pattern in _PATTERNS if pattern.words in outline]


class Clues:
    def __init__(self, task_hosts: Sequence[str], in_rack: bool = False) -> None:
        self.facts: dict[str, str] = {}  # the network, and the settings that our JAX job prints
        self._in_rack = in_rack
        self.places = Places(task_hosts)
        self.hits: dict[str, dict[object, Line]] = defaultdict(dict)  # by cause, then source
        self.context: dict[str, Line] = {}
        self.first: dict[str, Line] = {}  # of each cause and sign
        self.last: dict[str, int] = {}  # the number of each cause's last line
        self.tail: deque[str] = deque(maxlen=2)
        self.count: Counter[str] = Counter()
        self._number = 0
        self._hosts: set[str] = set()  # of the current run
        self._use = NetworkUse()  # likewise
        self._rank_zero: tuple[Line, str, int] | None = None  # the latest, its pid, endings by then
        self._lone_ranks: list[Line] = []  # two processes that each think they are rank 0
        self._zero_pids: set[str] = set()
        self._zero_hosts: dict[str, Line] = {}
        self._one_rank = True  # in each device list
        self._connected = False  # a device list has spanned processes

    def read(self, lines: Iterable[str]) -> None:
        for text in lines:
            # Nearly all of a debug log. Another rank's error may have landed in such a line.
            if "NCCL INFO" in text and "Test " not in text and "WARN" not in text:
                self._note_info(text[:_LONGEST])
            elif "# setting: " in text:
                self._note_setting(text[:_LONGEST])
            elif text and "NCCL TRACE" not in text and "NCCL CALL" not in text:
                self._note(text[:_LONGEST])

    def _note_setting(self, text: str) -> None:
        if (found := _SETTING.search(text)) and not is_secret(found[1], found[2]):
            self.facts[found[1]] = found[2].strip()

    def _note_info(self, text: str) -> None:
        if " via " in text:
            self._use.hear_channel(text)
            if "Socket" not in text:
                return
        if "Using" in text or "Socket" in text or " set " in text or "No dev" in text:
            self._use.hear(text)
            self._note(text, informational=True)
        elif "MNNVL" in text or "rovider is" in text:
            self._use.hear(text)
        elif "not open XML" in text:
            self._note(text)

    def note_sign(self, sign: str, text: str) -> None:
        self._number += 1
        self.first.setdefault(sign, Line(self._number, text))
        self.count[sign] += 1

    def close(self) -> None:
        self._end_run()
        if not self._connected:
            # Lone GPUs have nothing to measure, so their copies may end too soon to overlap.
            lone_gpus = list(self._zero_hosts.values())[:2] if self._one_rank else []
            for line in self._lone_ranks or (lone_gpus if len(lone_gpus) == 2 else []):
                self._hit("not-mpi-build", line)

    def _note(self, text: str, informational: bool = False) -> None:
        signs, patterns = _classify(shape(text))
        if informational:
            signs, patterns = ["debug"], [p for p in patterns if not p.proves]
        elif len(text) > 12:
            self.tail.append(text)
        matches = [(p, match) for p in patterns if (match := p.regex.search(text))]
        if not matches and (not signs or (signs == ["job"] and "job" in self.first)):
            return
        self._number += 1
        line = read_line(self._number, text)
        self.places.learn(line)
        for sign in signs:
            self.first.setdefault(sign, line)
            self.count[sign] += 1
        self._follow_runs(line, signs)
        for pattern, match in matches:
            if not pattern.proves:
                self.context.setdefault(pattern.cause, line._replace(start=match.start()))
        for pattern, match in [found for found in matches if found[0].proves][:1]:
            named = match.groupdict().get("named")
            self._hit(pattern.cause, line._replace(named=named, start=match.start()))

    def _hit(self, cause: str, line: Line) -> None:
        self.first.setdefault(cause, line)
        self.last[cause] = line.number
        if len(hits := self.hits[cause]) < MOST_SOURCES:
            source = line.host or (line.task is None and line.text[: line.start])
            hits.setdefault((source, line.task, line.named), line)

    def _follow_runs(self, line: Line, signs: list[str]) -> None:
        """Notice the faults that no one line shows: a slow path, and a second rank 0."""
        if "debug" in signs:
            self._hosts.update([line.host] if line.host else [])
        if "device" in signs and (device := _DEVICE.search(line.text)):
            self._device(line, *device.groups(""))
            self._use.hear_device(line.text)
        if "footer" in signs:
            self._end_run()

    def _device(self, line: Line, rank: str, pid: str, host: str) -> None:
        host = self.places.device(int(rank), pid, host)
        self._hosts.add(host)
        process = f"{host}:{pid}"
        if rank != "0":
            self._connected |= process not in self._zero_pids
            self._one_rank = False
            return
        self._zero_pids.add(process)
        self._zero_hosts.setdefault(host, line._replace(named=process))
        endings = self.count["footer"] + self.count["death"]
        if self._rank_zero and not self._lone_ranks:
            earlier, other, endings_then = self._rank_zero
            two_tasks = len({earlier.task, line.task} - {None}) == 2
            if other != process and (endings == endings_then or two_tasks):
                self._lone_ranks = [earlier._replace(named=other), line._replace(named=process)]
        self._rank_zero = line, process, endings

    def _end_run(self) -> None:
        use = self._use
        for cause, text in use.degraded(self._in_rack) if len(self._hosts) > 1 else ():
            self._number += 1
            # A host is to blame only if another is known to do better.
            line = read_line(self._number, text) if use.direct else Line(self._number, text)
            self._hit(cause, line)
        self.facts |= use.facts
        self._hosts, self._use = set(), NetworkUse()
