"""Healthy needs evidence: what closes a fault on the scale model, and what is no pass."""

import json
import shutil
import subprocess

import pytest
from stored_faults import unpack

pytestmark = [pytest.mark.lab, pytest.mark.full]
SURVEY = ("run", "nightly", "--only", "fleet", "--json")
WIDTH = "device/current_link_width"
# The model has no nvidia-smi. The file HOST.N replaces the readings of GPU N, HOST.linkN replaces
# its second NVLink, and HOST.fails makes the listing of NVLinks fail.
SMI = """#!/bin/sh
own=$(dirname "$0")/../$(hostname)
case "$*" in
--help-query-gpu)
  printf '"%s"\\n' index name uuid pci.bus_id clocks_event_reasons.active
  printf '"%s"\\n' ecc.errors.uncorrected.volatile.total remapped_rows.pending remapped_rows.failure
  ;;
--query-gpu=*)
  for i in 0 1 2 3; do
    readings=$(cat "$own.$i" 2>/dev/null || echo '0x1, 0, No, No')
    echo "$i, NVIDIA H100, GPU-$(hostname)-$i, 00000000:$((i + 1))B:00.0, $readings"
  done
  ;;
"nvlink -s")
  if [ -e "$own.fails" ]; then echo 'Unknown Error'; exit 255; fi
  for i in 0 1 2 3; do
    link=$(cat "$own.link$i" 2>/dev/null || echo 26.562 GB/s)
    printf 'GPU %s: NVIDIA H100\\n\\tLink 0: 26.562 GB/s\\n\\tLink 1: %s\\n' $i "$link"
  done
  ;;
esac
"""


@pytest.fixture
def four(model):
    """The nodes of the first leaf. The others are drained on purpose, and so do not count."""
    drain(model, "worker-[4-7]", "not needed")
    return model


def drain(lab, nodes, reason):
    lab.root("scontrol", "update", f"NodeName={nodes}", "State=DRAIN", f"Reason={reason}")


def night(lab, status, env=None):
    done = lab.nightring(*SURVEY, env=env)
    assert done.returncode == status, done.stderr
    return done.json


def named(answer, key="faults"):
    return {(f["kind"], f["node"] or f["switch"], f["device"]) for f in answer[key]}


def dated(answer, key="faults"):
    return {(f["kind"], f["node"], f["device"], f["since"]) for f in answer[key]}


def cards(lab, node):
    return lab.folder / "node" / node / "infiniband"


def set_card(lab, node, number, file, value):
    (cards(lab, node) / f"mlx5_{number}" / file).write_text(f"{value}\n")


def occupy(lab, nodes, count):
    options = ["--output=/dev/null", "--exclusive", f"--nodes={count}", f"--nodelist={nodes}"]
    lab.root("sbatch", "--job-name=busy", *options, "--wrap=sleep 900")
    lab.until(lambda: lab.queue() == ["busy RUNNING"])


def with_smi(lab):
    (lab.work / "bin").mkdir()
    lab.write("bin/nvidia-smi", SMI, executable=True)
    return {"PATH": f"{lab.work}/bin:{lab.top}/bin:/usr/bin:/bin"}


def days_ahead(lab, days):
    """The variables that put Python's clock so far ahead."""
    (lab.work / "clock").mkdir()
    lines = ["import time", "now = time.time", f"time.time = lambda: now() + {days} * 86400"]
    lab.write("clock/sitecustomize.py", "\n".join(lines))
    return {"PYTHONPATH": lab.work / "clock"}


def test_the_stored_faults_of_a_release_stay_open_and_close_after_their_repair(model):
    then = unpack("lab", model.work)["nodes --json"]["output"]
    subprocess.run(["chown", "-R", f"{model.user}:", model.work], check=True)
    model.write("nightring.toml", 'name = "model"\n' + (model.folder / "site.toml").read_text())
    drain(model, "worker-7", json.loads((model.work / "drained.json").read_text())["worker-7"])
    model.sh("slow", "worker-5:2", 30)
    model.sh("port", "worker-2:1", "down")
    set_card(model, "worker-3", 3, WIDTH, 8)
    set_card(model, "worker-0", 0, "fw_ver", "28.39.1002")
    unrepaired = night(model, 1)
    assert dated(unrepaired) == dated(then) and len(then["faults"]) == 3
    assert dated(unrepaired, "warnings") == dated(then, "warnings")

    model.sh("slow", "worker-5:2", 0)
    model.sh("port", "worker-2:1", "up")
    set_card(model, "worker-3", 3, WIDTH, 16)
    repaired = night(model, 0)
    assert named(repaired) == {("slow", "worker-7", None)}
    assert named(repaired, "warnings") == {("mismatch", "worker-0", "mlx5_0")}

    recheck = model.finish(model.start_as_root("hunt", "--recheck", "--resume", "--json"))
    assert (recheck.returncode, recheck.json["faults"], model.drained()) == (0, [], {})


def test_a_waiver_for_a_gpus_heat_does_not_cover_its_memory(four):
    env = with_smi(four)
    four.write("worker-1.0", "0x40, 0, No, No")
    night(four, 1, env)
    assert four.nightring("accept", "worker-1", "--reason", "fan on order").returncode == 0
    four.write("worker-1.0", "0x1, 912, Yes, Yes")
    assert named(night(four, 1, env)) == {("gpu", "worker-1", "gpu0")}


def test_exclude_fails_in_a_folder_with_no_runs(model):
    done = model.nightring("nodes", "--exclude")
    assert (done.returncode, done.stdout.strip()) == (2, "")


def test_a_run_from_the_future_hides_no_later_fault(four):
    night(four, 0, days_ahead(four, 30))
    (four.folder / "node/worker-2/nvlink").write_text("200\n")
    night(four, 1)
    done = four.nightring("nodes", "--json")
    assert (done.returncode, named(done.json)) == (1, {("slow", "worker-2", "nvlink")})
    assert four.nightring("nodes", "--exclude").stdout == "worker-2\n"


def test_half_of_the_rails_stay_at_fault_while_they_are_down(four):
    night(four, 0)
    for node in four.nodes[:4]:
        four.sh("port", f"{node}:2", "down")
        four.sh("port", f"{node}:3", "down")
    first = night(four, 1)
    second = night(four, 1)
    down = {device for kind, _, device in named(second) if kind == "port-down"}
    assert down == {"mlx5_2", "mlx5_3"}
    assert (dated(second), second["closed"]) == (dated(first), [])


def test_a_fault_follows_its_nic_when_two_machines_swap_names(four):
    night(four, 0)
    set_card(four, "worker-1", 2, "ports/1/counters/symbol_error", 40_000)
    (before,) = night(four, 1)["faults"]
    one, other = cards(four, "worker-1"), cards(four, "worker-2")
    aside = one.rename(one.with_name("aside"))
    other.rename(one)
    aside.rename(other)
    (after,) = night(four, 1)["faults"]
    assert (after["kind"], after["node"], after["device"]) == ("link-errors", "worker-2", "mlx5_2")
    assert (after["id"], after["hardware"]) == (before["id"], "a088:c203:0001:0002")


def test_a_mended_nic_does_not_keep_the_blame_for_its_slow_node(model):
    model.sh("slow", "worker-3:2", 50)
    assert named(night(model, 1)) == {("slow", "worker-3", "mlx5_2")}
    model.sh("slow", "worker-3", 15)
    assert named(night(model, 1)) == {("slow", "worker-3", None)}


def test_a_night_on_which_most_nodes_are_down_is_incomplete(model):
    night(model, 0)
    for node in model.nodes[:6]:
        model.sh("stop", node)
    model.root("scontrol", "update", "NodeName=worker-[0-5]", "State=DOWN", "Reason=Not responding")
    assert night(model, 3)["coverage"]["tested"] == ["worker-6", "worker-7"]


def test_nodes_is_incomplete_when_a_run_is_damaged_or_all_are_stale(four):
    night(four, 0)
    set_card(four, "worker-1", 1, WIDTH, 8)
    night(four, 1)
    shutil.copytree(four.work / "runs", four.work / "damaged", symlinks=True)
    record = four.work / "damaged/latest/run.json"
    record.write_bytes(record.read_bytes()[:40])
    assert four.nightring("nodes", "--runs", "damaged").returncode == 3

    assert four.nightring("accept", "worker-1", "--reason", "riser on order").returncode == 0
    assert four.nightring("nodes").returncode == 0
    assert four.nightring("nodes", env=days_ahead(four, 40)).returncode == 3


def test_nodes_is_not_healthy_after_every_pair_has_hung(four):
    four.write("s.toml", '[[benchmark]]\nname = "fleet"\nsurvey = true\nstall_timeout = "10s"\n')
    assert four.nightring("run", "s.toml").returncode == 0
    for node in four.nodes[:4]:
        four.sh("cut", node, "data")
    assert four.nightring("run", "s.toml").returncode == 1
    assert four.nightring("nodes").returncode in (1, 3)


def test_a_recheck_does_not_return_a_node_that_has_just_flapped(four):
    night(four, 0)
    for _ in range(3):
        four.sh("port", "worker-2:1", "down")
        four.sh("port", "worker-2:1", "up")
    night(four, 1)
    drain(four, "worker-2", "flaps")
    recheck = four.start_as_root("hunt", "--recheck", "--resume", "--nodes", "worker-2", "--json")
    assert named(four.finish(recheck).json) == {("link-flaps", "worker-2", "mlx5_1")}
    assert four.drained()["worker-2"] == "flaps"


def test_exclude_leaves_out_a_faulty_node_that_has_left_slurm(start_troubled):
    lab = start_troubled().fresh()
    set_card(lab, "worker-7", 1, WIDTH, 8)
    assert lab.finish(lab.start_as_root(*SURVEY)).returncode == 1
    assert lab.finish(lab.start_as_root("nodes", "--exclude")).stdout == "worker-7\n"

    def one_fewer(conf):
        return conf.replace("-7]", "-6]")

    lab.sh("stop", lab.nodes.pop())
    lab.restart(slurm=one_fewer, topology=one_fewer)
    excluded = lab.finish(lab.start_as_root("nodes", "--exclude")).stdout
    assert excluded == "\n"
    job = lab.start("sbatch", "--output=/dev/null", f"--exclude={excluded.strip()}", "--wrap=true")
    assert lab.finish(job).returncode == 0


def test_a_good_node_does_not_close_its_switchs_fault(model):
    for node in model.nodes[:3]:
        model.sh("port", f"{node}:1", "down")
    at_fault = {("port-down", "leaf0", "mlx5_1")}
    assert named(night(model, 1)) == at_fault
    occupy(model, "worker-[0-2]", 3)
    second = night(model, 1)
    assert (named(second), second["closed"]) == (at_fault, [])


def test_a_first_night_on_two_of_eight_nodes_is_incomplete(model):
    model.sh("slow", "worker-5", 60)
    model.sh("port", "worker-3:1", "down")
    occupy(model, "worker-[2-7]", 6)
    assert night(model, 3)["coverage"]["tested"] == ["worker-0", "worker-1"]
    assert model.nightring("nodes").returncode == 3


def test_a_gpu_that_can_no_longer_be_read_keeps_its_fault(four):
    env = with_smi(four)
    four.write("worker-1.1", "0x1, 3, Yes, No")
    four.write("worker-2.link3", "<inactive>")
    at_fault = {("gpu", "worker-1", "gpu1"), ("gpu", "worker-2", "gpu3")}
    assert named(night(four, 1, env)) == at_fault
    four.write("worker-1.1", ", ".join(["[GPU requires reset]"] * 4))
    four.write("worker-2.fails", "")
    assert named(night(four, 1, env)) >= at_fault
    assert four.nightring("nodes", "--exclude").stdout == "worker-[1-2]\n"


def test_a_slow_nic_keeps_its_fault_on_a_night_that_does_not_use_it(four):
    four.sh("slow", "worker-1:2", 30)
    at_fault = {("slow", "worker-1", "mlx5_2")}
    assert named(night(four, 1)) == at_fault
    second = night(four, 1, {"NCCL_IB_HCA": "^mlx5_2"})
    assert (named(second), second["closed"]) == (at_fault, [])
