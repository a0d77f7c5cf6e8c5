"""The latest run is the newest real one. An older green result never stands in for it."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from pretend import CLUSTER, table, task

from nightring.analysis import verdicts
from nightring.cli import main
from nightring.model import Outcome
from nightring.runs import catalogue
from nightring.schedule.record import served
from nightring.suites.load import load_site
from nightring.workflows import finish

YEAR = 365 * 86400


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(finish, "write_report", lambda *_: None)
    Path("nightring.toml").write_text('name = "hpc"\ntextfile_dir = "metrics"')
    Path("good.log").write_text(table())


def night(verdict, clock_is_off_by=0):
    at = time.time() + clock_is_off_by
    store = catalogue.create(Path("runs"), "suite", load_site(), CLUSTER, [task()], started_at=at)
    store.save_result(task(), Outcome(verdict))
    finish.finish(store)
    return store


def nightring(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def latest(*words):
    return Path(json.loads(nightring("status", "--json", *words).stdout)["run"])


def exported_verdict(folder=Path("metrics"), name="nightring-hpc-suite.prom"):
    lines = (folder / name).read_text().splitlines()
    (line,) = (x for x in lines if x.startswith("nightring_run_verdict") and x.endswith(" 1.0"))
    return line.split('verdict="')[1].split('"')[0]


@pytest.mark.parametrize(
    "offsets",
    [(0, 0, 0), (YEAR, 0, 0), (0, YEAR, 0), (0, 0, -YEAR), (0, 0, YEAR), (YEAR, 0, 2 * YEAR)],
)
def test_the_last_run_made_is_the_latest_whatever_the_clock_said(offsets):
    *green, red = map(night, ["passed", "passed", "failed"], offsets)
    assert latest() == latest("runs/latest") == Path("runs/latest").resolve() == red.folder
    finish.finish(green[0])
    assert exported_verdict() == "failed"
    assert [other.folder for other in catalogue.alike(red, earlier=True)] == [
        store.folder for store in green[::-1]
    ]


def test_a_run_from_the_future_that_has_no_place_goes_by_its_files():
    green, red = night("passed", YEAR), night("failed")
    for store in green, red:
        (store.folder / "place").unlink()
    os.utime(green.folder / "run.json", (time.time() - 3600,) * 2)
    assert latest() == red.folder


def test_a_stale_link_is_not_followed():
    green, red = night("passed"), night("failed")
    Path("runs/latest").unlink()
    Path("runs/latest").symlink_to(green.folder.name)
    assert latest() == latest("latest") == latest("runs/latest") == red.folder


@pytest.mark.parametrize("date", [["--date", "2025-01-01"], ["--date", "2099-01-01"], []])
def test_an_import_does_not_hide_tonights_run(date):
    red = night("failed")
    assert nightring("import", "good.log", *date).exit_code == 0
    assert (latest(), nightring("status").exit_code) == (red.folder, 1)
    assert Path("runs/latest").resolve() == red.folder


def test_imports_go_by_their_dates_and_count_once_the_runs_have_stopped():
    night("passed", -YEAR)
    for days in 2, 9:
        day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - days * 86400))
        nightring("import", "good.log", "--date", day)
    assert latest() == catalogue.folders(Path("runs").resolve())[-1]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_damaged_newest_run_is_an_error_and_keeps_its_metrics(damage):
    green, red = night("passed"), night("failed")
    damage(red.folder / "run.json")
    done = nightring("status")
    assert done.exit_code == 2 and f"{red.folder}/run.json is damaged" in done.stderr
    finish.finish(green)
    assert exported_verdict() == "failed"
    assert verdicts.of_run(catalogue.find(Path("runs"), green.folder.name).run) == "passed"


def test_a_bad_night_reaches_the_metrics_even_without_its_pdf(monkeypatch):
    night("passed")
    monkeypatch.setattr(finish, "write_report", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        night("failed")
    assert exported_verdict() == "failed"


def test_a_night_from_the_future_does_not_stand_in_for_tonights():
    slot = time.time() - 60
    store = night("passed")
    assert served(slot, store)
    store.run.info = replace(store.run.info, ended_at=slot + YEAR)
    assert not served(slot, store)
