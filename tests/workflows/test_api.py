import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pandas
import psutil
import pytest

import nightring
from nightring import Coordinator, TaskError


@pytest.fixture
def coordinator(tmp_path):
    with Coordinator(runs=tmp_path / "runs", backend="local") as made:
        yield made


def test_a_function_runs_on_each_node_and_knows_where(coordinator):
    value = coordinator.schedule(lambda a, b: (a + b, nightring.context()), 1, b=2, nodes=2)
    assert not coordinator.done()
    coordinator.join()
    assert coordinator.done()
    assert [(total, c.run, c.attempt, c.node, c.rank, c.nodes) for total, c in value.fetch()] == [
        (3, coordinator.folder.name, 1, f"local-{rank}", rank, 2) for rank in range(2)
    ]


def test_an_exception_comes_back_once_with_its_traceback_and_is_not_retried(coordinator):
    def brittle():
        raise KeyError("mine")

    bad, good = coordinator.schedule(brittle), coordinator.schedule(lambda: 5)
    with pytest.raises(KeyError, match="mine") as raised:
        coordinator.join()
    assert "in brittle" in raised.value.__notes__[0]
    coordinator.join()
    assert (good.fetch(), coordinator.schedule(lambda: 6).fetch()) == ([5], [6])
    with pytest.raises(KeyError):
        bad.fetch()
    assert not (coordinator.folder / "tasks/1-brittle/2").exists()


def test_a_function_whose_process_is_killed_runs_again(coordinator):
    def mortal():
        if nightring.context().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return nightring.context().attempt

    assert coordinator.schedule(mortal).fetch() == [2]


def test_leaving_cancels_what_runs_and_leaves_no_thread_or_process(tmp_path):
    threads = threading.active_count()

    def endless():
        (tmp_path / "pid.tmp").write_text(str(os.getpid()))
        (tmp_path / "pid.tmp").rename(tmp_path / "pid")
        time.sleep(500)

    with Coordinator(runs=tmp_path / "runs", backend="local") as coordinator:
        value = coordinator.schedule(endless)
        while not (tmp_path / "pid").exists():
            with pytest.raises(TimeoutError):
                value.fetch(timeout=0.05)
    assert threading.active_count() == threads
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    with pytest.raises(TaskError) as raised:
        value.fetch()
    assert raised.value.verdict == "cancelled"


def test_a_function_that_never_returns_a_value_has_not_passed(coordinator):
    with pytest.raises(TaskError, match="without the function's returning"):
        coordinator.schedule(lambda: os._exit(0)).fetch()


def test_cancel_does_not_wait_for_the_program_to_end(coordinator):
    value = coordinator.schedule(time.sleep, 500)
    while not list(coordinator.folder.glob("tasks/*/1/start.json")):
        time.sleep(0.05)
    argv = [sys.executable, "-m", "nightring", "cancel", coordinator.folder]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=100)
    assert done.returncode == 3, done.stderr
    with pytest.raises(TaskError, match="cancelled"):
        value.fetch()


TOKEN = "made-up-token-0123456789"


def test_a_secret_reaches_no_stored_file_and_a_result_comes_back_whole(tmp_path):
    def download():
        subprocess.run(["false", "--token", os.environ["HF_TOKEN"]], check=True)

    (tmp_path / "site.toml").write_text(f'[env]\nHF_TOKEN = "{TOKEN}"')
    with nightring.Coordinator(tmp_path / "runs", "local", tmp_path / "site.toml") as coordinator:
        with pytest.raises(subprocess.CalledProcessError) as raised:
            coordinator.schedule(download).fetch()
        echoed = coordinator.schedule(lambda given: (given, os.environ["HF_TOKEN"]), f"a{TOKEN}")
        assert echoed.fetch() == [(f"a{TOKEN}", TOKEN)]
    assert raised.value.cmd == ["false", "--token", "*" * len(TOKEN)]
    stored = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    assert [path for path in stored if TOKEN.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    "keys",
    [
        {"timeout": None},
        {"timeout": -1},
        {"queue_timeout": float("nan")},
        {"max_parallel": "2"},
        {"retries": 1.5},
        {"runs": 3},
        {"site": 3},
        {"backend": None},
    ],
)
def test_a_wrong_argument_of_the_coordinator_is_a_user_error(tmp_path, keys):
    with pytest.raises(nightring.UserError, match=next(iter(keys))):
        nightring.Coordinator(**{"runs": tmp_path / "runs", "backend": "local"} | keys)
    assert not (tmp_path / "runs").exists()


def test_a_call_that_cannot_be_sent_is_a_user_error(tmp_path):
    lock = threading.Lock()
    with nightring.Coordinator(tmp_path, "local", timeout=timedelta(minutes=5)) as coordinator:
        with pytest.raises(nightring.UserError, match="cannot be sent"):
            coordinator.schedule(lambda: lock)
        with pytest.raises(nightring.UserError, match="timeout"):
            coordinator.join([1])
        assert coordinator.done()


@pytest.mark.parametrize(
    "call",
    [
        lambda: nightring.find_regressions(["a"]),
        lambda: nightring.find_regressions(7),
        lambda: nightring.find_regressions([1.0], "2%"),
        lambda: nightring.locate(list("abcd"), lambda pairs: [1] * len(pairs)),
        lambda: nightring.locate({"a": "abcd"}, lambda pairs: [1] * len(pairs)),
        lambda: nightring.locate({"a": list("abcd")}, lambda pairs: [1]),
        lambda: nightring.locate({"a": list("abcd")}, lambda pairs: None),
        lambda: nightring.locate({"a": list("abcd")}, None),
        lambda: nightring.read_logs(None),
        lambda: nightring.read_logs([1]),
        lambda: nightring.read_logs(".", collective=3),
    ],
)
def test_a_wrong_argument_of_a_function_is_a_user_error(call):
    with pytest.raises(nightring.UserError):
        call()


def test_a_missing_night_of_pandas_is_missing():
    nights = pandas.Series([100.0] * 8 + [None] + [70.0] * 3, dtype="Float64")
    assert nightring.find_regressions(nights) == [9]


@pytest.mark.parametrize("figure", [float("inf"), float("nan"), -1, 1e12, 1e308, 5e-324])
def test_a_figure_that_cannot_be_real_gets_no_healthy_node_blamed(figure):
    switches = {"a": list("abcd"), "b": list("efgh")}
    found = nightring.locate(switches, lambda pairs: [figure if "c" in p else 400 for p in pairs])
    assert set(found.nodes) <= {"c"} and not found.switches
    assert found.nodes or found.failed_pairs or found.inconclusive
