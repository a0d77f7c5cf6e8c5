"""Real faults on real Slurm. Each must end in the right verdict, with nothing left behind."""

import json
import os
import re

import pytest

pytestmark = pytest.mark.lab

# Shows progress until the file `go` exists, and then does a real all-reduce.
GATED = """#!/bin/sh
n=0
until [ -e go ]; do echo "# progress: $((n += 1))"; sleep 0.3; done
exec tcp_all_reduce
"""
JAX = 'tool = "jax"\nnodes = 3\nsteps = 1000000\nstall_timeout = "8s"'
WAITING = 'tool = "command"\ncommand = "./gated"\nnodes = 3'


class Night:
    def __init__(self, lab):
        self.lab = lab
        lab.write("gated", GATED, executable=True)

    def begin(self, benchmark, retries=0, env=None):
        self.lab.write("s.toml", f'retries = {retries}\n[[benchmark]]\nname = "b"\n{benchmark}')
        self.process = self.lab.start("nightring", "run", "s.toml", "--json", env=env)

    def path(self, name, attempt=1):
        return next(self.lab.work.glob(f"runs/latest/tasks/*/{attempt}/{name}"), None)

    def file(self, name, attempt=1):
        path = self.path(name, attempt)
        return path.read_text() if path else ""

    def under_way(self):
        self.lab.until(lambda: "progress" in self.file("output.log"))

    def go(self):
        self.lab.write("go", "")

    def rank(self, number):
        return re.search(rf"Rank +{number} Group +0 Pid +(\d+)", self.file("output.log"))[1]

    def signal_coordinator(self, name="KILL"):
        (line,) = (line for line in self.lab.processes() if re.search("bin/nightring r", line))
        self.lab.root("kill", f"-{name}", line.split()[0])

    def resume(self):
        self.lab.finish(self.process)
        self.process = self.lab.start("nightring", "resume", "--json")

    def jobs(self):
        """How many jobs Slurm was given for this run."""
        run = json.loads((self.lab.work / "runs/latest/run.json").read_text())["id"]
        return self.lab.root("squeue", "-h", "-tall", "-o%j").count(run.rpartition("-")[2])

    def end(self, status, verdict, cause=None):
        done = self.lab.finish(self.process)
        task = done.json["tasks"][0]
        assert (done.returncode, task["verdict"], task["cause"]) == (status, verdict, cause), task
        assert (self.lab.work / "runs/latest/report.pdf").exists()
        assert [job for job in self.lab.queue() if job.startswith("nightring")] == []
        return task

    def nothing_runs(self):
        self.lab.until(lambda: not self.lab.processes(), 30)


@pytest.fixture
def night(lab):
    return Night(lab)


@pytest.mark.full
def test_a_killed_slurmd_is_retried_away_from_its_node(lab, night):
    night.begin(WAITING, retries=1)
    night.under_way()
    lab.sh("stop", "worker-2")
    lab.until(lambda: night.file("start.json", attempt=2))
    night.go()
    task = night.end(0, "passed")
    assert task["attempts"] == 2 and "worker-2" not in task["hosts"]
    first = json.loads(night.file("attempt.json"))["outcome"]
    assert (first["verdict"], first["cause"], first["node"]) == (
        "failed",
        "node-failure",
        "worker-2",
    )
    lab.sh("start", "worker-2")
    night.nothing_runs()


@pytest.mark.full
@pytest.mark.parametrize("node", ["worker-0", "worker-2"])  # the first one holds the driver
@pytest.mark.parametrize("fault", ["stop", "cut"])
def test_a_lost_node_is_a_node_failure(lab, night, fault, node):
    night.begin(WAITING)
    night.under_way()
    lab.sh(fault, node)
    assert night.end(1, "failed", "node-failure")["node"] == node
    lab.sh("start" if fault == "stop" else "mend", node)
    lab.until(lambda: not lab.processes(), 200)


@pytest.mark.full
def test_a_cut_link_is_a_node_failure_even_if_the_watchdog_sees_it_first(lab, night):
    night.begin(JAX.replace("8s", "4s"))
    night.under_way()
    lab.sh("cut", "worker-2")
    assert night.end(1, "failed", "node-failure")["node"] == "worker-2"


def test_a_silent_hang_ends_with_evidence_and_no_coordinator(lab, night):
    night.begin(JAX)
    night.under_way()
    pair = "{ 10.77.0.11, 10.77.0.12 }"
    rule = f"ip saddr {pair} ip daddr {pair} drop"
    lab.root(
        "nft", f"table bridge t {{ chain c {{ type filter hook forward priority 0; {rule}; }}; }}"
    )
    night.signal_coordinator()
    lab.until(lambda: not lab.queue(), 8 + 20)
    night.resume()
    assert night.end(1, "hung", "hang")["node"] is None
    evidence = night.file("evidence.txt")
    for rank in range(3):
        assert f"==> worker-{rank}\nrank {rank}: pid" in evidence
        assert re.search(rf'^{rank}: +File ".*collectives.py", line \d+ in run', evidence, re.M)
    night.nothing_runs()


@pytest.mark.full
def test_a_stopped_rank_is_a_hang_on_its_node(lab, night):
    night.begin(JAX)
    night.under_way()
    lab.root("kill", "-STOP", night.rank(2))
    assert night.end(1, "hung", "hang")["node"] == "worker-2"
    night.nothing_runs()


@pytest.mark.full
def test_a_killed_rank_fails_at_once(lab, night):
    night.begin(JAX)
    night.under_way()
    lab.root("kill", "-KILL", night.rank(2))
    assert night.end(1, "failed", "rank-killed")["node"] in (None, "worker-2")
    night.nothing_runs()


def test_preemption_is_retried(lab, night):
    night.begin(WAITING, retries=1)
    night.under_way()
    lab.root("srun", "-purgent", "-N8", "--exclusive", "true")
    night.go()
    assert night.end(0, "passed")["attempts"] == 2
    assert json.loads(night.file("attempt.json"))["outcome"]["cause"] == "preempted"
    night.nothing_runs()


@pytest.mark.full
def test_a_restarted_controller_changes_nothing(lab, night):
    night.begin(WAITING)
    night.under_way()
    lab.root("scontrol", "shutdown", "slurmctld")
    assert any("Slurm does not answer" in line for line in night.process.stderr)
    lab.sh("start", "slurmctld")
    night.go()
    assert night.end(0, "passed")["attempts"] == 1
    night.nothing_runs()


@pytest.mark.parametrize(
    ("drain", "reason"),
    [
        (["NodeName=worker-[0-7]", "State=DRAIN", "Reason=test"], "DRAINED|ReqNodeNotAvail"),
        (["PartitionName=main", "State=DRAIN"], "PartitionInactive"),
    ],
)
def test_a_drained_partition_is_no_capacity(lab, night, drain, reason):
    lab.root("scontrol", "update", *drain)
    lab.write("nightring.toml", 'gpus_per_node = 0\npartition = "main"')  # or another is chosen
    night.begin(WAITING + '\nqueue_timeout = "3s"')
    assert re.search(reason, night.end(3, "no-capacity")["reason"])


def test_a_job_that_can_never_start_is_not_waited_for(lab, night):
    lab.write("sbatch", '#!/bin/sh\nexec /usr/bin/sbatch --hold "$@"', executable=True)
    night.begin(WAITING, env={"PATH": f"{lab.work}:{lab.top}/bin:/usr/bin"})
    assert "JobHeldUser" in night.end(3, "no-capacity")["reason"]


def test_a_refusal_is_told_as_one_and_leaves_no_job(lab, night):
    refusal = "slurm_load_jobs error: Access/permission denied"
    lab.write("squeue", f'#!/bin/sh\necho "{refusal}" >&2; exit 1', executable=True)
    usual = (lab.folder / "config/nightring/nightring.toml").read_text()
    lab.write("nightring.toml", f'controller_timeout = "2s"\n{usual}')
    night.begin(WAITING, env={"PATH": f"{lab.work}:{lab.top}/bin:/usr/bin"})
    done = lab.finish(night.process)
    (task,) = done.json["tasks"]
    assert (done.returncode, task["verdict"], task["cause"]) == (3, "cancelled", "slurm-refused")
    assert "refused" in done.stderr and refusal in task["reason"]
    assert "does not answer" not in done.stderr
    lab.until(lambda: not lab.queue(), 15)


def test_running_too_long_is_a_timeout_and_is_not_retried(night):
    night.begin(WAITING + '\ntimeout = "2s"', retries=2)
    assert night.end(1, "timeout", "time-limit")["attempts"] == 1
    night.nothing_runs()


@pytest.mark.parametrize(
    "sbatch",
    [
        'touch called; until [ -e killed ]; do sleep .1; done; sleep 3; exec /usr/bin/sbatch "$@"',
        '/usr/bin/sbatch "$@"; touch called; until [ -e killed ]; do sleep .1; done; exit 1',
    ],
    ids=["before", "after"],
)
def test_a_coordinator_killed_while_submitting_submits_nothing_twice(lab, night, sbatch):
    script = sbatch.replace("called", f"{lab.work}/called").replace("killed", f"{lab.work}/killed")
    lab.write("sbatch", f"#!/bin/sh\n{script}", executable=True)
    night.go()
    night.begin(WAITING, env={"PATH": f"{lab.work}:{lab.top}/bin:/usr/bin"})
    lab.until((lab.work / "called").exists)
    night.signal_coordinator()
    lab.write("killed", "")
    night.resume()
    assert (night.end(0, "passed")["attempts"], night.jobs()) == (1, 1)
    night.nothing_runs()


def test_sbatch_timing_out_after_it_accepted_the_job_submits_nothing_twice(lab, night):
    error = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    script = f'#!/bin/sh\n/usr/bin/sbatch "$@" >/dev/null; echo "{error}" >&2; exit 1'
    lab.write("sbatch", script, executable=True)
    night.go()
    night.begin(WAITING, env={"PATH": f"{lab.work}:{lab.top}/bin:/usr/bin"})
    assert (night.end(0, "passed")["attempts"], night.jobs()) == (1, 1)


def test_a_coordinator_killed_while_waiting_is_replaced_and_never_doubled(lab, night):
    night.begin(WAITING)
    night.under_way()
    second = lab.nightring("resume")
    assert second.returncode == 2 and "another coordinator" in second.stderr
    night.signal_coordinator()
    night.resume()
    status = lab.nightring("status", "--json").json
    assert (status["verdict"], status["tasks"][0]["nodes"]) == ("running", 3)
    night.go()
    assert (night.end(0, "passed")["attempts"], night.jobs()) == (1, 1)
    night.nothing_runs()


def test_a_coordinator_killed_while_collecting_loses_nothing(lab, night):
    night.begin(WAITING)
    night.under_way()
    night.signal_coordinator()
    night.go()
    lab.until(lambda: night.file("exit.json") and not lab.queue())
    log = night.path("output.log")
    kept = log.rename(lab.work / "kept")
    os.mkfifo(log)  # holds the next coordinator in the middle of reading it
    night.resume()
    with log.open("w"):
        night.signal_coordinator()
    kept.replace(log)
    lab.sh("stop", "slurmctld")  # and Slurm forgets the job
    lab.root("bash", "-c", 'rm "$LAB_DIR"/state/job_state*')
    lab.sh("start", "slurmctld")
    night.resume()
    assert (night.end(0, "passed")["attempts"], night.jobs()) == (1, 0)


@pytest.mark.parametrize("how", ["Ctrl-C", "cancel", "cancel with no coordinator"])
def test_cancelling_ends_this_runs_jobs_and_no_others(lab, night, how):
    lab.finish(lab.start("sbatch", "-Jmine", "-wworker-7", "--wrap=sleep 600"))
    night.begin(WAITING)
    night.under_way()
    if how != "cancel":
        night.signal_coordinator("INT" if how == "Ctrl-C" else "KILL")
    if how != "Ctrl-C":
        coordinator, night.process = night.process, lab.start("nightring", "cancel", "--json")
        lab.finish(coordinator)
    night.end(3, "cancelled")
    assert lab.queue() == ["mine RUNNING"]


@pytest.mark.full
def test_a_full_disk_is_a_clear_error_and_the_run_can_be_resumed(lab, night):
    (lab.work / "runs").mkdir()
    lab.root("mount", "-t", "tmpfs", "-o", "size=4m,mode=777", "small", "runs")
    try:
        night.go()
        night.begin(WAITING)
        assert lab.finish(night.process).returncode == 0
        sums = ["sh", "-c", "find runs/2* -type f -exec cksum {} + | sort"]
        before = lab.root(*sums)
        lab.root("sh", "-c", "cat /dev/zero >runs/filler; truncate -s -20K runs/filler")
        done = lab.nightring("run", "s.toml")
        assert done.returncode == 2 and "No space left" in done.stderr
        assert "Traceback" not in done.stderr
        assert set(before.splitlines()) <= set(lab.root(*sums).splitlines())
        lab.until(lambda: not lab.queue())
        lab.root("rm", "runs/filler")
        assert lab.nightring("resume", "--json").json["verdict"] == "passed"
    finally:
        lab.root("umount", "--lazy", "runs")
