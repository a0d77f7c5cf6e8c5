"""What one line of a job's output shows: signs of how the job went, and the messages of causes."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from nightring.analysis.diagnose.causes import CAUSES, ErrorNumber

_SHAPE = {c: None if chr(c).isdigit() else ord(chr(c).lower()) for c in range(128)}
_POINTER = re.compile(r"0x[\da-f]+")
_MPIRUN = r"(mpirun|prterun|mpiexec)"
# Landmarks that any job may show, matched against shapes.
SIGNS = {
    "banner": r"nthreads?:? +ngpus|nightring-jax version",
    "start": r"# using devices",
    "device": r"rank .* on +\S* device",
    "footer": r"avg bus bandwidth",
    "submitit": r"starting with jobenvironment",
    "success": r"job completed successfully",
    "stop": r"cancelled at|terminating (stepid|job step)|job step aborted|forcing job termination",
    "exit": r"tasks? [,-]*: (exited|killed|terminated|abort|segm|bus err|illegal|float|out of mem)"
    rf"|{_MPIRUN} (noticed|detected)",
    "death": r": test (\w+ )?failure |: test timeout|nightring-jax: error|bus bandwidth.*failed"
    r"|(nccl|cuda) failure \w+\.cu:"
    r"|_perf\w*: (error while loading|command not found|no such file)|pyxis: couldn.t start"
    r"|tasks? [,-]*: (exited|abort|segm|bus err|illegal|float)|unable to allocate resources"
    rf"|{_MPIRUN} (noticed|detected|was unable|has exited|could not)|primary job +terminated"
    r"|mpi_abort was invoked|mpi_errors_are_fatal|bad termination of"
    r"|terminating process because|job triggered an exception"
    r"|torch\.distributed\.[\w.]*error|nccl error( in)? ?:|nccl\w+error:",
    "abort": r"segmentation fault|bus error(?!: severity)|illegal instruction|core dumped"
    r"|terminate called|process received signal",
    "traceback": r"traceback \(most recent call last",
    "survived": r"plugin configuration error|exception ignored in|- logging error -",  # a traceback
    "error": r"^(?!.*(tasks? [,-]*:|cancelled at)).*(error|fatal|exception)[:\]]"
    r"|core dumped|command not found|(srun|sbatch|salloc|mpirun): (unrecogni.ed|invalid) option"
    r"|connection (refused|reset|closed by|timed out)|no route to host|permission denied"
    r"|no such file or directory|broken pipe",
    # Words that prose has too, so they count only in a job's output. `Failure : No` is a status.
    "complaint": r"^(?!.*(algbw|: *(no|none|n/a)? *$)).*\b(fail(ed|ure|s)|unable to|cannot|can.t"
    r"|couldn.t|could not|timed out|abort(ed|ing)?|killed|not found|invalid|mismatch|error)\b",
    "box": r"(?<!\S)-{74}\s*$",  # Open MPI prints its errors between two such lines
    "no-route": r"no route to host|network is unreachable",
    "host": r"\[[\w.-]+: ?(::)?\] |slurmstepd-",
    "nccl-warning": r'(nccl|:: \[-?\] \S+) warn (?!missing "|msccl)',
    "job": r"[nr]ccl|srun|sbatch|slurm|submitit|\bjax[._l]|\bxla[_/]|cuda|pyxis|enroot|torch"
    rf"|{_MPIRUN}|\b(o?mpi|orte|prr?te|pmix|ucx|opal)(\b|_)|\bibv_|\bmlx_|libfabric|\bnvrm",
}
_SIGN_PATTERNS = {name: re.compile(pattern) for name, pattern in SIGNS.items()}
_HARMLESS = re.compile(
    r"^\++ |gds_ds|going to /tmp instead|bypassing sacct|unable to register \w+ factory"
    r"|backend '(tpu|rocm)'|failed to allocate .* from device|error messages"
)


class Pattern(NamedTuple):
    cause: str
    role: Literal["fatal", "proof", "context"]
    source: str
    code: ErrorNumber | None = None  # the number in the message that identifies its cause


class Message(NamedTuple):
    pattern: Pattern
    start: int  # in its line
    named: str | None  # the host, the address or the ranks that it is about


def shape(text: str) -> str:
    """Text in lower case with no numbers. Big logs repeat a few shapes, each studied once."""
    return (_POINTER.sub("", text) if "0x" in text else text).translate(_SHAPE)


def _leading_words(pattern: str) -> str:
    """What is in the shape of any line that the pattern matches."""
    words = re.match(r"(?:[\w /:'-](?![?*{]))*", pattern)
    unbracketed = re.sub(r"\(.*\)", "", pattern)
    return "" if not words or "|" in unbracketed else shape(words[0])


def _all_patterns() -> Iterator[Pattern]:
    for cause in CAUSES.values():
        for code in cause.codes():
            yield Pattern(cause.id, "proof", code.pattern, code)
        yield from (Pattern(cause.id, "fatal", source) for source in cause.fatal)
        yield from (Pattern(cause.id, "proof", source) for source in cause.patterns)
        yield from (Pattern(cause.id, "context", source) for source in cause.context)


_PATTERNS = [(_leading_words(pattern.source), pattern) for pattern in _all_patterns()]


@cache
def _compiled(source: str) -> re.Pattern[str]:
    """On first use, since most logs need few of the patterns."""
    return re.compile(source, re.IGNORECASE)


@lru_cache(maxsize=4096)
def _classify(outline: str) -> tuple[frozenset[str], list[Pattern]]:
    """The signs that a line shows, and the patterns that are worth trying on it."""
    if _HARMLESS.search(outline):
        return frozenset(["job"]), []
    signs = frozenset(name for name, regex in _SIGN_PATTERNS.items() if regex.search(outline))
    return signs, [pattern for words, pattern in _PATTERNS if words in outline]


def read(text: str) -> tuple[frozenset[str], list[Message]]:
    signs, patterns = _classify(shape(text))
    messages = []
    for pattern in patterns:
        if not (match := _compiled(pattern.source).search(text)):
            continue
        groups = match.groupdict()
        if "usual" in groups and float(groups["figure"]) >= float(groups["usual"]):
            continue
        named = " ".join(filter(None, (groups.get("named"), groups.get("other"))))
        messages.append(Message(pattern, match.start(), named or None))
        if pattern.role == "fatal":
            signs |= {"death"}
    return signs, messages
