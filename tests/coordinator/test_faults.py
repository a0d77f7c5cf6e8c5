"""The engine under faults, on a make-believe clock.

The numbered tests are the fault-tolerance scenarios of TensorFlow's cluster coordinator, on
Slurm's terms.
"""

import os
from dataclasses import replace

import pytest
from pretend import CLUSTER, World, table, task

from nightring.analysis import verdicts
from nightring.analysis.view.news import was_called_off
from nightring.cli.show import as_data
from nightring.coordinator.engine import Engine
from nightring.errors import Refused, UserError
from nightring.model import Attempt, Hunt, JobStatus, Launch, Limits, Outcome
from nightring.runs import lock
from nightring.runs.history import load_ledger
from nightring.runs.store import RunStore
from nightring.workflows.closing import close


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setattr("nightring.workflows.fleet.ask_slurm", lambda *_: [])
    return lambda *tasks, **info: World(tmp_path, *(tasks or [task()]), **info)


def run_verdict(w):
    """A run has one only once it is closed."""
    return close(w.store).verdict if w.store.run.finished else "running"


def faults(w):
    return load_ledger(w.store.folder.parent, None).faults


def outcomes(w, name="a"):
    return [(a.outcome.verdict, a.outcome.cause) for a in w.store.run.attempts[name] if a.outcome]


def test_01_ending_the_run_leaves_no_job(world):
    w = world(task("a"), task("b"), task("c"), max_parallel=2)
    w.begin()
    w.store.request_cancel()
    w.wait()
    assert [job.state for job in w.jobs.values()] == ["CANCELLED"] * 2
    assert {r.verdict for r in w.store.run.results.values()} == {"cancelled"}
    assert run_verdict(w) == "incomplete"


def test_02_a_node_lost_between_tasks_costs_no_attempt(world):
    w = world(task("a"), task("b"))
    w.run()
    w.down.add("n1")
    assert w.run() == ("n0", "n2")
    assert (len(w.submitted), run_verdict(w)) == (2, "passed")


def test_03_a_node_lost_in_mid_run_gives_one_result(world):
    w = world()
    w.begin()
    w.lose("n1")
    w.wait()
    w.down.clear()
    assert "n1" not in w.run()
    assert outcomes(w) == [("failed", "node-failure"), ("passed", None)]
    assert (w.result().verdict, w.result().attempt) == ("passed", 2)


def test_04_a_retry_never_masks_wrong_values(world):
    w = world(task("a"), task("b"))
    w.begin()
    w.lose("n1", output=table(wrong=3))
    w.wait()
    w.run()
    assert outcomes(w) == [("wrong", "wrong-values")]
    assert (w.result("b").verdict, run_verdict(w)) == ("passed", "failed")


@pytest.mark.parametrize("fault", ["node", "disk"])
def test_05_a_failure_while_the_container_starts_is_retried_elsewhere(world, fault):
    w = world()
    w.begin()
    if fault == "node":
        w.lose("n1", output="pyxis: importing docker image: x\n")
    else:
        output = (
            "slurmstepd: error: pyxis: printing enroot log file:\n"
            "slurmstepd: error: pyxis:     Write failed because No space left on device\n"
            "slurmstepd: error: pyxis: couldn't start container\n"
            "srun: error: n1: task 1: Exited with exit code 1\n"
        )
        w.end("FAILED", output, 1)
    w.wait()
    assert "n1" not in w.run()
    assert w.result().verdict == "passed"


def test_06_a_nodes_loss_is_the_nodes_and_the_controllers_is_nobodys(world):
    w = world(task("a", retries=0), task("b"))
    w.begin()
    w.lose("n0")
    w.wait()
    w.begin()
    w.up = False
    w.wait(300)
    w.up = True
    w.wait()
    w.end()
    w.wait()
    assert (w.result("a").cause, w.result("a").node) == ("node-failure", "n0")
    assert outcomes(w, "b") == [("passed", None)]
    assert ["does not answer" in w.said[0], "again" in w.said[1]] == [True, True]


def test_07_two_nodes_lost_at_once_cost_one_attempt(world):
    w = world()
    w.begin()
    w.lose("n0", "n1")
    w.wait()
    assert w.run() == ("n2", "n3")
    first = w.store.run.attempts["a"][0].outcome
    assert (len(w.submitted), w.result().verdict) == (2, "passed")
    assert [node in " ".join(first.evidence) for node in ("n0", "n1")] == [True, True]


def test_08_a_node_that_keeps_dying_is_named_each_time_and_retries_are_capped(world):
    w = world(task("a", retries=1), task("b", retries=0))
    for node in ("n1", "n2", "n1"):
        assert node in w.begin()
        w.lose(node)
        w.wait()
        w.down.clear()
    named = [a.outcome.node for tried in w.store.run.attempts.values() for a in tried]
    assert (named, run_verdict(w)) == (["n1", "n2", "n1"], "failed")


def test_09_the_controller_going_down_during_a_resubmit(world):
    w = world()
    w.begin()
    w.lose("n1")
    submit = w.submit

    def dying(*args):
        w.up, w.submit = False, submit
        return submit(*args)

    w.submit = dying
    w.wait(200)
    assert (w.result(), len(w.submitted)) == (None, 1)
    w.up = True
    w.wait(60)
    w.run()
    assert (len(w.submitted), w.result().attempt) == (2, 2)


@pytest.mark.parametrize(("status", "verdict"), [(0, "passed"), (1, "failed")])
def test_10_a_result_outlives_slurms_memory_of_the_job(world, status, verdict):
    w = world()
    w.begin()
    w.end(status=status)
    w.jobs.clear()
    w.restart()
    w.wait()
    assert (w.result().verdict, len(w.submitted)) == (verdict, 1)


def test_11_status_works_in_the_middle_of_a_retry(world):
    w = world()
    w.begin()
    w.lose("n1")
    w.wait()
    status = as_data(RunStore(w.store.folder))
    (entry,) = status["tasks"]
    assert (status["verdict"], entry["verdict"], entry["attempts"]) == ("running", "pending", 2)


def test_12_nothing_leaks_between_tasks_or_nights(world):
    first = world(task("a", retries=0), task("b"))
    first.begin()
    first.lose("n1")
    first.wait()
    first.down.clear()
    second = world()
    assert first.run() == second.run() == ("n0", "n1")
    assert outcomes(first, "b") == outcomes(second) == [("passed", None)]
    assert not first.jobs.keys() & second.jobs.keys()


def test_13_a_dead_controller_ends_the_night_and_says_so(world):
    w = world(task("a"), task("b"), site_settings={"controller_timeout": 100})
    w.begin()
    w.up = False
    w.wait(200)
    results = w.store.run.results.values()
    assert [(r.verdict, r.cause) for r in results] == [("no-capacity", "slurmctld-unreachable")] * 2
    assert run_verdict(w) == "incomplete"


def test_14_waiting_goes_on_while_a_node_is_down(world):
    w = world()
    w.begin()
    w.down.add("n1")
    w.jobs[w.job.tag] = replace(w.jobs[w.job.tag], state="COMPLETING")
    w.wait(300)
    assert w.store.run.outcome(task()).verdict == "running"


def test_polls_are_batched_and_back_off_to_thirty_seconds(world):
    w = world(*(task(name) for name in "abc"), max_parallel=3)
    w.wait(120)
    before = w.polls
    w.wait(300)
    assert (len(w.submitted), w.polls - before) == (3, 10)


def test_waiting_too_long_is_no_capacity_with_slurms_reason(world):
    w = world(task(limits=Limits(queue_timeout_s=100)))
    w.wait(99)
    assert w.result() is None
    w.wait(5)
    assert w.result().verdict == "no-capacity" and "Resources" in w.result().reason


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [("QOSMaxNodePerJobLimit", "no-capacity"), ("ReqNodeNotAvail, UnavailableNodes:n1", None)],
)
def test_only_a_reason_that_can_never_clear_ends_the_wait_at_once(world, reason, verdict):
    w = world(task(nodes=6))
    w.wait(1)
    w.jobs = {tag: JobStatus("1", "PENDING", reason) for tag in w.jobs}
    w.wait(10)
    assert (w.result() and w.result().verdict) == verdict


def test_a_retry_that_gets_no_nodes_leaves_the_failure_standing(world):
    w = world(task(limits=Limits(queue_timeout_s=60)))
    w.run("FAILED", "", None, stopped="stall")
    w.wait(100)
    assert outcomes(w) == [("hung", "hang"), ("no-capacity", None)]
    assert (w.result().verdict, w.result().attempt) == ("hung", 1)


def test_no_retry_where_the_other_nodes_are_too_few(world):
    w = world(task(nodes=6))
    w.begin()
    w.lose("n3")
    w.wait()
    assert (w.result().verdict, len(w.submitted)) == ("failed", 1)


@pytest.mark.parametrize(("second", "verdict"), [(10, "slow"), (100, "passed")])
def test_a_slow_result_is_measured_once_more_on_the_same_nodes(world, second, verdict):
    w = world(task(min_busbw=50, retries=5))
    w.down.add("n0")
    hosts = w.run(output=table(busbw=10))
    w.down.clear()
    assert w.run(output=table(busbw=second)) == hosts == ("n1", "n2")
    assert (w.result().verdict, len(w.submitted)) == (verdict, 2)


def test_a_job_that_vanishes_without_a_record_is_lost_and_retried(world):
    w = world()
    w.begin()
    w.jobs[w.job.tag] = replace(w.jobs[w.job.tag], state="FAILED")
    w.wait(120)
    assert (outcomes(w), len(w.submitted)) == ([("cancelled", "job-lost")], 2)


@pytest.mark.parametrize(
    ("output", "ranks", "cause"), [("hello\n", None, "no-table"), (table(), 16, "rank-count")]
)
def test_exit_zero_is_not_enough(world, output, ranks, cause):
    w = world(task(ranks=ranks))
    w.run(output=output)
    assert outcomes(w) == [("failed", cause)]


def test_a_refused_job_is_no_finding(world):
    w = world()

    def refuse(*args):
        raise Refused(
            "sbatch: error: Batch job submission failed: "
            "Invalid account or account/partition combination specified"
        )

    w.submit = refuse
    w.wait(1)
    assert outcomes(w) == [("no-capacity", "invalid-account")]


def test_needs_holds_a_task_back_and_skips_it_with_the_reason(world):
    w = world(task("b", needs=("a",)), task("a"), task("c", needs=("b",)), task("d"))
    w.run("FAILED", "oops\n", 1)
    w.run()
    assert [job.task.name for job, _ in w.submitted] == ["a", "d"]
    assert (w.result("b").verdict, w.result("c").verdict) == ("skipped", "skipped")
    assert "needs a" in w.result("b").reason


@pytest.mark.parametrize("limit", ["deadline", "max_node_hours"])
def test_nothing_is_submitted_past_the_deadline_or_the_budget(world, limit):
    w = world(task("a"), task("b"))
    change = {"deadline_at": w.now + 100} if limit == "deadline" else {"max_node_hours": 0.05}
    w.store.save_info(replace(w.store.run.info, **change))
    w.begin()
    w.wait(120)
    w.end()
    w.wait(1)
    assert (w.result("a").verdict, w.result("b").verdict) == ("passed", "no-capacity")
    assert limit in w.result("b").reason and len(w.submitted) == 1


def test_a_bad_task_starts_one_hunt_on_its_nodes(world):
    slow = {"min_busbw": 500, "retries": 0, "hunt_if_bad": True}
    w = world(task("a", **slow), task("b", **slow))
    assert w.run() == w.run()
    (hunt,) = (t for t in w.store.run.info.tasks if t.hunt)
    assert (hunt.hosts, hunt.hunt.after, run_verdict(w)) == (
        ("n0", "n1"),
        "a",
        "running",
    )


def test_each_phase_is_timed(world):
    w = world()
    w.wait(9)
    w.begin()
    w.wait(19)
    w.end(first_output_at=w.now - 5)
    w.now += 3
    w.wait(1)
    timings = w.store.run.attempts["a"][0].timings
    assert (timings.queue, timings.startup, timings.run, timings.collection) == (10, 15, 5, 3)
    assert w.store.run.node_hours() == pytest.approx(2 * 20 / 3600)


def test_a_coordinator_that_lost_its_lock_while_suspended_submits_nothing(world):
    w = world()
    with lock.driving(w.store.folder) as held:
        engine = Engine(w.store, scheduler=w, guard=lambda: lock.check(held))
        os.utime(held.lockfile, (0, 0))  # the lease runs out
        with lock.driving(w.store.folder), pytest.raises(lock.Busy, match="taken over"):
            engine.turn()
    assert w.submitted == []


def test_a_node_that_went_down_hours_after_a_failure_is_not_blamed_for_it(world):
    w = world()
    w.begin()
    w.end("FAILED", "0: x: error while loading shared libraries: libnccl.so.2\n", 127)
    w.now += 6 * 3600
    w.down.add("n1")
    w.restart()
    w.wait()
    assert (w.result().cause, w.result().node) == ("missing-library", None)


def test_a_hunt_gets_the_secrets_of_the_task_that_started_it(world, tmp_path):
    suite = tmp_path / "s.toml"
    suite.write_text("env.MY_TOKEN = 'x'\n[[benchmark]]\nname = 'a'\ntool = 'jax'\nnodes = 2")
    launch = Launch(("x",), secrets=("MY_TOKEN",))
    hunt = task("h", launch=launch, hunt=Hunt(Limits(), after="a"))
    w = world(task(launch=launch), hunt, suite_file=str(suite))
    w.run()
    assert [job.task.name for job, _ in w.submitted] == ["a", "h"]


def test_a_full_disk_does_not_keep_a_cancelled_job_running(world, monkeypatch):
    def full(*_):
        raise UserError("No space left on device")

    w = world()
    w.begin()
    w.store.request_cancel()
    monkeypatch.setattr(w.store, "save_attempt", full)
    with pytest.raises(UserError):
        w.wait()
    assert [job.state for job in w.jobs.values()] == ["CANCELLED"]


def test_a_task_added_after_an_outage_is_not_given_up_for_it(world):
    w = world(site_settings={"controller_timeout": 10})
    w.up = False
    w.wait()
    assert w.result().cause == "slurmctld-unreachable"
    w.up = True
    w.store.add_tasks([task("b")])
    w.run()
    assert w.result("b").verdict == "passed"


@pytest.mark.parametrize("accounting", [True, False])
def test_an_invalid_account_is_hopeless_only_where_there_are_accounts(world, accounting):
    w = world(cluster=replace(CLUSTER, accounting=accounting))
    w.wait(1)
    w.jobs = {tag: replace(job, reason="InvalidAccount") for tag, job in w.jobs.items()}
    w.wait()
    assert w.store.run.finished == accounting


def test_the_untested_nodes_are_asked_for_even_if_no_other_is_idle(world):
    w = world()
    w.down.update(["n0", "n1", "n2", "n3"])
    w.wait(1)
    assert w.submitted[0][1].nodelist == ("n4", "n5")


def refuse_polls(w):
    def poll(attempts):
        raise Refused("Access/permission denied")

    w.poll = poll


def test_a_lasting_refusal_ends_the_jobs_and_the_run_within_a_minute(world):
    w = world(task("a"), task("b"))
    w.begin()
    refuse_polls(w)
    w.wait(60)
    assert [(r.verdict, r.cause) for r in w.store.run.results.values()] == [
        ("cancelled", "slurm-refused")
    ] * 2
    assert [job.state for job in w.jobs.values()] == ["CANCELLED"]
    assert "refused" in w.said[0] and "permission denied" in w.result().reason
    assert not was_called_off(w.store.run), "the operator must get a notice"


def test_a_passing_refusal_costs_nothing(world):
    w = world()
    w.begin()
    refuse_polls(w)
    w.wait(10)
    del w.poll
    w.wait(100)
    w.end()
    w.wait()
    assert outcomes(w) == [("passed", None)]


def test_a_job_that_cannot_be_cancelled_either_is_pointed_out(world):
    w = world(site_settings={"controller_timeout": 10})
    w.begin()
    w.up = False
    w.wait()
    assert f"the job {w.job.tag} may still be there" in w.said[-1]


def test_a_job_that_slurm_gave_up_starting_blames_no_node_and_goes_elsewhere(world):
    w = world()
    w.wait(1)
    (tag,) = w.jobs
    w.jobs[tag] = replace(w.jobs[tag], state="NODE_FAIL", hosts=("n0", "n1"))
    w.wait()
    assert "n0" not in w.run()
    assert outcomes(w) == [("cancelled", "step-not-started"), ("passed", None)]
    assert run_verdict(w) == "passed"


def test_a_node_on_which_slurm_launches_no_task_is_avoided_and_not_blamed(world):
    w = world()
    said = "srun: error: Task launch for StepId=1.0 failed on node n1: Job credential expired\n"
    w.run("FAILED", said, 1, void="task-launch-failed", evidence=(said,))
    assert "n1" not in w.run()
    assert outcomes(w) == [("cancelled", "task-launch-failed"), ("passed", None)]
    assert run_verdict(w) == "passed"


def test_a_crash_fails_the_run_but_opens_no_fault_on_its_node(world):
    w = world()
    w.run("FAILED", "srun: error: n1: task 1: Segmentation fault (core dumped)\n", 139)
    assert (w.result().cause, w.result().node) == ("crash", "n1")
    assert run_verdict(w) == "failed"
    assert faults(w) == []


def test_a_port_that_went_down_is_the_cause_of_the_time_limit_that_follows(world):
    w = world()
    w.run("TIMEOUT", "n1:7:8 [0] NCCL WARN NET/IB : mlx5_3:1 Got async event : port error\n", ...)
    assert "n1" not in w.run()
    assert outcomes(w) == [("failed", "ib-port-down"), ("passed", None)]
    assert run_verdict(w) == "failed"
    (fault,) = faults(w)
    assert (fault.part.node, fault.part.device) == ("n1", "mlx5_3")


@pytest.mark.parametrize(("end", "attempts"), [("  1000000000", 1), ("# Out of bounds", 2)])
def test_retries_that_ran_out_are_tried_again_only_if_data_had_flowed(world, end, attempts):
    w = world()
    said = "n1:7:8 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.1<4> with status=12 \n"
    w.run("FAILED", table().partition(end)[0] + said, 3)
    assert len(w.submitted) == attempts
    assert ("GID_INDEX" in w.store.run.attempts["a"][0].outcome.advice) == (attempts == 1)


def test_a_hunt_that_slurm_once_failed_to_launch_on_a_node_does_not_fail_for_it():
    hunt = task(hunt=Hunt(Limits()))
    endings = verdicts.caused_by("task-launch-failed", "n1"), Outcome("passed")
    attempts = [
        Attempt("a", number, f"a.{number}", 0.0, 0.0, started_at=1.0, outcome=outcome)
        for number, outcome in enumerate(endings, 1)
    ]
    assert verdicts.of_task(hunt, attempts).verdict == "passed"
