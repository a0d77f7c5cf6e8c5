"""What release 1361923 left in Slurm and in cron goes on under this one."""

import json
import shutil
import subprocess
import time

import pytest
from stored_runs import unpack

pytestmark = pytest.mark.lab


@pytest.fixture
def old(model):
    """The user's folder as that release left it. Its virtual environment now holds this one."""
    shutil.rmtree(model.top / "work", ignore_errors=True)
    model.work = unpack(model.top / "work", model.top)
    subprocess.run(["chown", "-R", f"{model.user}:", model.work], check=True)
    if not (model.top / "venv").exists():
        (model.top / "venv").symlink_to(model.python.parent.parent)
    return model


def test_a_queued_job_runs_from_its_old_pickle_and_its_run_resumes(old):
    (run,) = old.work.glob("runs/*-queued-*")
    attempt = run / "tasks/all-gather-2n/1"
    (script,) = attempt.glob("submitit/*_submission.sh")
    old.sh("slow", "worker-3", 30)
    queued = old.finish(old.start("sbatch", f"--chdir={attempt}", script))  # Slurm still has it
    assert queued.returncode == 0, queued.stderr
    old.root("scontrol", "update", "NodeName=worker-[4-7]", "State=DRAIN", "Reason=not there then")

    done = old.nightring("resume", run, "--json")
    assert [(t["verdict"], t["attempts"]) for t in done.json["tasks"]] == [
        ("passed", 1),
        ("slow", 1),
    ]
    assert [(hunt["verdict"], hunt["node"]) for hunt in done.json["hunts"]] == [
        ("slow", "worker-3")
    ]
    assert (done.returncode, old.queue()) == (1, [])


def test_an_installed_schedule_starts_a_night_that_the_old_nights_judge(old):
    record = old.work / "runs/schedule/night.model/schedule.json"
    every_minute = {"times": "* * * * *", "installed_at": time.time() - 86400}
    record.write_text(json.dumps(json.loads(record.read_text()) | every_minute))
    before = set(old.work.glob("runs/2*"))
    old.sh("slow", "worker-1", 60)  # 30% was accepted
    old.root("scontrol", "update", "NodeName=worker-[4-7]", "State=DRAIN", "Reason=not there then")
    (line,) = (line for line in (old.work / "crontab").read_text().splitlines() if line[0] != "#")
    fired = old.finish(old.start("env", "-iC/", "/bin/sh", "-c", line.split(maxsplit=5)[5]))
    assert fired.returncode == 0, fired.stderr

    (night,) = old.until(lambda: set(old.work.glob("runs/2*")) - before)
    old.until(lambda: json.loads((night / "run.json").read_text())["ended_at"])
    (task,) = old.nightring("status", night, "--json").json["tasks"]
    assert task["verdict"] in ("slow", "regressed") and "baseline of 13" in task["reason"], task
