"""A make-believe Slurm and clock, for tests of the coordinator's decisions."""

from dataclasses import replace

from nightring.coordinator.engine import Engine
from nightring.errors import Unreachable
from nightring.model import Cluster, Exit, JobStatus, Launch, Node, Start, Task
from nightring.runs import catalogue
from nightring.runs.records import save_record
from nightring.runs.store import RunStore
from nightring.suites.site import Site

NODES = tuple(f"n{i}" for i in range(6))
CLUSTER = Cluster("slurm", "test", "main", tuple(map(Node, NODES)), transport="socket")


def table(hosts=("n0", "n1"), busbw=100.0, wrong=0):
    ranks = "".join(
        f"#  Rank {rank:2} Group  0 Pid    100 on {host:>10} device  0 [0x1b] NVIDIA H100\n"
        for rank, host in enumerate(hosts)
    )
    return (
        f"# Collective test starting: sendrecv_perf\n# Using devices\n{ranks}#\n"
        "#                                                        out-of-place\n"
        "#       size         count      type   redop    root     time   algbw   busbw #wrong\n"
        "#        (B)    (elements)                               (us)  (GB/s)  (GB/s)\n"
        f"  1000000000     250000000     float     sum      -1  {1e6 / busbw:.1f}  "
        f"{busbw:.2f}  {busbw:.2f}  {wrong}\n"
        f"# Out of bounds values : {'1 FAILED' if wrong else '0 OK'}\n"
        f"# Avg bus bandwidth    : {busbw}\n"
    )


def task(name="a", **changes):
    return replace(
        Task(name, name, name, "command", 2, launch=Launch(("x",)), retries=2), **changes
    )


class World:
    """Stands in for the scheduler, and for what its jobs write."""

    def __init__(self, runs, *tasks, **info):
        self.store = catalogue.create(runs, "suite", Site(), CLUSTER, tasks)
        self.now = self.store.run.info.started_at
        self.store.save_info(replace(self.store.run.info, **info))
        self.submitted, self.jobs, self.down = [], {}, set()
        self.up, self.polls, self.said = True, 0, []
        self.restart()

    def restart(self):
        self.store = RunStore(self.store.folder)
        self.engine = Engine(self.store, self.said.append, self, lambda: self.now)

    def wait(self, seconds=40):
        for _ in range(seconds):
            self.engine.turn()
            self.now += 1

    def result(self, name="a"):
        return self.store.run.results.get(name)

    def begin(self):
        """The oldest pending job starts. Returns its nodes."""
        self.wait(1)
        job, attempt = next(s for s in self.submitted if self.jobs[s[0].tag].state == "PENDING")
        self.job = job
        free = [n for n in NODES if n not in self.down and n not in attempt.exclude]
        wished = () if attempt.preferred else attempt.nodelist
        hosts = tuple(wished or free[: job.task.nodes])
        self.jobs[job.tag] = replace(self.jobs[job.tag], state="RUNNING", hosts=hosts)
        save_record(job.folder / "start.json", Start(self.now, self.jobs[job.tag].id, hosts))
        self.wait(1)
        return hosts

    def end(self, state="COMPLETED", output=None, status=0, **more):
        """The job begun last ends; with `status=...` it leaves no exit record."""
        job = self.job
        (job.folder / "output.log").write_text(
            table(self.jobs[job.tag].hosts) if output is None else output
        )
        if status is not ...:
            save_record(job.folder / "exit.json", Exit(self.now, status, **more))
        self.jobs[job.tag] = replace(self.jobs[job.tag], state=state)

    def run(self, *args, **kwargs):
        hosts = self.begin()
        self.end(*args, **kwargs)
        self.wait()
        return hosts

    def lose(self, *nodes, output=""):
        self.down.update(nodes)
        self.end("NODE_FAIL", output, ...)

    def _answer(self):
        if not self.up:
            raise Unreachable("Unable to contact slurm controller")

    def submit(self, job, attempt, secrets):
        self._answer()
        self.submitted.append((job, attempt))
        self.jobs[job.tag] = JobStatus(str(len(self.submitted)), "PENDING", "Resources")
        return str(len(self.submitted))

    def poll(self, attempts):
        self.polls += 1
        self._answer()
        return {a.tag: self.jobs[a.tag] for a in attempts if a.tag in self.jobs}

    def cancel(self, attempt):
        self._answer()
        if attempt.tag in self.jobs:
            self.jobs[attempt.tag] = replace(self.jobs[attempt.tag], state="CANCELLED")

    def release(self, attempt):
        self._answer()

    def nodes(self):
        self._answer()
        return [Node(n, "down", False, lost=True) if n in self.down else Node(n) for n in NODES]
