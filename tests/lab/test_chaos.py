"""Hunts with `--drain` on the model, while Slurm and the coordinator fail at random moments.

A seed fixes what happens and when. `pytest -s` prints each trial and the counts.
"""

import json
import queue
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest

pytestmark = pytest.mark.lab
LABS = 4  # side by side, as a trial mostly waits
FAULTS = ("outage", "prolog", "suspension", "preemption", "kill")
HUNT = ("hunt", "--drain", "--nodes", "worker-[0-7]")
QUIET_HUNT_S = 9  # about as long as a hunt takes when nothing goes wrong


@dataclass
class Ending:
    seed: int
    slow: str | None
    faults: list[str]  # those that met the hunt
    status: int
    blamed: set[str]  # nodes and switches, also those that were drained
    groups: list[list[str]]  # islands and failed pairs
    drained: set[str]
    output: str

    @property
    def is_wrong(self):
        return bool(
            self.blamed - {self.slow}
            or self.groups
            or self.status not in (0, 1, 3)
            or self.status == (0 if self.slow else 1)
            or "Traceback" in self.output
        )


class Trial:
    def __init__(self, lab, seed, with_slow_node):
        self.lab, self.seed, self.random = lab.fresh(), seed, random.Random(seed)
        self.slow = self.random.choice(lab.nodes) if with_slow_node else None
        self.met = []

    def run(self):
        lab, rng = self.lab, self.random
        for node in lab.nodes:
            lab.sh("slow", node, rng.randint(20, 60) if node == self.slow else 0)
        first = FAULTS[self.seed % len(FAULTS)]
        faults = sorted({first, *rng.sample(FAULTS, rng.randint(0, 2))})
        if "prolog" in faults:
            faults.remove("prolog")
            self.met.append("prolog")
            for node in rng.sample(lab.nodes, rng.randint(1, 3)):
                lab.prolog(node, f"sleep {rng.uniform(2, 45):.1f}")
        plans = [(name, rng.uniform(0, QUIET_HUNT_S), rng.uniform(1, 30)) for name in faults]
        self.process = lab.start_as_root(*HUNT)
        # Half of the trials count from the first test, so that a prolog does not hide the rest.
        sign = rng.choice(["runs/latest/run.json", "runs/latest/tasks/*/1/tests"])
        lab.until(lambda: list(lab.work.glob(sign)) or self.process.poll() is not None)
        with ThreadPoolExecutor(len(FAULTS)) as pool:
            list(pool.map(self.strike, plans))
        if {"outage", "suspension"} <= set(self.met) and (job := self.job()):
            # A controller that died may have forgotten that it stopped the job's processes.
            lab.root(
                "sh", "-c", f"scontrol suspend {job}; sleep 3; scontrol resume {job}", check=False
            )
        done = lab.finish(self.process)
        if "kill" in self.met:
            done = lab.finish(lab.start_as_root("resume"))
        return self.ending(done)

    def strike(self, plan):
        name, after, seconds = plan
        time.sleep(after)
        if self.process.poll() is None and getattr(self, name)(seconds):
            self.met.append(name)

    def job(self):
        listing = self.lab.root("squeue", "-h", "-pmain", "-tRUNNING", "-o%i", check=False)
        return next(iter(listing.split()), None)

    def outage(self, seconds):
        """The controller dies and is started again, or it only stops answering."""
        if self.seed % 2:
            self.lab.sh("stop", "slurmctld")
            time.sleep(seconds)
            self.lab.sh("start", "slurmctld")
        else:
            pid = (self.lab.folder / "run/slurmctld.pid").read_text().strip()
            self.lab.root("kill", "-STOP", pid)
            time.sleep(seconds)
            self.lab.root("kill", "-CONT", pid)
        return True

    def suspension(self, seconds):
        def state():
            return self.lab.root("squeue", "-h", "-tall", f"-j{job}", "-o%T", check=False).strip()

        def is_resumed():
            self.lab.root("scontrol", "resume", job, check=False)
            return "UP" in self.lab.root("scontrol", "ping", check=False) and state() != "SUSPENDED"

        if job := self.job():
            self.lab.root("scontrol", "suspend", job, check=False)
            time.sleep(seconds)
            self.lab.until(is_resumed)
        return job

    def preemption(self, seconds):
        if job := self.job():
            options = ["-purgent", f"-N{1 + self.seed % 8}", "--exclusive", "-o/dev/null"]
            self.lab.root("sbatch", *options, "--wrap=true", check=False)
        return job

    def kill(self, seconds):
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self.process.pid).children(recursive=True):
                if process.cmdline()[1:4] == ["-m", "nightring", "hunt"]:
                    process.kill()
                    return True
        return False

    def ending(self, done):
        def stored(pattern):
            return [json.loads(p.read_text()) for p in self.lab.work.glob(f"runs/latest/{pattern}")]

        self.lab.until(lambda: "UP" in self.lab.root("scontrol", "ping", check=False))
        drained = {node for node, why in self.lab.drained().items() if "nightring" in why}
        blamed = set()
        for observed in stored("tasks/*/*/observations.json"):
            for found in observed.get("single", ()):
                if found.get("grade") == "failed":
                    blamed.add(found["part"].get("parent", found["part"])["name"])
        groups = []
        for report in stored("tasks/*/*/hunt.json"):
            groups += report["islands"]
            groups += [test["nodes"] for test in report["tests"] if test["failure"]]
        output = f"{self.lab.work}\n{done.stdout}{done.stderr}"
        faults, status = sorted(self.met), done.returncode
        return Ending(
            self.seed, self.slow, faults, status, blamed | drained, groups, drained, output
        )


def run_trials(start_lab, healthy, slow):
    free = queue.SimpleQueue()
    for _ in range(LABS):
        free.put(start_lab())

    def run(seed):
        lab = free.get()
        try:
            ending = Trial(lab, seed, seed in slow).run()
        finally:
            free.put(lab)
        print(seed, ending.slow, ending.faults, f"exit {ending.status}", *ending.blamed, flush=True)
        if ending.is_wrong:  # at once, since a later trial may raise
            print(ending, flush=True)
        return ending

    with ThreadPoolExecutor(LABS) as pool:
        endings = list(pool.map(run, [*healthy, *slow]))
    for name, seeds in ("healthy", healthy), ("one slow node", slow):
        own = [ending for ending in endings if ending.seed in seeds]
        print(f"{name}: {len(own)} trials, exits {dict(Counter(e.status for e in own))},")
        print(f"  named {sum(bool(ending.blamed) for ending in own)},")
        print(f"  drained {sum(bool(ending.drained) for ending in own)},")
        print(f"  faults {dict(Counter(fault for e in own for fault in e.faults))}")
    wrong = [ending for ending in endings if ending.is_wrong]
    assert not wrong, "\n".join(map(str, wrong))
    return endings


@pytest.mark.full
def test_a_few_trials_blame_no_healthy_part(start_troubled):
    endings = run_trials(start_troubled, healthy=range(5), slow=range(1000, 1003))
    assert any(ending.blamed for ending in endings)


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_many_trials_blame_no_healthy_part(start_troubled):
    endings = run_trials(start_troubled, healthy=range(5, 65), slow=range(1003, 1033))
    assert {fault for ending in endings for fault in ending.faults} == set(FAULTS)
    assert sum(bool(ending.faults) for ending in endings if not ending.slow) >= 50
    assert sum(bool(ending.drained) for ending in endings) >= 5
