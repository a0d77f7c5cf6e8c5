"""Which nodes a task should ask for, as a pure function."""

from collections.abc import Collection, Sequence

from nightring.analysis import fleet
from nightring.analysis.trends.nights import Night
from nightring.model import Run, Task


def choose_nodes(
    run: Run, task: Task, idle: Sequence[str], nights: Sequence[Night], exclude: Collection[str]
) -> tuple[str, ...]:
    """The idle nodes that were tested least recently; none if there are too few.

    Nodes that this run has used come last, whatever came of it. Otherwise a broken node, which
    never gets a result, would spoil every task. Tasks on one node take their turns apart.
    """
    busy = {host for attempt in run.live() for host in attempt.nodelist + attempt.hosts}
    busy.update(exclude)
    alike = (other for other in run.info.tasks if (other.nodes > 1) == (task.nodes > 1))
    attempts = sorted((a for other in alike for a in run.tried(other)), key=lambda a: a.sent_at)
    last_used = {host: attempt.sent_at for attempt in attempts for host in attempt.hosts}
    free = fleet.least_recently_tested((node for node in idle if node not in busy), nights)
    free.sort(key=lambda node: last_used.get(node, 0.0))
    return tuple(free[: task.nodes]) if len(free) >= task.nodes else ()
