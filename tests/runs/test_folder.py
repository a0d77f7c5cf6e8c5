"""One folder of runs: what names it, who may use it, and that it stays a cluster's."""

import json
import os
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from pretend import CLUSTER, table

import nightring
from nightring import files
from nightring.cli import main
from nightring.errors import UserError
from nightring.model import Attempt, Task
from nightring.runs import catalogue, lock
from nightring.suites.load import load_site
from nightring.suites.site import Site

SUITE = """[[benchmark]]
name = "b"
tool = "command"
nodes = 2
command = ["sh", "-c", "[ $SLURM_PROCID = 1 ] || cat good.log"]
"""


def call(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("good.log").write_text(table())
    Path("s.toml").write_text(SUITE)
    Path("etc").mkdir()
    Path("etc/site.toml").write_text('runs = "books"')


@pytest.fixture
def secretive():
    before = os.umask(0o077)
    yield
    os.umask(before)


@pytest.mark.parametrize("command", ["status", "history", "cancel", "resume", "report", "nodes"])
def test_the_flag_wins_then_the_variable_then_the_site_file(command, monkeypatch):
    assert " in runs" in call(command).stderr
    assert " in etc/books" in call(command, "--site=etc/site.toml").stderr
    shutil.copy("etc/site.toml", "nightring.toml")
    assert " in books" in call(command).stderr
    monkeypatch.setenv("NIGHTRING_RUNS", "variable")
    assert " in variable" in call(command, "--site=etc/site.toml").stderr
    assert " in flag" in call(command, "--runs=flag", "--site=etc/site.toml").stderr


def test_the_python_api_uses_the_same_folder(tmp_path):
    with nightring.Coordinator(backend="local", site="etc/site.toml") as coordinator:
        assert coordinator.folder.parent == tmp_path / "etc/books"


@pytest.mark.parametrize("value", ["3", '""', '["a"]', '"good.log"'])
def test_a_bad_folder_is_refused_with_its_place(value):
    Path("nightring.toml").write_text(f"runs = {value}")
    done = call("status")
    assert done.exit_code == 2 and "nightring.toml: key 'runs'" in done.stderr


def test_min_coverage_is_a_share_up_to_all():
    assert (Site().min_coverage, Site(min_coverage="100%").min_coverage) == (0.8, 1.0)
    Path("nightring.toml").write_text("min_coverage = 80")
    with pytest.raises(UserError, match="key 'min_coverage': 80 is not a share"):
        load_site()


@pytest.mark.parametrize("mode", [0o2770, 0o775])
def test_the_group_of_a_shared_folder_gets_all_but_the_pickles(secretive, mode):
    (runs := Path("runs")).mkdir()
    runs.chmod(mode)
    assert call("run", "s.toml", "--backend=local").exit_code == 0
    assert call("import", "good.log").exit_code == 0
    files.write(runs / "call.pkl", b"", private=True)
    with lock.importing(runs):
        rights = {path: path.stat().st_mode & 0o077 for path in runs.rglob("*")}
    for path, given in rights.items():
        wanted = 0o070 if path.is_dir() else 0 if path.suffix == ".pkl" else 0o060
        assert given == wanted, path


@pytest.mark.parametrize(
    ("mode", "of_folder", "of_file"),
    [
        (0o700, 0o700, 0o600),
        (0o755, 0o700, 0o600),
        (0o1777, 0o700, 0o600),
        (0o2750, 0o2750, 0o640),
        (0o3770, 0o3770, 0o640),
    ],
)
def test_no_more_is_opened_than_the_folder_asks(secretive, tmp_path, mode, of_folder, of_file):
    tmp_path.chmod(mode)
    files.write(path := tmp_path / "runs/accepted/a.json", "")
    modes = [stat.S_IMODE(made.stat().st_mode) for made in (tmp_path, path.parent, path)]
    assert modes == [mode, of_folder, of_file]


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_a_colleagues_jobs_are_not_taken_over(command, monkeypatch):
    task = Task("t", "t", "t", "command", 1)
    store = catalogue.create(Path("runs"), "suite", Site(), CLUSTER, [task])
    store.save_attempt(task, Attempt("t", 1, "tag", 0, job_id="7"))
    monkeypatch.setattr("os.geteuid", lambda: os.getuid() + 1)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: SimpleNamespace(pw_name="ann"))
    done = call(command)
    assert done.exit_code == 2 and "Ask ann" in done.stderr
    assert not store.is_cancelled()


def test_only_a_folder_with_a_clusters_runs_refuses_to_fall_back(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert call("import", "good.log").exit_code == 0
    nightring.Coordinator().close()
    assert json.loads(call("plan", "--json").stdout)["backend"] == "local"
    catalogue.create(Path("runs"), "suite", Site(), CLUSTER, [])
    for command in "run", "plan", "doctor", "hunt":
        done = call(command)
        assert done.exit_code == 2
        assert "module load" in done.stderr and "--backend local" in done.stderr
    with pytest.raises(UserError, match="module load"):
        nightring.Coordinator()
    assert call("plan", "--backend=local").exit_code == 0
