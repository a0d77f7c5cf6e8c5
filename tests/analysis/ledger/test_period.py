"""A month of make-believe nights, and waivers that expire."""

from datetime import date
from pathlib import Path

import pytest
from made_runs import log_text, pdf_pages, task_of
from pretend_fleet import DAY, PretendFleet, named

from nightring.suites.site import Site
from nightring.units import format_date
from nightring.workflows.period import load_period


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    return PretendFleet(tmp_path, monkeypatch, size=8)


def day(fleet, days):
    return format_date(fleet.now + days * DAY)


def test_a_period_counts_each_fault_once(fleet):
    since = day(fleet, 3)
    for number in range(1, 13):
        bad = {"w0": number == 1, "w2": number in (4, 5, 6, 9), "w5": number >= 11}
        fleet.speed = {node: 0.5 for node, is_bad in bad.items() if is_bad}
        fleet.night()
        if number == 11:
            assert fleet.call("hunt", "--nodes", "w5").exit_code == 1
    fleet.call("accept", "w5", "--reason", "a new NIC is on its way", "--until", day(fleet, 5))
    found = fleet.ask("report", "--since", since)
    assert found["nights"] == {"passed": 4, "failed": 6} and found["exit"] == 0
    assert sorted(fault["node"] for fault in found["opened"]) == ["w2", "w2", "w5"]
    assert [round(fault["repair_hours"] / 24) for fault in found["closed"]] == [3, 1]
    assert found["repeat_offenders"] == {"w2": 2}
    assert found["node_hours_lost"] == pytest.approx(5 * 24, abs=1) and found["node_hours"] > 0
    path = fleet.call("report", "--since", since).stdout.strip()
    page = pdf_pages(Path(path))[0]
    for text in ["4 of 10 nights passed", "3.0 days", "8 of 8 nodes", "a new NIC is on its way"]:
        assert text in page
    assert "w0" not in page


def test_a_period_with_no_run_is_not_healthy(fleet):
    fleet.night()
    fleet.now += 10 * DAY
    page = pdf_pages(Path(fleet.ask("report", "--since", day(fleet, -3))["report"]))[0]
    assert "UNTESTED" in page and "0 of 8 nodes" in page


def test_a_period_is_not_green_if_its_last_night_failed_with_no_fault(fleet):
    sweep = {"name": "sweep", "tool": "nccl", "nodes": 2}
    fleet.night(sweep)
    assert load_period(fleet.runs, Site(), date(2020, 1, 1)).verdict == "passed"
    night = fleet.night(sweep | {"min_busbw": "9000GB/s"})
    assert (night["exit"], night["faults"]) == (1, [])
    assert load_period(fleet.runs, Site(), date(2020, 1, 1)).verdict == "incomplete"
    page = pdf_pages(Path(fleet.ask("report", "--since", "2020-01-01")["report"]))[0]
    assert "The last night did not pass" in page


def test_imports_are_nights_of_a_period(fleet, tmp_path):
    for days, busbw in ((-2, 380), (-1, 381)):
        (tmp_path / "a.log").write_text(log_text(task_of(nodes=2), ["w0", "w1"], busbw))
        assert fleet.call("import", "a.log", "--date", day(fleet, days)).exit_code == 0
    assert fleet.ask("report", "--since", "2020-01-01")["nights"] == {"passed": 2}


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["report", "--since", "2999-01-01"], "is in the future"),
        (["report", "--since", "2020-01-01"], "there is no run"),
        (["report", "latest", "--since", "2020-01-01"], "covers many runs"),
        (["accept", "w1", "--reason", "x", "--until", "2020-01-01"], "is in the past"),
    ],
)
def test_bad_dates_are_explained(fleet, words, says):
    done = fleet.call(*words)
    assert done.exit_code == 2 and says in done.output


def test_an_accepted_fault_fails_the_night_again_after_its_last_day(fleet):
    fleet.speed["w2"] = 0.5
    fleet.night()
    last = day(fleet, 1)
    assert fleet.call("accept", "w2", "--reason", "known", "--until", last).exit_code == 0
    night = fleet.night(days=0.001)
    assert night["exit"] == 0 and f"Accepted until the end of {last} (known)" in night["text"]
    fleet.now += 2 * DAY
    assert fleet.ask("nodes")["exit"] == 1
    night = fleet.night()
    assert (night["exit"], named(night)) == (1, {("slow", "w2")})
    assert "- New: w2 was" in night["text"] and "waiver has expired" in night["text"]
    assert fleet.call("accept", "w2", "--reason", "still known").exit_code == 0
    assert fleet.night()["exit"] == 0
