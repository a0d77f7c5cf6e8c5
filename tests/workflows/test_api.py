import os
import signal
import subprocess
import sys
import threading
import time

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
