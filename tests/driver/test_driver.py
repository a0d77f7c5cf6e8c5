import pytest

from nightring.driver import inventory
from nightring.driver.evidence import Answer, weigh
from nightring.driver.facts import node_facts
from nightring.driver.watchdog import Watchdog
from nightring.model import Limits

LIMITS = Limits(timeout_s=1000, startup_timeout_s=50, stall_timeout_s=10)


def listen(template, first="0: # nThread 1"):
    """The limit passed, and when, by a program that prints such a line each second."""
    watchdog = Watchdog(LIMITS)
    watchdog.note_line(first)
    for second in range(1, 2000):
        if limit := watchdog.tick(1):
            return limit, second
        watchdog.note_line(template.format(second) + "\n")
    return None


@pytest.mark.parametrize(
    "line",
    [
        "3: n1:12:34 [0] NCCL INFO AllReduce: opCount {} sendbuff 0x7f",
        "1: W1225 12:03:07.{} 183 coordination_service_agent.cc:90] still waiting",
        "0: waiting for peer, try {}",
        "0: # the same comment",
        "",
    ],
)
def test_chatter_is_no_progress(line):
    limit, second = listen(line)
    assert limit == "stall" and second <= 12


@pytest.mark.parametrize(
    "line",
    [
        " 0:   1024   256   float   sum   -1   20.1   0.05   0.09   0",
        "0:   {}   256   float   sum   -1n0:1:2 [0] NCCL INFO glued to a row",
        "0: # progress: {} steps done",
        "0: iteration {} of 5000",
    ],
)
def test_rows_and_counted_steps_are_progress_until_the_time_limit(line):
    assert listen(line) == ("timeout", 1001)


def test_a_launchers_lines_do_not_end_the_start_up():
    assert listen("0: cpu-bind=MASK - n{}", "pyxis: importing docker image") == ("startup", 51)


@pytest.mark.parametrize(
    ("answers", "suspect"),
    [
        ({"a": Answer(1), "b": Answer(1), "c": Answer(1)}, None),
        ({"a": Answer(1), "b": Answer(1)}, None),  # silence is no evidence
        ({"a": Answer(1), "b": Answer(8)}, None),
        ({"a": Answer(1)}, None),
        ({"a": Answer(8), "b": Answer(8, [], ["rank 1 is stopped"], True), "c": Answer(8)}, "b"),
        ({"a": Answer(1), "b": Answer(6, faults=["no nvidia-smi"]), "c": Answer(1)}, "b"),
        ({"a": Answer(5), "b": Answer(6, faults=["no nvidia-smi"]), "c": Answer(5)}, None),
    ],
)
def test_a_hang_has_a_suspect_only_where_one_node_stands_out(answers, suspect):
    assert weigh(["a", "b", "c"], answers, "").suspect == suspect


def test_facts_tell_of_the_software_and_keep_no_secret(tmp_path):
    (tmp_path / "sys/class/infiniband/mlx5_0/ports/1").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 2024\n"
    )
    facts = node_facts(
        {"NCCL_ALGO": "Ring", "NCCL_TOKEN": "x"}, inventory.of_this_machine(tmp_path)
    )
    assert (facts["rdma"], facts["driver"]) == ("yes", "550.54.15")
    assert facts["NCCL_ALGO"] == "Ring" and "NCCL_TOKEN" not in facts
