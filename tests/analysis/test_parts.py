"""Which part passed or failed which test, and which nodes count as tested."""

import json
from dataclasses import replace

from fabrics import fabric, leaves, node
from made_runs import Made, cluster_of, hunt_of, task_of
from pypdf import PdfReader

from nightring import locate
from nightring.analysis import parts
from nightring.analysis.locate import alone
from nightring.model import Cluster, Hunt, Limits, Outcome, Run, RunInfo, Trial
from nightring.runs import digest
from nightring.workflows.report import rewrite_report

SIZES = (2**30,)
WIDE, SINGLE = task_of("wide", 4, sizes=SIZES), task_of("single", 1, sizes=SIZES)


def rows(results):
    return {(r.part.name, r.test, r.result) for r in results}


def of_hunt(report):
    task = task_of(name="hunt", hunt=Hunt(Limits()))
    run = Run(RunInfo("id", "hunt", "hunt", "s", 0, tasks=(task,)))
    return list(parts.part_results(run, {"hunt": report}))


def test_a_node_that_only_held_a_job_or_ran_alone_is_not_tested(tmp_path):
    made = Made(tmp_path, (WIDE, SINGLE))
    made.attempt(WIDE, Outcome("failed", cause="gpu-ecc", node="worker-2"))
    made.attempt(SINGLE, first=7)
    store = made.end()
    assert rows(digest.part_results(store)) == {
        ("worker-2", "log", "gpu-ecc"),
        ("worker-7", "one-node", "passed"),
    }
    assert digest.load(store.folder).tested == set()
    rewrite_report(store)
    pages = PdfReader(store.folder / "report.pdf").pages
    text = " ".join(word for page in pages for word in page.extract_text().split())
    assert "Never 16 100%" in text and "In this run" not in text


def test_a_slow_task_tests_its_nodes_and_blames_none_until_its_hunt_does(tmp_path):
    made = Made(tmp_path, (WIDE,))
    made.attempt(WIDE, Outcome("slow"), busbw=250)
    made.hunt(hunt_of(cluster_of(4), slow="worker-1"), after=WIDE)
    digest.save(store := made.end())
    stored = json.loads((store.folder / "parts.json").read_text())["rows"]
    assert [
        (r["test"], r["result"], round(r["busbw"], -1))
        for r in stored
        if r["part"]["name"] == "worker-1"
    ] == [
        ("collective", "unclear", 250),
        ("pairs", "slow", 250),
    ]
    assert ("worker-0", "pairs", "passed") in rows(digest.part_results(store))
    night = digest.load(store.folder)
    assert (len(night.tested), rows(night.faults)) == (4, {("worker-1", "pairs", "slow")})


def test_a_run_on_one_machine_tests_no_node_of_the_cluster(tmp_path):
    assert (
        digest.load(Made(tmp_path, (WIDE,), cluster=Cluster("local")).end().folder).tested == set()
    )


def test_a_hunt_whose_probe_never_ran_tests_nobody():
    assert of_hunt(locate(leaves(8, 4), lambda pairs: [None] * len(pairs))) == []


def test_a_hunt_names_a_dead_node_a_bad_uplink_and_a_fault_inside_a_node():
    report = locate(leaves(8, 4), fabric(node("n2", 0)))
    singles = [Trial(5, ("n2",), None), Trial(5, ("n0",), 370.0)]
    found = of_hunt(replace(alone.with_singles(report, singles), switches=("s1",)))
    assert rows(result for result in found if result.is_fault) == {
        ("n2", "pairs", "dead"),
        ("n2", "alone", "dead"),
        ("s1", "uplink", "uplink"),
    }
    assert sum(result.test == "pairs" for result in found) == 8
