"""The root cause of a job's failure, from its output."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

from nightring.analysis.diagnose.causes import CAUSES, Cause, Kind
from nightring.analysis.diagnose.clues import MOST_SOURCES, Clues, shape
from nightring.analysis.logs import text
from nightring.analysis.logs.parse import parse_log
from nightring.analysis.logs.redact import is_json, strike
from nightring.analysis.logs.tables import Log
from nightring.errors import UserError

Transport = Literal["rdma", "socket"] | None
_WIDTH = 240  # of a line of evidence


@dataclass(frozen=True)
class Diagnosis:
    cause: str | None = None  # None: the log shows no failure
    kind: Kind | None = None
    retry: bool = False
    node: str | None = None
    evidence: tuple[str, ...] = ()
    recognised: bool = True  # as a job's output at all
    last_line: str = field(default="", compare=False)
    facts: dict[str, str] = field(default_factory=dict, compare=False)  # for its attempt

    @property
    def summary(self) -> str | None:
        return CAUSES[self.cause].summary if self.cause else None

    @property
    def advice(self) -> str | None:
        return CAUSES[self.cause].advice if self.cause else None

    @property
    def is_void(self) -> bool:
        return self.cause is not None and CAUSES[self.cause].void

    @property
    def is_hardware_fault(self) -> bool:
        """A node has told of its own fault, which nothing that Slurm does can cause."""
        return self.kind in ("hardware", "correctness") and self.cause != "node-failure"


def find_outputs(names: Sequence[str]) -> list[Path]:
    """The logs that `names` mean. A folder's scripts and notes only quote error messages."""
    named, others = set(map(Path, names)), (".md", ".rst", ".py", ".sh", ".sbatch", ".toml")
    return [path for path in text.find_logs(names) if path in named or path.suffix not in others]


def diagnose_file(
    path: Path, transport: Transport = None, on_cpus: bool = False, excused: Collection[str] = ()
) -> Diagnosis:
    """Diagnose a log that is all there is to know of its job. `-` is standard input."""
    if path.is_file() and path != text.STDIN:
        log = parse_log(path)
        return diagnose([path], log=log, transport=transport, on_cpus=on_cpus, excused=excused)
    with NamedTemporaryFile("w", encoding="utf-8") as copy:  # a pipe can be read only once
        copy.writelines(text.blocks(path))
        copy.flush()
        return diagnose_file(Path(copy.name), transport, on_cpus, excused)


def diagnose(
    paths: Sequence[Path],
    *,
    log: Log | None = None,
    transport: Transport = None,
    on_cpus: bool = False,
    exit_status: int | None = None,
    task_hosts: Sequence[str] = (),
    excused: Collection[str] = (),
    in_rack: bool = False,
) -> Diagnosis:
    """Diagnose one job from its files. `task_hosts[i]` is the node of the task labelled i.

    `log` is the job's parsed output, by which wrong values are found even without a footer.
    `excused` are causes that are no fault at this site. `in_rack`: the nodes share one NVLink.
    """
    clues = Clues(task_hosts, in_rack)
    for path in paths:
        _read(clues, path, log)
    clues.close()
    allowed = set(excused)
    if transport == "socket":
        allowed |= {"socket-fallback", "no-gpudirect"}
    if on_cpus:
        allowed.add("jax-cpu-fallback")
    found = _conclude(clues, log, allowed, exit_status)
    last_line = _quote(clues.tail[-1]) if clues.tail else ""
    return replace(found, last_line=last_line, facts=clues.facts)


def _conclude(
    clues: Clues, log: Log | None, allowed: set[str], exit_status: int | None
) -> Diagnosis:
    shown = {name for name in clues.hits if not _is_echo(CAUSES[name], clues)}
    if log and log.tables:
        shown -= {name for name in shown if _befell_another(CAUSES[name], clues)}
    if wrong := _wrong_values(log):
        shown.add("wrong-values")
    if impossible := _impossible_figures(log):
        shown.add("impossible-figures")
    if clues.count["footer"] and log and log.tables and not (log.measurements or log.warnings):
        shown.add("no-table")
    shown -= allowed
    finished = _finished(clues, log, exit_status)
    # JAX survives a GPU's fault by falling back, and then that fault is still the root.
    if finished and "jax-cpu-fallback" not in shown:
        shown = {name for name in shown if CAUSES[name].decisive}

    cause = next((cause for cause in CAUSES.values() if cause.id in shown), None)
    if cause is None and (finished or not _failed(clues, exit_status)):
        return Diagnosis(recognised=bool(clues.first or (log and log.tables)))
    if cause is None or cause.id == "unknown":
        return _found(CAUSES["unknown"], _telling_lines(clues, exit_status))
    hits = list(clues.hits[cause.id].values())
    node = clues.places.culprit(cause, hits) if len(hits) < MOST_SOURCES else None
    proof = _proof(cause, clues, node)
    in_tables = {"wrong-values": wrong, "impossible-figures": impossible}.get(cause.id, [])
    return _found(cause, in_tables + proof, node)


def _read(clues: Clues, path: Path, log: Log | None) -> None:
    if not is_json(next(text.blocks(path), "")):
        try:
            for block in text.blocks(path):  # pasted text has no-break spaces
                clues.read(block.replace("\xa0", " ").split("\n"))
        except UserError as error:  # what came before the damage may still tell
            clues.note_sign("death", str(error))
    elif log and log.measurements and log.tables[-1].avg_busbw is not None:
        clues.note_sign("success", "")
    else:
        clues.note_sign("death", "(the JSON report is unfinished; the text output may say why)")


def _wrong_values(log: Log | None) -> list[str]:
    for table in log.tables if log else ():
        if row := next((row for row in table.measurements if row.wrong), None):
            return [f"(#wrong is {row.wrong} at {row.size_bytes} bytes)"]
        if table.out_of_bounds:
            return [f"({table.out_of_bounds} checks failed)"]
    return []


def _impossible_figures(log: Log | None) -> list[str]:
    for table in log.tables if log else ():
        if row := table.impossible_row():
            busbw = "not a number" if row.busbw is None else f"{row.busbw:g} GB/s"
            time = "" if row.time_us is None else f", in {row.time_us:g} us"
            return [f"(the bus bandwidth at {row.size_bytes} bytes is {busbw}{time})"]
    return []


def _is_echo(cause: Cause, clues: Clues) -> bool:
    earlier = (clues.first[name] for name in cause.not_after if name in clues.first)
    return any(line.number < clues.first[cause.id].number for line in earlier)


def _befell_another(cause: Cause, clues: Clues) -> bool:
    """Whether a script's other command met the cause, before a benchmark that did start."""
    if not (cause.prevents_start and (start := clues.first.get("start"))):
        return False
    endings = (clues.first[sign] for sign in ("death", "exit") if sign in clues.first)
    return clues.last[cause.id] < start.number and all(line > start for line in endings)


def _finished(clues: Clues, log: Log | None, exit_status: int | None) -> bool:
    """Whether every run came to its end, so that what it complained of on the way was harmless."""
    count = clues.count
    if exit_status or count["death"] or count["crash"] or _is_cut_short(clues):
        return False
    has_rows = exit_status == 0 and log and log.measurements
    return bool(has_rows or count["footer"] or count["success"])


def _is_cut_short(clues: Clues) -> bool:
    """A pipe or a script can turn a crash into status 0, but it cannot print the footer."""
    return clues.count["footer"] < max(clues.count["banner"], clues.count["start"])


def _failed(clues: Clues, exit_status: int | None) -> bool:
    """Whether a job that did not clearly finish has clearly failed."""
    if exit_status is not None:
        return bool(
            exit_status or clues.count["death"] or clues.count["crash"] or _is_cut_short(clues)
        )
    return not clues.first.keys().isdisjoint(
        ("banner", "start", "submitit", "death", "crash", "exit", "error")
    )


def _proof(cause: Cause, clues: Clues, node: str | None) -> list[str]:
    """The cause's messages, each once unless it takes two to prove it, and what names the node."""
    hits = list(clues.hits[cause.id].values())
    if cause.node == "peer" or cause.id == "not-mpi-build":
        lines = clues.places.about(node, hits)[:2]
    else:
        lines = list({shape(hit.text[hit.start :])[:12]: hit for hit in hits[::-1]}.values())
        lines = sorted(lines)[:2]
    if cause.id in clues.context:
        lines.append(clues.context[cause.id])
    if node and not any(node in line.text for line in lines):
        lines += clues.places.placing(node)
    return [_quote(line.text, line.start) for line in lines]


def _telling_lines(clues: Clues, exit_status: int | None) -> list[str]:
    """The first complaint of each sort, or else how the output ends."""
    sorts = ("unknown", "nccl-warning", "error", "crash", "death", "exit")
    found = sorted(clues.first[sort] for sort in sorts if sort in clues.first)
    lines = [_quote(line.text) for line in found]
    if clues.first.keys().isdisjoint(("unknown", "error", "crash", "death", "exit")):
        ending = f"exit status {exit_status}" if exit_status else "no error message"
        lines += [*map(_quote, clues.tail), f"(the log ends here, with {ending})"]
    return lines


def _found(cause: Cause, evidence: list[str], node: str | None = None) -> Diagnosis:
    return Diagnosis(cause.id, cause.kind, cause.retry, node, tuple(dict.fromkeys(evidence)))


def _quote(line: str, start: int = 0) -> str:
    """A line as evidence. A long one keeps its prefix, and the message that begins at `start`."""
    if len(line) > _WIDTH and start > _WIDTH // 2:
        line = f"{strike(line[:start])[: _WIDTH // 3]} ... {line[start:]}"
    line = " ".join(strike(line).split())
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 4]} ..."
