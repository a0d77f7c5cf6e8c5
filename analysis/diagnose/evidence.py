"""The few lines of a log that show why a job failed."""

from nightring.analysis.diagnose.causes import Cause
from nightring.analysis.diagnose.clues import Clues
from nightring.analysis.diagnose.matching import shape
from nightring.analysis.diagnose.places import Line
from nightring.secrets import strike

_WIDTH = 240  # of a line of evidence
_ERRORS = ("unknown", "error", "abort", "death", "exit")


def proof(cause: Cause, clues: Clues, node: str | None) -> tuple[str, ...]:
    """The cause's messages, each once unless it takes two to prove it, and what names the node."""
    hits = list(clues.hits[cause.id].values())
    if cause.node == "peer" or cause.id == "not-mpi-build":
        messages = clues.places.about(node, hits)[:2]
    else:
        messages = sorted({_wording(hit): hit for hit in hits[::-1]}.values())[:3]
    lines = [*messages, *sorted(clues.context[cause.id].values())[:2]]
    if node and not any(node in line.text for line in lines):
        lines += clues.places.placing(node)
    quoted = {line.number: quote(line.text, line.start) for line in lines}
    notes = [note for line in messages for note in _notes(line, quoted[line.number])]
    return tuple(dict.fromkeys([*quoted.values(), *notes]))


def _wording(line: Line) -> str:
    return shape(line.text[line.start :])[:16]


def _notes(line: Line, quoted: str) -> list[str]:
    """What a number in the line means, and its NIC if the quotation has lost that."""
    notes = []
    if line.code and line.code.meaning.lower() not in quoted.lower():
        notes.append(f"({line.code.name} means: {line.code.meaning})")
    if line.nic and line.nic not in quoted:
        notes.append(quote(f"({line.host or 'the rank'} saw it on {line.nic})"))
    return notes


def first_errors(clues: Clues, exit_status: int | None) -> tuple[str, ...]:
    """The first complaint of each sort, or else how the output ends."""
    has_error = not clues.first.keys().isdisjoint(_ERRORS)
    sorts = ("nccl-warning", *(_ERRORS if has_error else ("complaint", "stop")))
    found = sorted(clues.first[sort] for sort in sorts if sort in clues.first)
    lines = [quote(line.text) for line in found]
    if not has_error:
        lines += map(quote, clues.tail)
        if exit_status:
            lines.append(f"(the log ends here, with exit status {exit_status})")
        else:
            lines.append(f"(the log ends here{'' if found else ', with no error message'})")
    return tuple(dict.fromkeys(lines))


def quote(line: str, start: int = 0) -> str:
    """A line as evidence. A long one keeps its prefix, and the message that begins at `start`."""
    if len(line) > _WIDTH and start > _WIDTH // 2:
        line = f"{strike(line[:start])[: _WIDTH // 3]} ... {line[start:]}"
    line = " ".join(strike(line).split())
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 4]} ..."
