"""A hunt inside its job: the task's program on many pairs at once, round after round."""

import json
import resource
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from threading import Event

from nightring import files, hostlist
from nightring.analysis.diagnose.diagnosis import diagnose
from nightring.analysis.figures.curves import table_bandwidth
from nightring.analysis.locate import alone, locate
from nightring.analysis.locate.blame import explain
from nightring.analysis.locate.report import FILE, HuntReport, Pair, by_switch, describe_probe
from nightring.analysis.logs.parse import parse_log
from nightring.analysis.logs.tables import Log
from nightring.driver.launch import Job
from nightring.driver.step import run_step
from nightring.errors import UserError
from nightring.model import Exit, Trial
from nightring.units import count, format_duration, format_figure

AT_ONCE = 512  # sruns, each a process on this node
STAGGER_S = 0.02  # between their starts, to spare Slurm's controller
SIGNAL_LAG_S = 3.0  # by which other nodes may hear of the job's end before this one
PATIENCE_S, PATIENCE_TIMES = 20.0, 2  # of silence, once it is known how long a good test takes


class _CutShort(Exception):
    """The job is being ended, or its time is up."""


@dataclass
class _Step:
    nodes: tuple[str, ...]
    log: Path
    stop: Event = field(default_factory=Event)  # ends this step alone
    heard_at: float | None = None  # None until it starts
    size: int = 0
    gave_up: str = ""


def run(job: Job, stop: Event) -> Exit:
    """Leaves hunt.json, as complete as it can be however early the job is ended."""
    with suppress(OSError, ValueError):  # each step holds a log and a pipe open
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16 * AT_ONCE), hard))
    return _Hunter(job, stop).run()


class _Hunter:
    def __init__(self, job: Job, stop: Event) -> None:
        assert job.task.hunt
        self.job, self.hunt, self.stop = job, job.task.hunt, stop
        self.topology = by_switch(job.hosts, self.hunt.switches)
        self.deadline = time.monotonic() + job.task.limits.timeout_s
        self.tests: list[Trial] = []
        self.round = 0
        self.probe = ""
        self.good_s = 0.0  # the longest that a good test has taken

    def run(self) -> Exit:
        began, hunt = time.time(), self.hunt
        try:
            locate(self.topology, self._measure, rounds=hunt.rounds, all_pairs=hunt.all_pairs)
        except _CutShort:
            self._save_so_far()
        else:
            report = explain(self.topology, self.tests)
            self._save(report)
            if nodes := alone.worth_testing(report):
                singles = self._test([(node,) for node in nodes])
                self._save(alone.with_singles(report, singles))
        if self.stop.is_set():
            return Exit(time.time(), None, "signal", began)
        return Exit(time.time(), 0, None, began)

    def _measure(self, pairs: Sequence[Pair]) -> list[float | None]:
        tests = self._test(pairs)
        self.tests += tests
        if len(tests) < len(pairs):
            raise _CutShort
        if self.round <= 8 or self.round.bit_count() == 1:  # in case the job is killed outright
            self._save_so_far()
        return [test.busbw for test in tests]

    def _save_so_far(self) -> None:
        report = explain(self.topology, self.tests)
        self._save(replace(report, doubt=f"The hunt was cut short in round {self.round}."))

    def _save(self, report: HuntReport) -> None:
        floor = self.job.task.min_busbw
        if floor and report.level and report.level < floor and not report.doubt:
            doubt = f"Even the good pairs are under the floor of {floor:g} GB/s."
            report = replace(report, doubt=doubt, under_floor=True)
        files.write(self.job.folder / FILE, json.dumps(asdict(replace(report, probe=self.probe))))

    @property
    def _over(self) -> bool:
        return self.stop.is_set() or time.monotonic() > self.deadline

    def _test(self, groups: Sequence[tuple[str, ...]]) -> list[Trial]:
        """One round. Tests that the end of the job cut short are left out."""
        self.round += 1
        folder = self.job.folder / "tests" / str(self.round)
        steps = [_Step(nodes, folder / f"{'+'.join(nodes)}.log") for nodes in groups]
        start = time.monotonic()
        with ThreadPoolExecutor(AT_ONCE) as pool:
            futures = [
                pool.submit(self._run, step, start + number * STAGGER_S)
                for number, step in enumerate(steps)
            ]
            self._supervise(dict(zip(futures, steps, strict=True)))
        tests = [test for future in futures if (test := future.result())]
        with (self.job.folder / "output.log").open("a", encoding="utf-8") as output:
            output.write(f"Round {self.round}: {count(len(tests), 'test')}\n")
            for test in tests:
                result = f"{format_figure(test.busbw)} GB/s" if test.busbw else "ran"
                result = "failed" if test.failure else result
                output.write(f"  {hostlist.compress(test.nodes)}: {result}\n")
        return tests

    def _supervise(self, running: dict[Future[Trial | None], _Step]) -> None:
        """End the steps that stay silent for far longer than a whole good test takes."""
        stragglers = (len(running) + 1) // 2  # if more are waiting, the cluster may be busy
        while running:
            for future in wait(running, 0.5, FIRST_COMPLETED).done:
                del running[future]
            now, patience = time.monotonic(), PATIENCE_S + PATIENCE_TIMES * self.good_s
            for step in running.values():
                if self._over:
                    step.stop.set()
                elif step.heard_at is not None and step.log.exists():
                    if (size := step.log.stat().st_size) != step.size:
                        step.size, step.heard_at = size, now
                    elif (
                        self.good_s
                        and len(running) <= stragglers
                        and now > step.heard_at + patience
                    ):
                        step.gave_up = f"hung: silent for {format_duration(patience)}"
                        step.stop.set()

    def _run(self, step: _Step, not_before: float) -> Trial | None:
        time.sleep(max(0.0, not_before - time.monotonic()))
        if self._over:
            return None
        began = step.heard_at = time.monotonic()
        job = self.job
        ended = run_step(
            job, step.nodes, step.log, self.hunt.probe, step.stop, gather_evidence=False
        )
        if ended.status and self.job.backend == "slurm":
            time.sleep(SIGNAL_LAG_S)
        if ended.status != 0 and self._over:
            return None  # Slurm signals the steps of a job that it ends, and they fail
        try:
            log = parse_log(step.log, job.task.collective)
        except UserError:
            log = Log(str(step.log))
        figure, failure = self._figure(log), self._failure(step, ended, log)
        if figure is None or (not figure and len(step.nodes) > 1):
            failure = failure or "it printed no bandwidth"
        if not failure and len(step.nodes) > 1:
            self.good_s = max(self.good_s, time.monotonic() - began)
        name = str(step.log.relative_to(job.folder))
        return Trial(self.round, step.nodes, None if failure else figure, failure, name)

    def _figure(self, log: Log) -> float | None:
        """At the largest size of the first table, where the network matters most."""
        for table in log.tables:
            if figure := table_bandwidth(table):
                self.probe = self.probe or describe_probe(figure.collective, figure.size)
                return figure.busbw
        return None

    def _failure(self, step: _Step, ended: Exit, log: Log) -> str:
        if ended.stopped:
            limit = {"startup": "no output", "stall": "no progress"}.get(ended.stopped, "too long")
            return step.gave_up or f"hung: {limit}"
        task = self.job.task
        if ended.status != 0 or any(row.wrong for row in log.measurements):
            found = diagnose([step.log], log=log, on_cpus=not task.gpus_per_node)
            return found.cause if found.cause not in (None, "unknown") else f"exit {ended.status}"
        ranks = task.ranks and task.ranks // task.nodes * len(step.nodes)
        if ranks and log.tables and log.ranks != ranks:
            return f"{log.ranks or 'no'} ranks, where {ranks} were expected"
        return ""
