"""The benchmarks' own workings. No time is held to a target here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def python(*words):
    done = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_the_last_line_has_the_ratios_and_a_lab_row_says_why_it_is_skipped():
    as_user = "import os, runpy; os.geteuid = lambda: 1000; runpy.run_module('bench')"
    *table, last = python("-c", as_user, "help", "link").splitlines()
    assert list(json.loads(last)) == ["help"]
    assert "skipped: the Slurm lab needs root" in table[-1]


def test_a_command_is_not_charged_with_the_memory_of_the_benchmark(tmp_path):
    from bench.measure import run

    ballast = b"x" * 100_000_000
    assert run(["true"], tmp_path).megabytes < len(ballast) / 2e6
    assert run([sys.executable, "-c", "b'x' * 100_000_000"], tmp_path).megabytes > 100
    with pytest.raises(RuntimeError, match="false exited with 1"):
        run(["false"], tmp_path)


def test_the_made_up_nights_count_as_history(tmp_path):
    from bench import inputs
    from nightring.runs import catalogue
    from nightring.workflows.report import load_review

    review = load_review(catalogue.find(inputs.history(tmp_path, 12, 2)))
    assert (len(review.history.nights), review.history.damaged) == (12, [])
    assert {trend.status for f in review.figures.values() for trend in f.trends} == {"normal"}
