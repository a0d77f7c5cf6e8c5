"""Hunts on real Slurm, with real traffic over shaped links."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.lab


def probe(lab, more=""):
    command = json.dumps([str(lab.tcp), "-b", "2000000", "-e", "2000000", "-n", "6"])
    text = f'[[benchmark]]\nname = "p"\ntool = "command"\ncommand = {command}\n'
    lab.write("probe.toml", text + (more or "nodes = 2"))
    return "--suite", "probe.toml"


def shape(lab, slow=None):
    for node in lab.nodes:
        lab.sh("shape", node, "80mbit" if node == slow else "100mbit")


def as_root(lab, *args):
    config = f"XDG_CONFIG_HOME={lab.folder}/config"
    argv = ("env", config, lab.top / "bin/nightring", *args, "--json", "--runs", "root-runs")
    return json.loads(lab.root(*argv, check=False))


def where(done):
    """For each node that the hunt blamed: whether the trouble is in the node or the network."""
    report = json.loads(Path(done.json["run"], "tasks/hunt/1/hunt.json").read_text())
    return [culprit["where"] for culprit in report["culprits"]]


def test_equal_nodes_are_cleared_in_two_rounds(lab):
    shape(lab)
    done = lab.nightring("hunt", *probe(lab), "--json")
    assert done.returncode == 0, done.stderr
    assert (done.json["nodes"], done.json["coverage"]["tested"]) == ([], lab.nodes)
    assert done.json["rounds"] in (2, 3, 4)  # more only if this machine's load slowed a pair
    assert 0.4 * 0.0125 < done.json["busbw_GBps"] < 0.0125  # one direction at a time
    assert lab.queue() == []


def test_a_link_that_is_a_fifth_slower_is_named_and_an_ordinary_user_cannot_drain_it(lab):
    shape(lab, "worker-5")
    done = lab.nightring("hunt", *probe(lab), "--drain", "--json")
    assert (done.returncode, done.json["nodes"]) == (1, ["worker-5"]), done.stderr
    (fault,) = done.json["faults"]
    assert (fault["kind"], where(done)) == ("slow", ["network"])
    assert fault["loss"] == pytest.approx(0.2, abs=0.04)
    assert "scontrol update NodeName=worker-5 State=DRAIN" in done.stderr
    assert "Not drained: worker-5, because Slurm refused" in done.stderr
    assert lab.drained() == {}
    assert Path(done.json["report"]).read_bytes().startswith(b"%PDF")


@pytest.mark.full
@pytest.mark.parametrize("node", ["worker-0", "worker-6"])  # the first one runs the driver
def test_a_node_whose_data_is_cut_is_named(lab, node):
    shape(lab)
    lab.sh("cut", node, "data")
    done = lab.nightring("hunt", *probe(lab), "--json")
    assert (done.returncode, done.json["nodes"]) == (1, [node]), done.stderr
    assert done.json["faults"][0]["kind"] == "dead"
    assert all(node in pair for pair in done.json["failed_pairs"])
    lab.until(lambda: not lab.processes() and not lab.queue())


@pytest.mark.full
@pytest.mark.parametrize("fault", [None, "slow", "cut"])
def test_the_default_probe_on_cpus_is_jax(lab, fault):
    shape(lab, "worker-2" if fault == "slow" else None)
    if fault == "cut":
        lab.sh("cut", "worker-2", "data")
    done = lab.finish(lab.start("nightring", "hunt", "--json"), timeout=560)
    assert done.json, done.stderr
    assert done.json["nodes"] == (["worker-2"] if fault else []), done.stderr
    assert where(done) == (["network"] if fault else [])
    assert done.returncode == (1 if fault else 0), done.stderr


@pytest.mark.full
def test_a_slow_task_starts_one_hunt_that_page_one_reports(lab):
    shape(lab, "worker-3")
    probe(lab, 'nodes = [8, 4]\nhunt = true\nretries = 0\nmin_busbw = "90Mb/s"')
    done = lab.nightring("run", "probe.toml", "--json")
    assert done.returncode == 1, done.stderr
    assert [hunt["node"] for hunt in done.json["hunts"]] == ["worker-3"]
    assert "worker-3 was" in Path(done.json["run"], "report.md").read_text()[:1500]


@pytest.mark.full
def test_a_cancelled_hunt_keeps_what_it_measured(lab):
    shape(lab)
    process = lab.start("nightring", "hunt", *probe(lab), "--rounds", "50", "--json")
    lab.until(lambda: list(lab.work.glob("runs/*/tasks/hunt/1/hunt.json")))
    lab.nightring("cancel")
    done = lab.finish(process)
    assert (done.returncode, done.json["nodes"], done.json["failed_pairs"]) == (3, [], [])
    assert done.json["rounds"] >= 1 and done.json["inconclusive"]
    lab.until(lambda: not lab.processes() and not lab.queue())


@pytest.mark.full
def test_a_drained_node_is_rechecked_and_resumed_and_another_persons_is_not(lab):
    shape(lab, "worker-1")
    lab.root("scontrol", "update", "NodeName=worker-7", "State=DRAIN", "Reason=new fan")
    found = as_root(lab, "hunt", *probe(lab), "--drain")
    assert found["drained"] == ["worker-1"]
    before = lab.drained()
    assert before["worker-1"].startswith("nightring:")
    assert Path(found["run"]).name in before["worker-1"]

    refused = lab.nightring("hunt", *probe(lab), "--recheck")
    assert refused.returncode == 3 and "You may not run on worker-1" in refused.stderr
    still = as_root(lab, "hunt", *probe(lab), "--recheck", "--resume")
    assert (still["nodes"], still["healthy"], lab.drained()) == (["worker-1"], [], before)

    shape(lab)
    mended = as_root(lab, "hunt", *probe(lab), "--recheck")
    assert (mended["healthy"], lab.drained()) == (["worker-1"], before)
    assert as_root(lab, "hunt", *probe(lab), "--recheck", "--resume")["resumed"] == ["worker-1"]
    assert lab.drained() == {"worker-7": "new fan"}
    assert "nightring" not in lab.root("scontrol", "show", "reservation")


@pytest.mark.full
@pytest.mark.parametrize(("trouble", "status"), [("time.sleep(60)", 0), ("os._exit(1)", 3)])
def test_a_node_on_which_our_python_is_slow_or_broken_is_not_blamed(lab, trouble, status):
    shape(lab)
    on_node = "os.environ.get('SLURMD_NODENAME') == 'worker-3'"
    lab.write("sitecustomize.py", f"import os, time\nif {on_node}:\n    {trouble}\n")
    words = ("hunt", "--nodes", "worker-[0-3]", "--json")
    done = lab.nightring(*words, env={"PYTHONPATH": lab.work})
    assert (done.returncode, done.json["nodes"], done.json["failed_pairs"]) == (status, [], [])
    assert list(done.json["untested"]) == (["worker-3"] if status else [])
