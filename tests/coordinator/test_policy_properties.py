"""The policy over thousands of seeded orders of faults, and crashes between any two effects."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from pretend import CLUSTER, NODES, task

from nightring.coordinator import policy
from nightring.model import FINDINGS, Exit, JobStatus, Limits, Outcome, Run, RunInfo, Start

ENDINGS = [
    ("COMPLETED", Outcome("passed")),
    ("COMPLETED", Outcome("passed")),
    ("COMPLETED", Outcome("passed", watch=True)),
    ("COMPLETED", Outcome("slow")),
    ("FAILED", Outcome("wrong")),
    ("FAILED", Outcome("hung", retry=True)),
    ("NODE_FAIL", Outcome("failed", node="n1", retry=True)),
    ("PREEMPTED", Outcome("failed", retry=True)),
    ("TIMEOUT", Outcome("timeout")),
]


class Crash(Exception):
    pass


class Night:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        names = rng.sample("abcd", rng.randint(1, 4))
        tasks = [
            task(
                name,
                nodes=rng.choice([2, 6]),
                retries=rng.randint(0, 2),
                needs=tuple(other for other in names if other < name and rng.random() < 0.2),
                limits=Limits(queue_timeout_s=rng.choice([60, 600])),
                hunt_if_bad=rng.random() < 0.3,
            )
            for name in names
        ]
        info = RunInfo("t-s-1", "suite", "s", "s", 0, CLUSTER, tuple(tasks))
        limits = {"deadline_at": rng.choice([None, None, 300]), "max_parallel": rng.randint(1, 3)}
        self.run = Run(replace(info, **limits))
        self.now, self.cancel_at = 0.0, rng.choice([1e9, 1e9, 1e9, rng.uniform(0, 300)])
        self.jobs, self.starts, self.exits, self.fates = {}, {}, {}, {}
        self.accepted, self.closed = Counter(), Counter()

    def maybe_crash(self):
        if self.rng.random() < 0.08:
            raise Crash

    def slurm_moves(self):
        for tag, job in list(self.jobs.items()):
            if self.rng.random() < 0.5:
                continue
            if job.state == "PENDING":
                self.jobs[tag] = replace(job, state="RUNNING")
                self.starts[tag] = Start(self.now, job.id, NODES[:2])
            elif job.state == "RUNNING":
                state, self.fates[tag] = self.rng.choice(ENDINGS)
                self.jobs[tag] = replace(job, state=state)
                if state != "NODE_FAIL":
                    self.exits[tag] = Exit(self.now, int(state != "COMPLETED"))
            elif self.rng.random() < 0.3:
                del self.jobs[tag]  # forgotten

    def save(self, attempt):
        self.run.attempts.setdefault(attempt.task, [])[attempt.number - 1 :] = [attempt]
        self.maybe_crash()

    def act(self, action, up):
        run = self.run
        if isinstance(action, policy.Close):
            self.closed[action.task.name] += 1
            run.results[action.task.name] = action.result
        elif isinstance(action, policy.Add):
            run.info = replace(run.info, tasks=(*run.info.tasks, action.task))
        elif isinstance(action, policy.Collect):
            attempt = action.attempt
            job = self.jobs.get(attempt.tag)
            assert job is None or job.over, "collected while it ran"
            self.save(replace(attempt, outcome=self.fates.get(attempt.tag) or attempt.stopping))
        else:
            self.save(action.attempt)
            tag = action.attempt.tag
            if isinstance(action, policy.Submit) and up:
                self.accepted[tag] += 1
                self.jobs[tag] = JobStatus(tag, "PENDING", "Resources")
                self.maybe_crash()
                if self.rng.random() < 0.8:  # or sbatch times out, having been heard
                    self.save(replace(action.attempt, job_id=tag))
            if isinstance(action, policy.Stop) and up and not self.jobs.get(tag, OVER).over:
                self.jobs[tag] = replace(self.jobs[tag], state="CANCELLED")
        self.maybe_crash()

    def turn(self):
        self.now += self.rng.choice([1, 5, 30])
        self.slurm_moves()
        up = self.rng.random() < 0.8
        jobs = dict(self.jobs) if up else None
        seen = policy.Observed(jobs, self.starts, self.exits, self.now > self.cancel_at, False, 10)
        for _ in range(100):
            actions = policy.decide(self.run, seen, self.now)
            if not actions:
                return
            for action in actions:
                self.act(action, up)
                assert len(self.run.live()) <= self.run.info.max_parallel
            seen = replace(seen, jobs=None)
        raise AssertionError("the policy never comes to rest")


OVER = JobStatus(None, "COMPLETED")


@pytest.mark.parametrize("batch", range(3))
def test_one_verdict_each_bounded_retries_and_no_double_submission(batch):
    for seed in range(1000 * batch, 1000 * (batch + 1)):
        night = Night(seed)
        run = night.run
        while not run.finished:
            assert night.now < 50_000, f"seed {seed} never ends"
            try:
                night.turn()
            except Crash:
                continue
        assert night.closed == Counter(t.name for t in run.info.tasks), seed
        assert set(night.accepted.values()) <= {1}, seed
        assert all(job.over for job in night.jobs.values()), seed
        for each in run.info.tasks:
            tried = [attempt.outcome for attempt in run.tried(each)]
            confirmations = any(outcome.watch for outcome in tried)
            assert len(tried) <= 1 + each.retries + confirmations, seed
            assert all(outcome.verdict != "wrong" for outcome in tried[:-1]), seed
            verdicts = {outcome.verdict for outcome in tried}
            if verdicts & FINDINGS and "passed" not in verdicts:
                assert run.results[each.name].verdict in FINDINGS, seed
            if run.results[each.name].verdict == "passed":
                assert "passed" in verdicts, seed
