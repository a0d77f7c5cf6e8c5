"""A hunt inside its job: the task's program on many pairs at once, round after round."""

import json
import resource
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from threading import Event

from nightring import files, hostlist
from nightring.analysis import verdicts
from nightring.analysis.figures import ceiling
from nightring.analysis.figures.curves import table_bandwidth
from nightring.analysis.locate import alone, search
from nightring.analysis.locate.report import FILE, HuntReport, LineRate, by_switch, describe_probe
from nightring.analysis.locate.two_nodes import against_memory
from nightring.analysis.locate.untested import explain_without, of_other_gpus
from nightring.driver import void
from nightring.driver.launch import Job
from nightring.driver.readiness import wait_for_nodes
from nightring.driver.step import Step
from nightring.driver.suspension import SUSPENSIONS
from nightring.driver.trial import read_log
from nightring.model import Exit, Trial
from nightring.units import count, format_figure

AT_ONCE = 512  # sruns, each a process on this node
STAGGER_S = 0.02  # between their starts, to spare Slurm's controller
SIGNAL_LAG_S = 3.0  # by which other nodes may hear of the job's end before this one
PATIENCE_S, PATIENCE_TIMES = 20.0, 2  # of silence, once it is known how long a good test takes
_LATE_S = 5.0  # after which a test that takes longer than the good ones gets a roll call
Group = tuple[str, ...]


@dataclass(frozen=True)
class _Void:
    nodes: Group
    cause: str
    evidence: tuple[str, ...]


def run(job: Job, stop: Event, facts: Mapping[str, str]) -> Exit:
    """Leaves hunt.json, as complete as it can be however early the job is ended."""
    with suppress(OSError, ValueError):  # each step holds a log and a pipe open
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16 * AT_ONCE), hard))
    return _Hunter(job, stop, facts).run()


class _Hunter:
    def __init__(self, job: Job, stop: Event, facts: Mapping[str, str]) -> None:
        assert job.task.hunt
        self.job, self.hunt, self.stop = job, job.task.hunt, stop
        self.topology = by_switch(job.hosts, self.hunt.switches)
        self.deadline = float("inf")
        self.end_steps = Event()
        self.ended_by: _Void | None = None  # Slurm's trouble, if the hunt cannot go on
        self.tests: list[Trial] = []
        self.left_out = dict(self.hunt.left_out)  # and why
        self.voided: dict[str, str] = {}  # why each node's latest void test was so
        self.gpus: dict[str, str] = {}  # each node's model, by the logs
        self.round = 0
        self.probe = ""
        self.facts = facts
        self.line_rate: LineRate | None = None
        self.good_s = 0.0  # the longest that a good test has taken
        self.half_done = False  # of the tests that run at once

    def run(self) -> Exit:
        began = time.time()
        self._wait_for_nodes()
        self.deadline = SUSPENSIONS.clock() + self.job.task.limits.timeout_s
        hunt = self.hunt
        search(self._test_pairs, self._explain, hunt.memory, hunt.rounds, hunt.all_pairs)
        if self._over:
            self._save(self._cut_short(self._explain()))
        else:
            self._test_alone(self._explain(self.voided))
        if self.ended_by:
            cause, evidence = self.ended_by.cause, self.ended_by.evidence
            return Exit(time.time(), None, None, began, evidence=evidence, void=cause)
        if self.stop.is_set():
            return Exit(time.time(), None, "signal", began)
        return Exit(time.time(), 0, None, began)

    def _test_pairs(self, pairs: Sequence[Group]) -> bool:
        """One round. Returns whether the hunt can go on."""
        self.tests += self._test(pairs)
        if self._over:
            return False
        self.left_out |= of_other_gpus(self.gpus)
        if self.round <= 8 or self.round.bit_count() == 1:  # the job may be killed outright
            self._save(self._cut_short(self._explain()))
        return True

    def _test_alone(self, of_pairs: HuntReport) -> None:
        """With one rank on a node, that has no bandwidth: only the nodes in doubt are tried."""
        task, singles, report = self.job.task, list[Trial](), of_pairs
        everyone = task.ranks != task.nodes
        nodes = alone.worth_testing(report, everyone) if report.tests else []
        self._save(self._cut_short(report) if nodes and everyone else report)
        for _ in range(alone.MOST_TESTS):
            if not nodes or self._over:
                break
            singles += self._test([(node,) for node in nodes])
            report = alone.with_singles(of_pairs, singles, self.hunt.memory.healthy)
            self._save(self._cut_short(report) if self._over and everyone else report)
            nodes = alone.worth_repeating(report)

    def _explain(self, voided: dict[str, str] | None = None) -> HuntReport:
        """Nodes of `voided` that have no test at all are left out too."""
        tested = {node for test in self.tests for node in test.nodes}
        never = {node: why for node, why in (voided or {}).items() if node not in tested}
        memory = self.hunt.memory
        report = explain_without(self.topology, self.tests, never | self.left_out, memory)
        report = replace(report, probe=self.probe, line_rate=self.line_rate)
        if report.is_scattered and not self.job.task.gpus_per_node:
            report = replace(report, doubt="")  # CPU ranks share their cores with other work
        return against_memory(report, memory, self.hunt.survey)

    def _cut_short(self, report: HuntReport) -> HuntReport:
        """Its best pair so far may be a bad one, so it is not held to the line rate."""
        doubt = f"The hunt was cut short in round {self.round}."
        return replace(report, doubt=doubt, line_rate=None)

    def _save(self, report: HuntReport) -> None:
        floor = self.job.task.min_busbw
        if floor and report.level and report.level < floor and not report.doubt:
            doubt = f"Even the good pairs are under the floor of {floor:g} GB/s."
            report = replace(report, doubt=doubt, under_floor=True)
        files.write(self.job.folder / FILE, json.dumps(asdict(report)))

    @property
    def _over(self) -> bool:
        return self.stop.is_set() or bool(self.ended_by) or SUSPENSIONS.clock() > self.deadline

    def _wait_for_nodes(self) -> None:
        """Those on which Slurm starts no step are left out from here on."""
        hosts = [host for host in self.job.hosts if host not in self.left_out]
        call = wait_for_nodes(self.job, hosts, lambda: self._over)
        if self._over or not call.absent:
            return
        if len(hosts) - len(call.absent) < 2:
            self.ended_by = _Void((), "step-not-started", (call.trouble,))
        else:
            self.left_out |= dict.fromkeys(call.absent, call.trouble)

    def _test(self, groups: Sequence[Group]) -> list[Trial]:
        """One round. Void tests are run again, and left out if they stay so."""
        self.round += 1
        tests: list[Trial] = []
        for number in range(void.TRIES):
            groups = [nodes for nodes in groups if self.left_out.keys().isdisjoint(nodes)]
            endings = self._run_at_once(groups, number)
            tests += [ending for ending in endings if isinstance(ending, Trial)]
            voids = [ending for ending in endings if isinstance(ending, _Void)]
            self._log_round(endings)
            for test in voids:
                self.voided |= dict.fromkeys(
                    test.nodes, verdicts.why_void(test.cause, test.evidence)
                )
                self.ended_by = test if test.cause == "preempted" else self.ended_by
            groups = [test.nodes for test in voids if test.cause in void.TEMPORARY]
            if not groups or self._over:
                break
            self._wait_for_nodes()
        return tests

    def _log_round(self, endings: Sequence[Trial | _Void]) -> None:
        with (self.job.folder / "output.log").open("a", encoding="utf-8") as output:
            output.write(f"Round {self.round}: {count(len(endings), 'test')}\n")
            for test in endings:
                if isinstance(test, _Void):
                    result = f"void ({test.cause})"
                elif test.failure:
                    result = "failed"
                else:
                    result = f"{format_figure(test.busbw)} GB/s" if test.busbw else "ran"
                output.write(f"  {hostlist.compress(test.nodes)}: {result}\n")

    def _run_at_once(self, groups: Sequence[Group], tries: int) -> list[Trial | _Void]:
        """Tests that the end of the job cut short are left out."""
        start, self.half_done = time.monotonic(), False
        with ThreadPoolExecutor(AT_ONCE) as pool:
            futures = [
                pool.submit(self._run, nodes, tries, start + number * STAGGER_S)
                for number, nodes in enumerate(groups)
            ]
            running = set(futures)
            while running:
                running = wait(running, 0.5, FIRST_COMPLETED).not_done
                self.half_done = len(running) <= (len(futures) + 1) // 2
                if self._over:
                    self.end_steps.set()
        return [ending for future in futures if (ending := future.result())]

    def _patience_s(self) -> float:
        """While most tests are still going, the cluster may only be busy."""
        if self.good_s and self.half_done:
            return PATIENCE_S + PATIENCE_TIMES * self.good_s
        return float("inf")

    def _run(self, nodes: Group, tries: int, not_before: float) -> Trial | _Void | None:
        time.sleep(max(0.0, not_before - time.monotonic()))
        if self._over:
            return None
        job, began = self.job, time.monotonic()
        name = f"tests/{self.round}/{'+'.join(nodes)}.log"
        if tries:
            void.set_log_aside(job.folder / name, tries)
        late_s = self.good_s + _LATE_S
        step = Step(nodes, job.folder / name, self.hunt.probe, False, late_s, self._patience_s)
        ended = void.run_test(job, step, self.end_steps)
        if ended.status and job.backend == "slurm":
            time.sleep(SIGNAL_LAG_S)
        if ended.status != 0 and self._over:
            return None  # Slurm signals the steps of a job that it ends, and they fail
        if ended.void:
            return _Void(nodes, ended.void, ended.evidence)
        log, found = read_log(job, step.log, ended)
        if found.cause and verdicts.kept_from_running(ended, found):
            return _Void(nodes, found.cause, found.evidence)
        self.gpus |= {node: log.gpu_models[node] for node in nodes if node in log.gpu_models}
        # At the largest size of the first table, where the network matters most.
        figure = next(filter(None, map(table_bandwidth, log.tables)), None)
        failure = verdicts.trial_failure(job.task, len(nodes), ended, log, found, figure)
        if failure or not figure:
            return Trial(self.round, nodes, None, failure, name)
        self.probe = self.probe or describe_probe(figure.collective, figure.size)
        if len(nodes) > 1:
            self.good_s = max(self.good_s, time.monotonic() - began)
            self.line_rate = self.line_rate or ceiling.for_pairs(job.task, log, self.facts)
        return Trial(self.round, nodes, figure.busbw, "", name)
