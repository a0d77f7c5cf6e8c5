"""However a run's files are damaged, a command gives an answer or a clear error."""

import copy
import json
import random
import shutil
from collections import defaultdict

import pytest
import stored_faults
import stored_runs
from click.testing import CliRunner
from made_runs import Made, cluster_of, hunt_of, task_of

from nightring.analysis import verdicts
from nightring.cli import main
from nightring.workflows import finish

ODD = [None, -5, 0, 99, 10**30, 1e300, float("nan"), "", "x", "../..", "\0", [], [[]], ["x"], {}]
TIMES = 40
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


def try_damages(runs, names, commands, times):
    """Damage so many values in the files of each name, one at a time, and run the commands."""
    by_name = defaultdict(list)
    for file in sorted([*runs.glob("2*/**/*.json"), *runs.glob("accepted/*.json")]):
        by_name["accepted" if file.parent.name == "accepted" else file.name].append(file)
    dice = random.Random(0)
    for name in names:
        found = []
        for file in by_name[name]:
            found += [(file, path) for path in places(json.loads(file.read_text()))]
        assert found, f"there is no {name}"
        for file, path in dice.choices(found, k=times):
            stored, value = file.read_bytes(), dice.choice(ODD)
            file.write_text(json.dumps(changed(json.loads(stored), path, value)))
            for words in commands:
                done = CliRunner().invoke(main, [*words, "--runs", str(runs)])
                has_ended_well = isinstance(done.exception, SystemExit | None)
                assert has_ended_well, (words, file, path, value, done.exception)
            file.write_bytes(stored)


@pytest.fixture
def fleet_runs(world):
    """Two surveys, with open faults, a closed one, a waived one and a warning."""
    world.speed |= {"w1": 0.7, "w9": 0.6, ("w5", "mlx5_2"): 0.8}
    world.uplink["leaf12"] = 0.4
    world.hardware["w2"].fields["kernel"] = "5.4.0"
    world.night()
    assert world.call("accept", "w9", "--reason", "a cable is on order").exit_code == 0
    del world.speed["w1"]
    night = world.night()
    assert night["faults"] and night["closed"] and len(night["warnings"]) > 1
    return world.runs


COMMANDS = [["status"], ["status", "--json"], ["nodes"], ["nodes", "w5", "--json"]]


@pytest.mark.parametrize("name", ["ledger.json", "night.json", "accepted"])
def test_nor_does_any_value_in_the_books(fleet_runs, name):
    try_damages(fleet_runs, [name], COMMANDS, TIMES)


@pytest.mark.parametrize("name", ["observations.json", "roll.json"])
def test_nor_in_what_the_books_are_made_from(fleet_runs, name):
    for cache in fleet_runs.glob("2*/night.json"):
        cache.unlink()
    try_damages(fleet_runs, [name], COMMANDS, TIMES)


@pytest.mark.parametrize("value", [1e300, -1e300, float("nan")])
@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("accepted/*.json", ["until"]),
        ("accepted/*.json", ["at"]),
        ("2*/night.json", ["night", "at"]),
        ("2*/night.json", ["night", "observed", "single", 0, "at"]),
    ],
)
def test_nor_does_a_time_that_has_no_date(fleet_runs, pattern, path, value):
    for file in fleet_runs.glob(pattern):
        file.write_text(json.dumps(changed(json.loads(file.read_text()), path, value)))
    assert nightring(fleet_runs, "nodes").exit_code in (1, 3)
    assert nightring(fleet_runs, "nodes", "w9").exit_code in (0, 1, 3)


@pytest.mark.parametrize("archive", ["nodes-waived", "ports-waived"])
def test_nor_in_the_faults_of_format_1(world, archive):
    stored_faults.unpack(archive, world.runs.parent)
    names = ["run.json", "attempt.json", "result.json", "hunt.json", "digest.json", "accepted"]
    try_damages(world.runs, names, [["status"], ["nodes"]], TIMES // 8)


def test_nor_in_the_history_of_format_1(tmp_path):
    runs = stored_runs.unpack(tmp_path / "old") / "runs"
    names = ["run.json", "attempt.json", "result.json", "hunt.json", "digest.json", "accepted"]
    try_damages(runs, names, [["status"], ["nodes"]], TIMES // 8)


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
