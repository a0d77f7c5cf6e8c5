"""Making a story as short as it can be while it still breaks the same check."""

from simulator.play import lines_of, play

_SMALLER = ("cluster nodes=6 nics=2 switches=1", "cluster nodes=6 nics=2 switches=2")


def shrink(story, check):
    """Return the short story. Its last line says what went wrong."""
    lines, breach = _cut(lines_of(story), check)
    if breach is None:
        return f"{story}\n# It did not fail a second time."
    size = len(lines) // 2
    while size:
        before = len(lines)
        start = len(lines) - size
        while start >= 1:
            shorter, found = _cut(lines[:start] + lines[start + size :], check)
            if found:
                lines, breach = shorter, found
            start = min(start, len(lines)) - size
        if size > 1 or len(lines) == before:
            size //= 2
    for head in _SMALLER:
        shorter, found = _cut([head, *lines[1:]], check)
        if found:
            lines, breach = shorter, found
            break
    return "\n".join([*lines, f"# {breach}"])


def _cut(lines, check):
    """Return the lines up to the first breach of the check, and that breach or None."""
    for number, breach in play("\n".join(lines), until=check).breaches:
        if breach.check == check:
            return lines[: number + 1], breach
    return lines, None
