"""What a release offered stays: its names, and the files that its users stored.

UPDATE_GOLDEN=1 adds what is new to stored/names.txt. A name that leaves it needs its upgrade step
in CHANGELOG.md. stored/format-*/ is never edited.
"""

import csv
import inspect
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest
from click.testing import CliRunner
from made_runs import FIRST_NIGHT, Made
from pretend import CLUSTER, table
from stored_runs import unpack

import nightring
from nightring.cli import main
from nightring.planning import plan
from nightring.runs.records import FORMAT
from nightring.runs.store import RunStore
from nightring.suites.load import load_site, load_suite
from nightring.suites.site import Notify, Retention, Site
from nightring.suites.suite import Benchmark, Suite
from nightring.workflows.closing import load_review

STORED = Path(__file__).parent / "stored"
RELEASED_FORMATS = [1]


def call(*words):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code != 2, done.stderr
    return done


def flags(command=main, prefix="nightring"):
    yield prefix
    yield from (f"{prefix} {o}" for p in command.params for o in p.opts if o.startswith("-"))
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from flags(command.get_command(None, name), f"{prefix} {name}")


def python_names():
    for name in nightring.__all__:
        thing = getattr(nightring, name)
        members = {f"{name}.{key}": value for key, value in vars(thing).items() if key[0] != "_"}
        for label, member in ({name: thing} | members).items():
            yield label
            if callable(member) and not (
                isinstance(member, type) and issubclass(member, Exception)
            ):
                parameters = inspect.signature(member).parameters
                yield from (f"{label}({place}: {p})" for place, p in enumerate(parameters))


def keys(value, prefix):
    for item in value if isinstance(value, list) else ():
        yield from keys(item, prefix)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}.{key}"
        if key not in ("env", "software", "topology"):  # their keys are data
            yield from keys(item, f"{prefix}.{key}")


def outputs(folder):
    for pair in ("ab", "cd", "ac", "bd"):
        (folder / f"{pair}.log").write_text(table(pair))
    logs = sorted(folder.glob("*.log"))
    (run,) = shutil.copytree(STORED / "format-1/runs", folder / "runs").iterdir()
    for words in (
        ["status"],
        ["plan", "--backend=local"],
        ["doctor", "--backend=local"],
        ["compare", run, run],
        ["diagnose", logs[0]],
        ["import", logs[0]],
        ["hunt", "--from", *logs],
        ["nodes"],
    ):
        yield from keys(json.loads(call(*words, "--json").stdout), f"json {words[0]}")
    tables = {
        "parse": call("parse", logs[0]).stdout,
        "history": call("history").stdout,
        "measurements.csv": (folder / "runs/latest/measurements.csv").read_text(),
    }
    for name, text in tables.items():
        yield from (f"csv {name} {i}: {c}" for i, c in enumerate(text.splitlines()[0].split(",")))


def test_no_public_name_has_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = (Suite, Benchmark, Site, Notify, Retention)
    offered = {f"key {model.__name__}.{key}" for model in models for key in model.model_fields}
    offered |= {*flags(), *(f"python {name}" for name in python_names()), *outputs(tmp_path)}
    promised = set((STORED / "names.txt").read_text().splitlines())
    if os.environ.get("UPDATE_GOLDEN"):
        promised |= offered
        (STORED / "names.txt").write_text("\n".join(sorted(promised)) + "\n")
    assert sorted(promised - offered) == []
    assert sorted(offered - promised) == [], "record these with UPDATE_GOLDEN=1"


def assert_same_task(old, new):
    """Apart from its peak, which is no longer given."""
    kept = {key: value for key, value in old.items() if key != "busbw_GBps"}
    assert {key: new[key] for key in kept} == kept


@pytest.mark.parametrize("version", RELEASED_FORMATS)
def test_what_was_stored_opens_whole(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = STORED / f"format-{version}"
    site = load_site(stored / "site.toml")
    assert plan.make_tasks(load_suite(stored / "every-key.toml"), site, CLUSTER)
    tasks = plan.make_tasks(load_suite(stored / "suite.toml"), site, CLUSTER)
    (run,) = shutil.copytree(stored / "runs", tmp_path / "runs").iterdir()
    then = json.loads((stored / "status.json").read_text())
    assert [task.name for task in tasks] == [task["name"] for task in then["tasks"]]

    now = json.loads(call("report", run, "--json").stdout)
    assert now["verdict"] == then["verdict"] and (run / "report.pdf").exists()
    for kind in ("tasks", "hunts"):
        for old, new in zip(then[kind], now[kind], strict=True):
            assert_same_task(old, new)
    with open(stored / "runs" / run.name / "measurements.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for text in ((run / "measurements.csv").read_text(), call("history").stdout):
        for old, new in zip(rows, csv.DictReader(text.splitlines()), strict=True):
            assert old.items() <= new.items()


def test_the_first_releases_nights_hunts_and_imports_open_whole_and_unchanged(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(unpack(tmp_path / "old"))
    stored = {path: path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()}
    for record in sorted(Path("expected").glob("*.json")):
        then = json.loads(record.read_text())
        now = json.loads(call("report", record.stem, "--json").stdout)
        assert (now["verdict"], now["node_hours"]) == (then["verdict"], then["node_hours"])
        for old, new in zip(
            then["tasks"] + then["hunts"], now["tasks"] + now["hunts"], strict=True
        ):
            assert_same_task(old, new)
        assert "damaged" not in Path("runs", record.stem, "report.md").read_text()
    old_columns = [line.rpartition(",")[0] for line in call("history").stdout.splitlines()]
    assert old_columns == Path("expected/history.csv").read_text().splitlines()
    assert {path: path.read_bytes() for path in stored} == stored


@pytest.mark.parametrize(("busbw", "is_low"), [(132, False), (100, True)])
def test_its_nights_and_its_acceptance_judge_a_new_night(tmp_path, busbw, is_low):
    runs = unpack(tmp_path / "old") / "runs"
    last = RunStore(max(runs.glob("*-night-*"))).run
    (task,), night = last.info.tasks, (last.info.started_at - FIRST_NIGHT) / 86400 + 1
    task = replace(task, sizes=(2**30,), ranks=None)
    made = Made(runs, (task,), night, suite="night", site="model", cluster=last.info.cluster)
    made.attempt(task, busbw=busbw, facts={"gpu": "Lab Model GPU"})
    review = load_review(made.end())
    (trend,) = review.figures[task.name].trends
    assert (len(trend.points), trend.baseline) == (11, pytest.approx(131, rel=0.03))
    assert (review.results[0].outcome.watch, trend.accepted[0].by) == (is_low, "nightring-lab")
    assert {fault.part.name for fault in review.fleet.faults} == {"worker-1"}


def test_the_paths_in_installed_schedules_and_scripts_are_there():
    assert all(callable(resolve_name(f"nightring.{n}:main")) for n in ("cli", "schedule.__main__"))


def test_a_run_that_an_older_release_left_unfinished_opens_and_says_what_to_do(tmp_path):
    (run,) = shutil.copytree(STORED / "format-1/runs", tmp_path / "runs").iterdir()
    info = json.loads((run / "run.json").read_text())
    info |= {"ended_at": None, "versions": {"nightring": "0.0.9"}}
    (run / "run.json").write_text(json.dumps(info))
    next(run.glob("tasks/*/result.json")).unlink()
    done = call("status", run)
    assert "0.0.9 left this run unfinished" in done.stderr and "nightring cancel" in done.stderr


def test_a_run_of_a_newer_format_is_refused(tmp_path):
    (run,) = shutil.copytree(STORED / "format-1/runs", tmp_path / "runs").iterdir()
    (run / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    done = CliRunner().invoke(main, ["report", str(run)])
    assert done.exit_code == 2 and "Upgrade nightring" in done.stderr
