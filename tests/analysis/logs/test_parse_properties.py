"""Prefixes, noise and cuts never change a value or invent a row."""

import random

import pytest
from fuzz_parse import check
from hypothesis import example, given, settings
from hypothesis import strategies as st
from printed_logs import LAYOUTS, report, run

from nightring.analysis.logs.parse import parse_log

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=120)
seeds = st.integers(0, 10**6)
WRONG = (0, 0, 0, None, 7, 96, 4096, 2504192, 805306368)
runs = st.builds(run, st.sampled_from(LAYOUTS), seeds, wrong=st.just(WRONG))
PREFIXES = (
    *("", "0: ", "  0: ", "[0] ", "[1,0]<stdout>:", "[STAT]:", "node7: ", "run(), a.cu:1082, "),
    *("2026-03-14T02:10:03.123456789Z ", "Mar 14 02:10:03 ", "[1773454203.25] ", "1773454203 "),
    *("2026-03-14 02:10:03  0: ", "[pod/launcher-x7/mpi] ", "> ", "\x1b[32m"),
)
CHUNK_TAGS = (
    *("[1,0]<stdout>:", "[prterun-gpu-1-4242@1,0]<stdout>: ", "[0] ", "[0]<stdout>:"),
    *("Sat Mar 14 02:10:03 2026<stdout>:", "Sat Mar 14 02:10:03 2026[1,0]<stdout>:"),
    *("2026-03-14T02:10:03Z ", "[2026-03-14 02:10:03] ", "02:10:03 "),
)
NOISE = (
    "gpu-1:5100:5100 [0] NCCL INFO Connected all rings\n",
    "7f3a2b:5102:5102 [1] NCCL INFO Channel 00/02 :    0   1   2   3\n",
    "10.0.0.7:1:1 [0] NCCL INFO AllReduce: 1048576 Bytes -> Algo 1 proto 2 time 43.6\n",
    "e2e-3:77:78 [0] NCCL INFO     AllReduce |     6.8/  20.4 |    14.0/  75.0 |\n",
    "0abc:77:78 [0] NCCL INFO Init timings: total 2.30 (kernels 0.17, bootstrap 2.01)\n",
    "\n[2026-03-14 02:10:03] gpu-1:5100:5144 [0] ib.cc:12 NCCL WARN NET/IB : async event\n",
    "libfabric:5100:1773454203::core:core:fi_getinfo_():1304<info> Provider 12 1.18 skipped\n",
    "args->sendBytes=8, args->expectedBytes=8, steps=1\n",
    "load average:  0.52  0.58  0.59  1/389 4242\n",
    "[Gloo] Rank 0 is connected to 3 peer ranks. Expected number of connected peer ranks is : 3\n",
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "job.log"

    def read(text):
        path.write_text(text)
        return parse_log(path)

    return read


def prefixed(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def with_noise(writes, seed):
    rng = random.Random(seed)
    return "".join(w + "".join(rng.choices(NOISE, k=rng.choice([0, 0, 1, 3]))) for w in writes)


def assert_whole(log, *expected):
    assert [table.measurements for table in log.tables] == [r.measurements for r in expected]
    assert [table.avg_busbw for table in log.tables] == [r.average for r in expected]
    assert {(table.hosts, table.ranks) for table in log.tables} == {(expected[0].hosts, 4)}


@seeded
@given(st.lists(runs, min_size=1, max_size=3), st.sampled_from(PREFIXES))
def test_a_prefix_on_each_line_changes_nothing(read, several, prefix):
    log = read(prefixed("".join(r.text for r in several), prefix))
    assert_whole(log, *several)
    assert log.warnings == []


@seeded
@given(
    runs,
    seeds,
    st.sampled_from(["{}:", "{}: ", "{:4}: ", "{}-", "[{}] ", "{:6}\t", "\x1b[32m{}\x1b[m:"]),
    st.sampled_from(PREFIXES),
)
def test_line_numbers_change_nothing(read, one, seed, form, prefix):
    lines = prefixed(with_noise(one.writes, seed), prefix).splitlines(keepends=True)
    numbered = "".join(form.format(3 * n) + line for n, line in enumerate(lines, 1))
    assert_whole(read(f"$ grep -n . job.log\n{numbered}$ "), one)


@seeded
@given(runs, st.sampled_from(CHUNK_TAGS))
def test_a_tag_before_each_write_changes_nothing(read, one, tag):
    log = read("".join(tag + write for write in one.writes))
    assert_whole(log, one)
    assert log.warnings == []


@seeded
@given(runs, seeds, st.sampled_from(PREFIXES))
def test_noise_between_writes_changes_nothing(read, one, seed, prefix):
    assert_whole(read(prefixed(with_noise(one.writes, seed), prefix)), one)


@seeded
@given(runs, seeds)
def test_mpirun_may_cut_chunks_at_any_byte(read, one, seed):
    rng = random.Random(seed)
    text, chunks = one.text, []
    while text:
        size = rng.choice([1, 2, 5, 40, 200])
        chunks += [prefixed(text[:size], "[1,0]<stdout>:")]
        chunks += [f"[1,3]<stdout>:{NOISE[0]}"] * rng.choice([0, 1])
        text = text[size:]
    log = read("".join(chunks))
    assert_whole(log, one)
    assert log.warnings == []


@seeded
@given(runs, runs, seeds)
def test_labelled_runs_may_interleave(read, first, second, seed):
    queues = [prefixed(r.text, f"{n}: ").splitlines(True) for n, r in enumerate([first, second])]
    order = [n for n, queue in enumerate(queues) for _ in queue]
    random.Random(seed).shuffle(order)
    log = read("".join(queues[n].pop(0) for n in order))
    tables = [table.measurements for table in log.tables]
    assert tables in ([r.measurements for r in pair] for pair in [(first, second), (second, first)])
    assert log.warnings == []


@pytest.mark.parametrize("layout", ["1.0", "2.13", "per-iteration", "rccl-in-place", "json"])
def test_a_cut_at_any_byte_leaves_whole_rows_only(read, layout):
    one = run(layout.replace("json", "2.17"), wrong=(*WRONG, 12345, 786432))
    text = report(one.measurements) if layout == "json" else one.text
    counts = []
    for end in range(text.index("results" if layout == "json" else "type"), len(text) + 1):
        log = read(text[:end])
        counts.append(len(log.measurements))
        assert log.measurements == one.measurements[: counts[-1]]
        assert log.warnings or counts[-1] in (0, len(one.measurements))
        if layout != "json":
            assert {table.avg_busbw for table in log.tables} <= {None, one.average}
    per_row = len(one.measurements) // 5
    assert sorted(counts) == counts
    assert set(counts) == set(range(0, len(one.measurements) + 1, per_row))


@seeded
@given(runs, seeds, st.sampled_from(PREFIXES), st.floats(0.3, 1))
def test_a_cut_in_a_noisy_log_leaves_whole_rows_only(read, one, seed, prefix, share):
    text = prefixed(with_noise(one.writes, seed), prefix)
    found = read(text[: int(len(text) * share)]).measurements
    assert found == one.measurements[: len(found)]


@seeded
@given(runs, seeds)
@example(run("2.0", 1, wrong=WRONG), 1064)  # between `int` and `8`
@example(run("1.0", 9, wrong=WRONG), 74)  # inside a size too small for algbw to tell
def test_a_debug_line_at_any_byte_of_a_row_costs_that_row_at_most(read, one, seed):
    text = one.text
    at = random.Random(seed).randrange(text.index("\n     ", text.index("busbw")), len(text) - 70)
    log = read(text[:at] + NOISE[0] + text[at:])
    assert set(log.measurements) <= set(one.measurements)
    assert len(log.measurements) >= len(one.measurements) - 2 * bool(log.warnings)


@seeded
@given(runs, st.lists(st.tuples(seeds, st.integers(0, 9), st.binary(max_size=6))), st.booleans())
def test_damage_never_crashes(tmp_path_factory, one, edits, as_json):
    data = bytearray((report(run().measurements) if as_json else one.text).encode())
    for at, length, insert in edits:
        data[at % len(data) : at % len(data) + length] = insert
    check(bytes(data), tmp_path_factory.getbasetemp() / "damaged.log")
