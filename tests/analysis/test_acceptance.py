"""An acceptance holds every node and every width to something. The cluster is make-believe."""

import csv
from dataclasses import replace

import pytest
from pretend_fleet import PretendFleet, named

from nightring.cluster_facts import Cap, Caps

COLLECTIVES = [
    {"name": name, "tool": "nccl", "collective": name, "nodes": "doubling", "sizes": "8GiB"}
    for name in ("all_reduce", "all_gather")
]


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return PretendFleet(tmp_path, monkeypatch, size=8)


def accept(fleet, **keys):
    return fleet.night(*COLLECTIVES, **{"name": "acceptance"} | keys)


def test_a_healthy_cluster_gets_a_document_to_sign(fleet):
    night = accept(fleet)
    assert (
        night["exit"] == 0 and "PASSED: 10 of 10 criteria met. 8 of 8 nodes tested" in night["text"]
    )
    assert len(night["tasks"]) == 1 + 8
    first, *rest = fleet.pages()
    assert "Speed on 8 nodes 275.9 GB/s in" in first
    text = " ".join(rest)
    assert all(f"{node} leaf" in text for node in fleet.names)
    for part in ["2 of 2 8 8 of 8", "H100 64 w[0-7]", "For the supplier", "Signature"]:
        assert part in text
    with (fleet.store.folder / "inventory.csv").open() as file:
        ids = {row["id"] for row in csv.DictReader(file)}
    assert len(ids) == 8 * 16


def test_a_wide_run_far_under_its_line_rate_fails_although_all_pairs_pass(fleet, monkeypatch):
    figure = fleet.figure
    monkeypatch.setattr(fleet, "figure", lambda n, *env: figure(n, *env) / (4 if n[4:] else 1))
    night = accept(fleet)
    assert (night["exit"], night["faults"]) == (1, [])
    assert {t["name"] for t in night["tasks"] if t["verdict"] == "slow"} == {
        "all_reduce-8n",
        "all_gather-8n",
    }
    assert "Speed on 8 nodes: not met" in night["text"] and "24% of what the NICs" in night["text"]
    assert fleet.night(*COLLECTIVES, name="other")["exit"] == 0


@pytest.mark.parametrize("cap", [None, 3])
def test_every_node_runs_the_one_node_tests_even_with_no_survey(fleet, cap):
    fleet.caps = Caps(nodes=Cap(cap, "the QOS")) if cap else Caps()
    fleet.nvlink["w7"] = 0.85
    night = accept(fleet, survey=None)
    assert (night["exit"], named(night)) == (1, {("slow", "w7")})
    assert "Each node alone: not met" in night["text"] and "Measured: 7 of 8" in night["text"]


def test_speed_that_cannot_be_judged_leaves_it_incomplete(fleet):
    fleet.site('transport = "socket"')
    night = accept(fleet)
    assert night["exit"] == 3 and "Speed could not be judged on 2, 4 and 8 nodes" in night["text"]
    assert accept(fleet, min_busbw="100GB/s")["exit"] == 0


def test_a_node_that_was_not_tested_leaves_it_incomplete(fleet):
    fleet.drained = {"w2"}
    night = accept(fleet, fit=True)
    assert night["exit"] == 3 and "across the network: not shown" in night["text"]
    assert "Not tested across the network: w2." in fleet.pages()[1]


def test_the_key_decides_and_the_name_is_its_default(fleet):
    assert "criteria" in accept(fleet, name="handover", acceptance=True)["text"]
    assert "criteria" not in accept(fleet, acceptance=False)["text"]


def test_gpus_that_no_node_shows_leave_it_incomplete(fleet):
    for node in fleet.hardware.values():
        node.fields["gpus"] = None
    night = accept(fleet)
    assert night["exit"] == 3 and "9 of 10 criteria met, 1 not shown" in night["text"]
    assert "GPUs no defect on any node not visible" in fleet.pages()[0]


def test_gpus_that_only_some_nodes_do_not_show_fail_it(fleet):
    hidden = fleet.names[:3]
    for name in hidden:
        fleet.hardware[name].fields["gpus"] = None
    night = accept(fleet)
    assert (night["exit"], named(night)) == (1, {("gpu", name) for name in hidden})
    assert "GPUs: not met" in night["text"]


def test_a_defect_counts_against_its_own_kind_of_device(fleet):
    del fleet.hardware["w1"].gpus["gpu3"]
    text = accept(fleet)["text"]
    assert "GPUs: not met" in text and "Ports and links: met" in text


def test_a_node_that_does_not_answer_is_not_listed_as_idle(fleet, monkeypatch):
    nodes = [replace(n, usable=False, lost=True) if n.name == "w2" else n for n in fleet.nodes()]
    monkeypatch.setattr(fleet, "nodes", lambda: nodes)
    accept(fleet, fit=True)
    assert "w2 not responding" in " ".join(fleet.pages())
