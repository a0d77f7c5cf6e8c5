"""However a run's files are damaged, a command gives an answer or a clear error."""

import copy
import json
import random
import shutil

import pytest
from click.testing import CliRunner
from made_runs import Made, cluster_of, hunt_of, task_of

from nightring.analysis import verdicts
from nightring.cli import main
from nightring.workflows import finish

ODD = [None, -5, 0, 99, 10**30, 1e300, float("nan"), "", "x", "../..", "\0", [], [[]], ["x"], {}]
A, B = (task_of(name, sizes=(1024, 2**30)) for name in "ab")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Two nights. The second has a retry, a failure and a hunt."""
    runs = tmp_path_factory.mktemp("whole")
    finish.finish(Made(runs, (A, B)).end())
    made = Made(runs, (A, B), 1)
    made.attempt(A, verdicts.caused_by("gpu-ecc", "worker-1", ["ECC error"]), last=False)
    made.attempt(A)
    made.attempt(B, verdicts.caused_by("hang"))
    made.hunt(hunt_of(cluster_of(8), "worker-2"), B)
    finish.finish(made.end())
    return runs


@pytest.fixture
def runs(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "runs", symlinks=True)


def nightring(runs, *words):
    return CliRunner().invoke(main, [*words, "--runs", str(runs)], catch_exceptions=False)


def places(value, path=()):
    """The path to each value. Of a list, only the first two items."""
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(2, len(value))):
            yield from places(value[key], (*path, key))


def changed(record, path, value):
    if not path:
        return value
    record = copy.copy(record)
    record[path[0]] = changed(record[path[0]], path[1:], value)
    return record


def damages(runs):
    for file in sorted(runs.glob("2*/**/*.json")):
        record = json.loads(file.read_text())
        yield from ((file, record, path, value) for path in places(record) for value in ODD)


def test_any_value_in_any_file_gives_no_traceback(runs):
    for file, record, path, value in random.Random(0).sample(list(damages(runs)), 300):
        file.write_text(json.dumps(changed(record, path, value)))
        done = nightring(runs, "status")
        assert done.exit_code in (1, 2, 3), (file, path, value)
        file.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("name", "path", "value", "words"),
    [
        ("tasks/a-4n/result.json", ["attempt"], -5, "attempt: must be 1 or more"),
        ("tasks/a-4n/1/attempt.json", ["number"], 7, "must be attempt 1 of task 'a-4n'"),
        ("run.json", ["started_at"], 1e300, "started_at: must be a time"),
        ("run.json", ["tasks", 0, "slug"], "../..", "tasks.0.slug: must be a folder's name"),
    ],
)
@pytest.mark.parametrize("command", ["status", "report", "resume", "cancel"])
def test_the_error_names_the_file_and_the_key(runs, command, name, path, value, words):
    file = (runs / "latest" / name).resolve()
    file.write_text(json.dumps(changed(json.loads(file.read_text()), path, value)))
    done = nightring(runs, command)
    assert done.exit_code == 2 and f"{file} is damaged" in done.stderr and words in done.stderr


def test_endless_nesting_and_a_loop_of_links_are_damage_too(runs):
    (runs / "latest/run.json").write_text("[" * 100_000)
    assert nightring(runs, "status").exit_code == 2
    (runs / "loop").symlink_to("loop")
    assert nightring(runs, "status", str(runs / "loop")).exit_code == 2
    assert nightring(runs / "loop", "status").exit_code == 2
