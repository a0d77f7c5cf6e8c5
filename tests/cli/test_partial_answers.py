"""A command that had to leave something out prints the rest, and exits with 3."""

import gzip
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from pretend import table

from nightring.cli import main

STORED = Path(__file__).parents[1] / "stored/format-1/runs"


def call(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    Path("logs/good.log").write_text(table())
    Path("logs/notes.txt").write_text("no table\n")
    Path("cut.log.gz").write_bytes(gzip.compress(table().encode())[:-4])


@pytest.mark.parametrize("other", ["missing.log", "logs/notes.txt", "cut.log.gz"])
def test_parse_with_a_log_that_is_left_out(other):
    done = call("parse", "logs/good.log", other)
    assert done.exit_code == 3
    assert "good.log" in done.stdout and other in done.stderr


def test_a_folder_may_hold_other_files():
    assert call("parse", "logs").exit_code == 0


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_history_with_a_damaged_run(flags):
    shutil.copytree(STORED, "runs")
    whole = call("history", *flags)
    Path("runs/20200101T000000Z-nightly-abcdef").mkdir()
    done = call("history", *flags)
    assert (whole.exit_code, done.exit_code) == (0, 3)
    assert done.stdout == whole.stdout and "abcdef" in done.stderr


def test_compare_with_a_run_that_lost_its_figures():
    (run,) = Path(shutil.copytree(STORED, "runs")).iterdir()
    assert call("compare", run, run).exit_code == 0
    for pattern in "measurements.csv", "digest.json", "output.log*":
        for path in list(run.rglob(pattern)):
            path.unlink()
    done = call("compare", run, run)
    assert done.exit_code == 3 and "has lost the figures" in done.stderr
