import pytest

from nightring.driver.evidence import Answer, weigh
from nightring.driver.facts import node_facts
from nightring.driver.watchdog import Watchdog
from nightring.model import Limits

LIMITS = Limits(timeout_s=1000, startup_timeout_s=50, stall_timeout_s=10)


def listen(template, first="0: # nThread 1"):
    """The limit passed, and when, by a program that prints such a line each second."""
    watchdog = Watchdog(LIMITS)
    watchdog.hear(first)
    for second in range(1, 2000):
        if limit := watchdog.tick(1):
            return limit, second
        watchdog.hear(template.format(second) + "\n")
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


def test_facts_count_the_compute_cards_and_keep_no_secret(tmp_path):
    cards = [("ACTIVE", 400)] * 4 + [("ACTIVE", 100)] * 2 + [("DOWN", 400)]
    for number, (state, rate) in enumerate(cards):
        port = tmp_path / f"sys/class/infiniband/mlx5_{number}/ports/1"
        port.mkdir(parents=True)
        (port / "state").write_text(f"4: {state}\n")
        (port / "rate").write_text(f"{rate} Gb/sec (4X NDR)\n")
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 2024\n"
    )
    facts = node_facts({"NCCL_ALGO": "Ring", "NCCL_TOKEN": "x"}, tmp_path)
    assert (facts["nics"], facts["link_gbps"], facts["driver"]) == ("4", "400", "550.54.15")
    assert facts["NCCL_ALGO"] == "Ring" and "NCCL_TOKEN" not in facts

    for peers, nics in [([["400"] * 5 + ["100"] * 2, ["400"] * 4], "5"), ([["400"] * 3, []], "4")]:
        assert node_facts({}, tmp_path, peers)["nics"] == nics, "the best node sets the line rate"


@pytest.mark.parametrize(
    ("rule", "nics"),
    [
        ("", "4"),
        ("mlx5", "3"),
        ("mlx5_1", "2"),
        ("=mlx5_1", "1"),
        ("^mlx5_1", "2"),
        ("^=mlx5_1", "3"),
        ("mlx5_0:1,ibp0:2", "1"),
    ],
)
def test_cards_that_nccl_may_not_use_are_not_counted(tmp_path, rule, nics):
    for card in ("mlx5_0", "mlx5_1", "mlx5_10", "ibp0"):
        port = tmp_path / f"sys/class/infiniband/{card}/ports/1"
        port.mkdir(parents=True)
        (port / "state").write_text("4: ACTIVE\n")
        (port / "rate").write_text("400 Gb/sec (4X NDR)\n")
    assert node_facts({"NCCL_IB_HCA": rule}, tmp_path)["nics"] == nics
