"""The faults that release 259b55c stored open whole, stay open, and close on a repair.

Only the commands and their JSON are used, so the stored format is free to change.
"""

import json
import re
from calendar import timegm
from collections import Counter

import pytest
from made_runs import pdf_pages
from stored_faults import ARCHIVES, FAULTS, StoredFleet, move_schedule, unpack

NAMES = sorted(path.name.removesuffix(".tar.xz") for path in ARCHIVES.glob("*.tar.xz"))
WITH_FAULTS = [*FAULTS, *(f"{name}-waived" for name in FAULTS)]
# These take many passes in a row. The release took w14 for flaky too, as its fault had come back.
FLAKY = {"flaky": "w3", "ports": "w14"}
SUBJECT = ("kind", "node", "device", "switch", "since")
FACTS = (*SUBJECT, "last_seen", "loss", "in_service", "run", "accepted_until", "closed")
IDENTITY = ("pci_address", "guid", "board", "firmware", "gpu", "gpu_serial", "leaf")
NUMBER = re.compile(r"(?<![\w.])\d[\d,]*(?:\.\d+)?|(?<=\bx)\d+")
# The release counted tests with a bad partner in a ticket, though not in its fault.
WITH_A_BAD_PARTNER = 308.8
REASON = re.compile(r"ticket for \S+ is with the vendor|a riser is on order")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Gives the fleet of an archive, as it was when the release was last asked."""

    def open_archive(name):
        world = StoredFleet(name, tmp_path, monkeypatch)
        world.said = unpack(name, tmp_path)
        world.now = max(answer["asked_at"] for answer in world.said.values())
        for node, reason in json.loads((tmp_path / "drained.json").read_text()).items():
            world.drain(node, reason)
        return world

    return open_archive


def ask_again(world, start):
    """Each recorded command that starts so: the release's answer, and today's."""
    lines = [line for line in world.said if re.match(start, line)]
    for line in lines:
        then = world.said[line]
        world.now = then["asked_at"] - 60
        done = world.call(*line.split())
        assert done.exit_code == then["exit"], (line, done.stderr)
        yield then["output"], json.loads(done.stdout) if "--json" in line else done.stdout


def in_order(faults):
    return sorted(faults, key=lambda fault: [str(fault[key]) for key in SUBJECT])


def subjects(faults):
    return [tuple(fault[key] for key in SUBJECT) for fault in in_order(faults)]


def waivers(answer):
    return in_order(w for w in answer["warnings"] if REASON.search(w["text"]))


def numbers(sentences):
    found = NUMBER.findall(" ".join(sentences))
    return Counter(float(number.replace(",", "")) for number in found)


def assert_same_faults(then, now, keys=FACTS):
    assert subjects(now) == subjects(then)
    for old, new in zip(in_order(then), in_order(now), strict=True):
        facts = {key: old[key] for key in keys if key in old}
        # A loss is now measured against what was expected when the fault opened.
        assert {key: new[key] for key in facts} == pytest.approx(facts, abs=0.001)
        assert REASON.findall(new["text"]) == REASON.findall(old["text"])


def assert_same_fleet(then, now):
    assert_same_faults(then["faults"], now["faults"])
    assert_same_faults(then["warnings"], now["warnings"])
    for key in "tested", "untested":
        assert now["coverage"][key] == then["coverage"][key]


def assert_same_node(then, now):
    for key in "name", "state", "in_service", "last_tested":
        assert now[key] == then[key]
    if "tickets" not in then:
        return
    assert_same_faults(then["closed_faults"], now["closed_faults"])
    assert_same_faults(then["tickets"], now["tickets"], FACTS + IDENTITY)
    for old, new in zip(in_order(then["tickets"]), in_order(now["tickets"]), strict=True):
        shown = numbers(new["figures"])
        for number in numbers(old["figures"]).keys() - {WITH_A_BAD_PARTNER}:
            assert any(other == pytest.approx(number, rel=0.001) for other in shown), new["figures"]
        assert bool(new["commands"]) == bool(old["commands"])


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", NAMES)
def test_a_folder_opens_whole_and_is_not_changed(stored, name):
    world = stored(name)
    before = files_in(world.runs)

    runs = list(ask_again(world, "status"))
    assert len(runs) == len(list(world.runs.glob("2*"))) > 0
    for then, now in runs:
        assert now["verdict"] == then["verdict"]
        verdicts = [(task["name"], task["verdict"]) for task in then["tasks"]]
        assert [(task["name"], task["verdict"]) for task in now["tasks"]] == verdicts
        assert_same_fleet(then, now)

    for then, now in ask_again(world, "nodes .*--json"):
        assert_same_fleet(then, now)
        for old, new in zip(then["nodes"], now["nodes"], strict=True):
            assert_same_node(old, new)

    ((then, now),) = ask_again(world, "nodes --exclude")
    assert now == then

    ((then, now),) = ask_again(world, "report --since")
    assert now["nights"] == then["nights"]
    assert_same_fleet(then, now | {"warnings": waivers(now)})  # it had no other warnings there
    assert_same_faults(then["opened"], now["opened"])
    assert_same_faults(then["closed"], now["closed"], (*FACTS, "repair_hours"))

    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("name", ["lab", "gpus"])
def test_a_run_with_faults_gets_its_pdf(stored, name):
    report = stored(name).ask("report")
    first_page = pdf_pages(report["report"])[0]
    assert (report["exit"], report["verdict"]) == (1, "failed")
    assert report["faults"] and all(fault["node"] in first_page for fault in report["faults"])


def test_the_acceptance_gets_its_document(stored):
    report = stored("acceptance").ask("report")
    assert (report["exit"], report["verdict"]) == (0, "passed")
    assert "Signature" in " ".join(pdf_pages(report["report"]))


def test_the_schedule_is_read(stored, programs, tmp_path):
    world = stored("lab")
    move_schedule(tmp_path)
    programs(crontab=f"cat {tmp_path}/crontab")
    ((then, now),) = ask_again(world, "schedule show")
    (old,), (new,) = then["schedules"], now["schedules"]
    for key in "suite", "site", "schedule", "using", "next_start", "problems":
        assert new[key] == old[key]


@pytest.mark.parametrize("name", FAULTS)
def test_an_unrepaired_night_keeps_each_fault_with_its_date(stored, name):
    world = stored(name)
    faults = world.said["nodes --json"]["output"]["faults"]
    night = world.bad_night()
    assert (night["exit"], subjects(night["faults"])) == (1, subjects(faults))


@pytest.mark.parametrize("name", FAULTS)
def test_waivers_hold_on_an_unrepaired_night_and_end_on_their_day(stored, name):
    world = stored(f"{name}-waived")
    waived = waivers(world.said["nodes --json"]["output"])
    night = world.bad_night()
    assert night["faults"] == []
    assert_same_faults(waived, waivers(night), ("accepted_until",))

    world.now = timegm((2026, 12, 1, 0, 0, 0))
    expired = [fault for fault in waived if fault["accepted_until"] == "2026-11-30"]
    assert expired and subjects(world.ask("nodes")["faults"]) == subjects(expired)


@pytest.mark.parametrize("name", WITH_FAULTS)
def test_each_fault_closes_after_its_repair(stored, name):
    world = stored(name)
    then = world.said["nodes --json"]["output"]
    faults = subjects(then["faults"] + waivers(then))
    world.spoil()
    world.repair()
    if world.story == "counters":
        early = world.night()
        assert subjects(early["faults"] + waivers(early)) == faults
        world.night(days=7)
    if world.story in FLAKY:
        world.call("hunt", "--nodes", FLAKY[world.story])
    night = world.night()
    assert (night["exit"], night["faults"], waivers(night)) == (0, [], [])
    closed = world.ask("report", "--since", "2026-11-01")["closed"]
    assert faults and set(faults) <= set(subjects(closed))


def test_the_drained_node_returns_to_service_only_after_its_repair(stored):
    world = stored("service")
    faults = world.said["nodes --json"]["output"]["faults"]
    reasons = dict(world.reasons)
    world.speed["w3"] = 0.6
    unrepaired = world.ask("hunt", "--recheck", "--resume")
    assert subjects(unrepaired["faults"]) == subjects(faults)
    assert (world.drained, world.reasons) == ({"w3"}, reasons)

    world.repair()
    repaired = world.ask("hunt", "--recheck", "--resume")
    assert (repaired["exit"], repaired["faults"], world.drained) == (0, [], set())
