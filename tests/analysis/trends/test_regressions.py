import json
import math
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightring import find_regressions
from nightring.analysis.trends.regressions import assess

NAN = math.nan


def noisy(levels, noise=0.005, seed=0):
    rng = random.Random(seed)
    return [level * math.exp(rng.gauss(0, noise)) for level in levels]


def nightly(values, **options):
    """Each night's status: ? unjudged, . normal, w watch, R regressed."""
    marks = {"unjudged": "?", "normal": ".", "watch": "w", "regressed": "R"}
    nights = range(1, len(values) + 1)
    return "".join(marks[assess(values[:seen], **options).status] for seen in nights)


@pytest.mark.parametrize(
    ("after", "statuses", "onsets"),
    [
        pytest.param([85] + [100] * 3, "w...", [], id="one low night"),
        pytest.param([85, 85, 100, 100], "wR..", [], id="two, then back"),
        pytest.param([85] * 4, "wRRR", [15], id="a lasting drop"),
        pytest.param([85] * 4 + [100] * 2, "wRRR..", [15], id="closes on the first good night"),
        pytest.param([80] * 4 + [92] * 4, "wRRRRRRR", [15], id="half mended is still open"),
        pytest.param([90] * 5 + [75] * 3, "wRRRRRRR", [15, 20], id="a second drop"),
        pytest.param([85, 100, 85, 85, 85], "w.wwR", [17], id="a dip, then a drop"),
        pytest.param([70, 88, 55, 80, 62], "wwRRR", [15], id="low at no steady depth"),
        pytest.param([130] * 8, "........", [], id="a rise"),
        pytest.param([130] * 3 + [100] * 4, ".......", [], id="back from a brief rise"),
        pytest.param([130] * 8 + [100] * 2, "........wR", [23], id="back from a lasting rise"),
        pytest.param([0] * 3, "wRR", [15], id="nothing gets through"),
    ],
)
def test_statuses_night_by_night(after, statuses, onsets):
    values = noisy([100] * 15 + after)
    assert nightly(values) == "?" * 5 + "." * 10 + statuses
    assert find_regressions(values) == onsets


@pytest.mark.parametrize(
    "values",
    [
        [],
        [5],
        [100, 100, 50, 50, 50],
        [100] * 40,
        [0] * 40,
        [NAN] * 40,
        [0] * 10 + [100] * 10,
        [60] + [100] * 20,
        [150, 150] + [100] * 20,
        [100.01] * 20 + [98.2] * 40,
        [0.03] * 12 + [0.02] * 2 + [0.03] * 5,
        [41, 41, 40, 41, 41, 41] * 5 + [40] * 2,
        [10] * 8 + [9] + [10] * 20 + [9] * 2,
    ],
)
def test_these_never_alarm(values):
    assert "R" not in nightly([value for value in values if not math.isnan(value)])
    assert find_regressions(values) == []


@pytest.mark.parametrize(("high", "low"), [(100, 97), (1.0, 0.8), (10, 9), (3e-15, 2.5e-15)])
def test_a_step_with_no_noise_is_found_at_any_scale(high, low):
    assert find_regressions([high] * 20 + [low] * 2) == [20]


def test_missing_nights_keep_their_indices():
    values = [100, NAN, 101, None, 99, 100, math.inf, 100, 101, NAN, 80, None, 80, 81]
    assert find_regressions(iter(values)) == [10]


def test_a_drop_in_the_first_nights_is_not_taken_for_normal():
    assert nightly(noisy([100] * 3 + [80] * 5)) == "?????wRR"


@pytest.mark.parametrize(("noise", "low"), [(0.005, 97), (0.01, 95), (0.05, 70)])
def test_a_regression_never_fades_into_the_baseline(noise, low):
    verdict = assess(noisy([100] * 25 + [low] * 1500, noise))
    assert (verdict.status, verdict.open) == ("regressed", (25,))
    assert verdict.baseline == pytest.approx(100, rel=noise)


@pytest.mark.parametrize(
    "decline", [[100 - night / 20 for night in range(200)], [98.7] * 20 + [97.4] * 20 + [96] * 20]
)
def test_a_slow_decline_does_not_drag_the_baseline_along(decline):
    verdict = assess(noisy([100] * 20 + decline, 0.003))
    assert verdict.status == "regressed"
    assert verdict.baseline > 99


def test_the_least_change_can_be_set():
    values = noisy([100] * 20 + [93] * 10)
    assert "R" not in nightly(values, min_change=0.1)
    assert "w" not in nightly(values, min_change=0.1)
    assert find_regressions(noisy([100] * 30 + [98.5] * 10, 0.001), min_change=0.01) == [30]


def test_acceptance_moves_the_baseline_and_still_guards_it():
    values = noisy([100] * 20 + [90] * 4 + [80] * 2)
    assert nightly(values, accepted={22})[20:] == "wR..wR"
    assert assess(values, accepted={22}).baseline == pytest.approx(90, rel=0.01)


def test_for_latency_a_rise_is_the_regression():
    values = noisy([20] * 10 + [26] * 3 + [20] * 2 + [10] * 3)
    assert nightly(values, lower_is_better=True)[10:] == "wRR....."


@pytest.mark.parametrize("noise", [0.003, 0.03, 0.3])
def test_the_band_follows_the_noise(noise):
    values = noisy([100] * 90, noise)
    low, high = assess(values).band
    assert math.log(high / low) / 2 == pytest.approx(max(0.02, 3.7 * noise), rel=0.35)
    assert set(nightly(values)) == {"?", "."}


def test_a_depth_that_the_figure_often_comes_back_from_takes_longer_to_alarm():
    usual = [100, 100, 90, 100, 100] * 6
    assert nightly(noisy([*usual, *[90] * 2, 100]))[-3:] == "ww."
    assert find_regressions(noisy([*usual, *[90] * 5])) == []
    assert find_regressions(noisy([*usual, *[90] * 7])) == [30]
    assert find_regressions(noisy([*usual, *[70] * 2])) == [30]


@pytest.mark.parametrize(
    "pattern",
    [
        pytest.param("-" * 18 + "+-+-+-++" + "-" * 20, id="scattered fast nights"),
        pytest.param("-" * 12 + "+++-+++" + "-" * 20, id="a fast week"),
        pytest.param("++++++--+++-++++++-++----+-++-----++", id="two speeds"),
        pytest.param("-+-+-+--+-++---+----+-+------+", id="mostly the slower one"),
    ],
)
@pytest.mark.parametrize("noise", [0.003, 0.015])
def test_a_machine_with_two_speeds_never_alarms(pattern, noise):
    assert "R" not in nightly(noisy([{"+": 120, "-": 100}[night] for night in pattern], noise))


def test_a_few_fast_nights_leave_the_baseline_where_it_was():
    values = noisy([100] * 18 + [116, 100, 116, 100, 116, 100, 116, 116] + [100] * 6)
    assert nightly(values).endswith("......")
    assert assess(values).baseline == pytest.approx(100, rel=0.01)


def test_series_shaped_like_real_ones_raise_no_alarm_at_any_length(shared):
    for name, series in json.loads((shared / "reported/series.json").read_text()).items():
        values = series["values"]
        assert not any(find_regressions(values[:n]) for n in range(len(values) + 1)), name


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.floats() | st.sampled_from([0, 1, 100, 100.5]), max_size=40), st.floats(0, 1))
def test_any_series_gives_indices_inside_it(values, least):
    onsets = find_regressions(values, least)
    assert onsets == sorted(set(onsets))
    assert all(math.isfinite(values[night]) for night in onsets)
    assess([v for v in values if math.isfinite(v)], least, lower_is_better=True, accepted={7})


@pytest.mark.parametrize(("rho", "false_alarms"), [("0", 0.5), ("0.5", 1.0)])
def test_the_scorer(pytestconfig, rho, false_alarms):
    """On so few series each bound is given two standard errors."""
    scorer = pytestconfig.rootpath / "bench/nights.py"
    argv = [scorer, "nightring:find_regressions", "--series=80", "--seed=1"]
    score = json.loads(subprocess.check_output([sys.executable, *argv, f"--rho={rho}"]))
    assert score["false_alarms_per_1000"] <= false_alarms + 2 * math.sqrt(false_alarms / 6)
    for name, target in {"caught_in_3": 0.85, "caught_in_7": 0.9, "onset_within_1": 0.97}.items():
        assert score[name] >= target - 2 * math.sqrt(target * (1 - target) / 40)
