"""The parts of the driver that tell Slurm's trouble from a node's, and that bound a log."""

import time
from pathlib import Path

import pytest
from pretend import table, task

from nightring.driver.launch import Job
from nightring.driver.output import Output
from nightring.driver.readiness import Readiness
from nightring.driver.suspension import Suspensions
from nightring.driver.void import ask_slurm

RUNNING = "JobId=7 JobState=RUNNING Reason=None\n PreemptEligibleTime=2026-03-02T08:00:00"


@pytest.mark.parametrize(
    ("shown", "errors", "cause"),
    [
        (f"{RUNNING} PreemptTime=None", "", None),
        (f"{RUNNING} PreemptTime=2026-03-02T08:01:00", "", "preempted"),
        (RUNNING.replace("RUNNING", "SUSPENDED"), "", "suspended"),
        ("", "slurm_load_jobs error: Unable to contact slurm controller", "slurmctld-unreachable"),
        ("", "slurm_load_jobs error: Access/permission denied", None),
    ],
)
def test_what_slurm_shows_of_a_job(programs, monkeypatch, shown, errors, cause):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    programs(scontrol=f"echo '{errors}' >&2; exit 1" if errors else f"echo '{shown}'")
    found = ask_slurm()
    assert (found and found[0]) == cause


def test_a_capped_log_keeps_its_start_its_end_its_tables_and_an_error(tmp_path):
    output = Output(tmp_path / "log", 100_000, ["hunter2hunter2"])
    flood = [f"n0:1:1 NCCL WARN retrying {number}\n" for number in range(9000)]
    rows = table().splitlines(keepends=True)
    for lines in ["first hunter2hunter2\n"], flood, ["GPU is lost\n"], rows, flood, ["last\n"]:
        for line in lines:
            output.add([line])
    output.close()
    text = (tmp_path / "log").read_text()
    assert len(text) <= 100_000 and text.startswith("first <hidden>\n") and text.endswith("last\n")
    assert "".join(rows) in text and "GPU is lost" in text and "lines were left out" in text


def test_the_clock_stands_still_while_srun_waits_for_its_step():
    job = Job("local", "run", task(), 1, "tag", Path(), ".", ("n0", "n1"))
    start = Readiness(job, job.hosts, ask_after_s=2)
    start.note_line(
        "srun: Job 1 step creation still disabled, retrying (Requested nodes are busy)\n"
    )
    assert not start.ready and start.trouble[0] == "step-not-started"
    start.note_line("srun: Step created for job 1\n")
    assert start.ready


@pytest.mark.parametrize("order", [("_on_stop", "_on_continue"), ("_on_continue", "_on_stop")])
def test_a_suspension_spoils_the_tests_before_it_and_none_long_after(order):
    suspensions, before = Suspensions(), time.monotonic()
    assert not suspensions.since(before)
    for handler in order:
        getattr(suspensions, handler)()
    assert suspensions.since(before) and not suspensions.since(time.monotonic() + 5)
