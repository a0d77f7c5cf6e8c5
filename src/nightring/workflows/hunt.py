"""`nightring hunt` on live nodes: finding culprits, draining them, and testing them again."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightring import hostlist
from nightring.analysis import fleet, verdicts
from nightring.analysis.locate.report import ROUNDS, HuntReport
from nightring.errors import Refused, Say, SchedulerError, Unreachable, UserError
from nightring.model import EXIT_STATUS, Hunt, Task
from nightring.planning import hunts, plan, probes
from nightring.runs import catalogue
from nightring.runs.history import load_nights
from nightring.runs.store import RunStore
from nightring.schedulers import client
from nightring.schedulers.discover import discover
from nightring.suites.load import load_site, load_suite
from nightring.units import count
from nightring.workflows import drain
from nightring.workflows.run import Progress, run_to_completion

RECHECK_ROUNDS = 5
RECHECK_QUEUE_S = 300.0  # the nodes are reserved, and out of their drain while the job waits


class NothingToHunt(Exception):
    """No job was submitted, for this reason."""

    def __init__(self, reason: str, status: int = 3) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class HuntResult:
    store: RunStore
    reports: list[HuntReport]  # one for each type of GPU
    status: int
    nodes: dict[str, list[str]] = field(
        default_factory=dict
    )  # drained, rechecked, healthy, resumed

    @classmethod
    def of(cls, store: RunStore) -> "HuntResult":
        return cls(
            store, list(store.hunt_reports().values()), EXIT_STATUS[verdicts.of_run(store.run)]
        )


class Hunter:
    def __init__(
        self,
        suite: str | None,
        rounds: int | None,
        all_pairs: bool,
        runs: Path,
        site_file: Path | None,
        backend: str,
        say: Say,
        progress: Progress,
    ) -> None:
        self.rounds, self.all_pairs, self.runs = rounds, all_pairs, runs
        self.say, self.progress = say, progress
        self.suite, self.site = load_suite(suite) if suite else None, load_site(site_file)
        if self.suite:
            plan.check(self.suite, self.site)
        self.cluster = discover(self.site, backend)

    def hunt(self, nodes: str | None, draining: bool) -> HuntResult:
        if draining:
            self._need_slurm("--drain")
        hosts, out = (self._idle(), {}) if nodes is None else hunts.named_nodes(nodes, self.cluster)
        if out:
            self._warn(
                f"Slurm shows {hostlist.compress(out)} as down or drained, so it is not tested."
            )
        if not (tasks := self._tasks(hosts, self.rounds or ROUNDS, out)):
            raise NothingToHunt(
                "Fewer than two nodes of one kind are free. Name some with --nodes to wait."
            )
        result = self._run(tasks, self.progress)
        return replace(result, nodes={"drained": self._drain(result) if draining else []})

    def recheck(self, resuming: bool) -> HuntResult:
        self._need_slurm("--recheck")
        ours = [node for node in self.cluster.nodes if drain.is_ours(node)]
        names = [node.name for node in ours]
        if not ours:
            raise NothingToHunt(f"No node of {self.cluster.partition} is drained by nightring.", 0)
        hosts = [*names, *hunts.partners(names, self.cluster)]
        tasks = self._tasks(hosts, self.rounds or RECHECK_ROUNDS, {})
        if len(hosts) < len(names) + 2 or not tasks:
            raise NothingToHunt("Fewer than two nodes are idle to compare with. Try again later.")
        tasks = [
            replace(t, limits=replace(t.limits, queue_timeout_s=RECHECK_QUEUE_S)) for t in tasks
        ]
        reservation = f"nightring-recheck-{os.urandom(3).hex()}"
        with ExitStack() as stack:
            try:
                seconds = max(task.limits.timeout_s for task in tasks) + 2 * RECHECK_QUEUE_S
                stack.enter_context(client.reservation(reservation, hosts, seconds))
                give_back = stack.enter_context(drain.borrowed(ours, self.cluster))
            except Unreachable as error:
                raise NothingToHunt(f"{error.sentence}. Try again later.") from None
            except Refused as error:
                raise NothingToHunt(
                    f"You may not run on {hostlist.compress(names)} while it is drained ({error}). "
                    f"Have an operator run this, or `{drain.resume_command(names)}` and then "
                    f"`nightring hunt --nodes {shlex.quote(hostlist.compress(hosts))}`."
                ) from None
            self.site = self.site.model_copy(update={"reservation": reservation})
            result = self._run(tasks, lambda store: self._once_started(store, give_back))
        healthy = [n for n in names if any(drain.cleared(report, n) for report in result.reports)]
        resumed = drain.resume(healthy, self.cluster) if resuming and healthy else []
        nodes = {"rechecked": names, "healthy": healthy, "resumed": resumed}
        return replace(result, status=result.status or (0 if healthy == names else 3), nodes=nodes)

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

    def _warn(self, message: str) -> None:
        self.say(f"Warning: {message}")

    def _need_slurm(self, option: str) -> None:
        if self.cluster.backend != "slurm":
            raise UserError(f"{option} needs Slurm, and this would run on one machine. Drop it.")

    def _idle(self) -> list[str]:
        """As many as the site's node-hours allow, of those tested least recently."""
        idle = hunts.idle_nodes(self.cluster, bool(self.site.reservation))
        if (most := hunts.most_nodes(self.site)) is None or most >= len(idle):
            return idle
        self._warn(f"max_node_hours covers {most} of the {len(idle)} idle nodes.")
        nights, _ = load_nights(self.runs, self.site.name or self.cluster.name)
        chosen = set(fleet.least_recently_tested(idle, nights)[:most])
        return [host for host in idle if host in chosen]

    def _tasks(self, hosts: Sequence[str], rounds: int, out: Mapping[str, str]) -> list[Task]:
        if len(groups := hunts.by_gpu_type(hosts, self.cluster)) > 1:
            kinds = (f"{kind or 'others'}: {hostlist.compress(on)}" for kind, on in groups.items())
            self._warn(f"each type of GPU is hunted apart ({'; '.join(kinds)}).")
        probe = probes.for_command(self.suite, self.site, self.cluster)
        hunt = Hunt(probe.limits, rounds, self.all_pairs, left_out=dict(out))
        return hunts.make_tasks(probe, hosts, self.site, self.cluster, hunt)

    def _run(self, tasks: Sequence[Task], progress: Progress) -> HuntResult:
        nodes, hours = sum(task.nodes for task in tasks), plan.worst_node_hours(tasks)
        self.say(f"Hunting on {count(nodes, 'node')}, for at most {hours:.1f} node-hours.")
        store = catalogue.create(
            self.runs, "hunt", self.site, self.cluster, tasks, self.suite, max_parallel=len(tasks)
        )
        run_to_completion(store, self.say, progress)
        return HuntResult.of(store)

    def _drain(self, result: HuntResult) -> list[str]:
        if not any(report.nodes for report in result.reports):
            return []
        try:
            nodes = drain.current(self.cluster)
            chosen, why = drain.choose(result.reports, nodes, self.site.max_drain)
            if chosen:
                drain.drain(chosen, result.store.run.info.id)
                self.say(f"Drained {hostlist.compress(chosen)}.")
                return chosen
        except SchedulerError as error:
            why = error.sentence
        self._warn(f"no node was drained, because {why}.")
        return []
