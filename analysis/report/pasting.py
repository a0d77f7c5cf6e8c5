"""Breaking a command into lines that a shell joins again, so that it can be pasted whole."""

import re

_OPEN_QUOTE = re.compile(r"""(?:[^'"]|'[^']*'|"[^"]*")*(['"]?)""")


def folded(command: str, width: int) -> list[str]:
    """No line is indented, since a break may fall inside a word."""
    lines = []
    while len(command) > width:
        cut = _best_cut(command[: width - 2])
        head, quote = command[:cut], _open_quote(command[:cut])
        lines.append(f"{head}{quote}\\")
        command = quote + command[cut:]
    return [*lines, command]


def _best_cut(room: str) -> int:
    """Between two words if possible, or else after a space inside quotes, or else at the end."""
    spaces = [found.end() for found in re.finditer(" ", room) if found.end() > len(room) / 3]
    between_words = [cut for cut in spaces if not _open_quote(room[:cut])]
    return (between_words or spaces or [len(room)])[-1]


def _open_quote(text: str) -> str:
    found = _OPEN_QUOTE.match(text)
    return found[1] if found else ""
