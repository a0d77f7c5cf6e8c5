"""`nightring hunt --recheck`: testing drained nodes, and returning the healthy ones to service."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from nightring import hostlist, node_commands
from nightring.errors import Refused, SchedulerError, Unreachable, UserError
from nightring.model import Node, Service, Task
from nightring.planning import hunts
from nightring.runs.history import load_fleet
from nightring.runs.store import RunStore
from nightring.schedulers import client
from nightring.schedulers.discover import discover
from nightring.workflows import drain
from nightring.workflows.hunt import Hunter, NothingToHunt

ROUNDS = 5
QUEUE_S = 300.0  # the nodes are reserved, and out of their drain while the job waits


class Rechecker(Hunter):
    def recheck(self, nodes: str | None, resuming: bool) -> RunStore:
        self._need_slurm("--recheck")
        drained = self._drained(nodes)
        names = [node.name for node in drained]
        if not drained:
            raise NothingToHunt(f"No node of {self.cluster.partition} is drained by nightring.", 0)
        self._include(names)
        hosts = [*names, *self._partners(names, len(names))]
        tasks = self._tasks(hosts, self.rounds or self._rounds_for(names, ROUNDS), {})
        if len(hosts) < len(names) + 2 or not tasks:
            raise NothingToHunt("Fewer than two nodes are idle to compare with. Try again later.")
        return self._run_on_drained(drained, hosts, tasks, resuming)

    def _release(self, store: RunStore, drained: Sequence[Node], resuming: bool) -> Service:
        """Which of the nodes passed. With `resuming`, those return to service."""
        reports = store.hunt_reports().values()
        still_open = load_fleet(self.runs, store.run.info.site)[0].bad_nodes()
        cleared = (node for node in drained if any(drain.cleared(r, node.name) for r in reports))
        healthy = [node for node in cleared if node.name not in still_open]
        resumed: list[str] = []
        try:
            resumed = drain.resume(healthy, self.cluster) if resuming and healthy else []
        except SchedulerError as error:
            self._warn(f"no node was returned to service, because {drain.explained(error)}.")
        return Service(
            rechecked=tuple(node.name for node in drained),
            healthy=tuple(node.name for node in healthy),
            resumed=tuple(resumed),
        )

    def _drained(self, nodes: str | None) -> list[Node]:
        """Those named, or else those that nightring drained, even if the site excludes them."""
        whole = discover(self.site.model_copy(update={"exclude": ()}), self.backend)
        if nodes is None:
            return [node for node in whole.nodes if drain.is_ours(node)]
        named, known = hostlist.expand(nodes), {node.name: node for node in whole.nodes}
        hunts.named_nodes(named, whole)
        if others := [name for name in named if not drain.is_drained(known[name])]:
            which = hostlist.compress(others)
            command = f"nightring hunt --nodes {shlex.quote(which)}"
            raise UserError(f"{which} is not drained. Test it with `{command}`.")
        return [known[name] for name in named]

    def _run_on_drained(
        self, drained: Sequence[Node], hosts: Sequence[str], tasks: Sequence[Task], resuming: bool
    ) -> RunStore:
        """Slurm starts no job on them. So they are reserved, and resumed until the job starts."""
        tasks = [replace(t, limits=replace(t.limits, queue_timeout_s=QUEUE_S)) for t in tasks]
        seconds = max(task.limits.timeout_s for task in tasks) + 2 * QUEUE_S
        reservation = f"nightring-recheck-{os.urandom(3).hex()}"
        with ExitStack() as stack:
            try:
                stack.enter_context(client.reservation(reservation, hosts, seconds))
                give_back = stack.enter_context(drain.borrowed(drained, self.cluster))
            except Unreachable as error:
                raise NothingToHunt(f"{error.sentence}. Try again later.") from None
            except Refused as error:
                names = [node.name for node in drained]
                raise NothingToHunt(
                    f"You may not run on {hostlist.compress(names)} while it is drained ({error}). "
                    f"This needs {drain.RIGHTS}. Have such a user run it, or "
                    f"`{shlex.join(node_commands.resume(names))}` and then "
                    f"`nightring hunt --nodes {shlex.quote(hostlist.compress(hosts))}`."
                ) from None
            self.site = self.site.model_copy(update={"reservation": reservation})

            def act(store: RunStore) -> Service:
                give_back()  # if no job ever started
                return self._release(store, drained, resuming)

            return self._run(tasks, lambda store: self._once_started(store, give_back), act)

    @contextmanager
    def _once_started(
        self, store: RunStore, action: Callable[[], None]
    ) -> Iterator[Callable[[], None]]:
        """The usual progress, which also takes `action` at each turn once the jobs have started."""
        with self.progress(store) as show:

            def each_turn() -> None:
                show()
                tried = (store.run.tried(task) for task in store.run.info.tasks)
                if all(any(attempt.started_at for attempt in attempts) for attempts in tried):
                    action()

            yield each_turn
