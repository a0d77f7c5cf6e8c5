"""What a log's tables, banners and JSON give, and what earns a warning."""

import json
import re
from dataclasses import replace

import pytest
from printed_logs import LAYOUTS, report, run

from nightring.analysis.logs.parse import parse_log
from nightring.analysis.logs.tables import Measurement

JAX = """\
1: [Gloo] Rank 1 is connected to 1 peer ranks.
0: # nightring-jax version 1 jax=0.10.2 platform=gpu cuda=12.9 nccl=2.28.7
0: # Collective test starting: all_reduce_perf
0: # Using devices
0: #  Rank  0 Group  0 Pid    123 on   worker-0 device  0 [gpu] NVIDIA H100 80GB HBM3
0: #  Rank  1 Group  0 Pid    124 on   worker-1 device  0 [gpu] NVIDIA H100 80GB HBM3
0: #                                                  out-of-place
0: #   size       count   type   redop    root       time     algbw     busbw  #wrong
0: #    (B)  (elements)                              (us)    (GB/s)    (GB/s)
0: # progress: step 3 of 100
0:  1000000      250000  float     sum      -1    12345.6   0.08100   0.08100       0
0: # steps: size=1000000 done=100 median_us=12345.6 p99_us=20000.1 worst_us=21000.9
0: # Out of bounds values : 0 OK
0: # Avg bus bandwidth    : 0.08100
"""
MARCH_14 = 1773454203


@pytest.fixture
def read(tmp_path):
    def read(text, name="job.log", collective=None):
        (tmp_path / name).write_text(text)
        return parse_log(tmp_path / name, collective)

    return read


def lines_of(one):
    """A run's lines: its banner, its header, its rows and its footer."""
    lines = one.text.splitlines(keepends=True)
    return lines[:-10], lines[-10:-7], lines[-7:-2], lines[-2:]


def test_the_public_logs_give_their_expected_values(shared):
    for name, expected in json.loads((shared / "logs/expected.json").read_text()).items():
        log = parse_log(shared / "logs" / name)
        rows = [m for m in log.measurements if m.placement == log.measurements[0].placement]
        assert expected == {
            "tables": len(log.tables),
            "rows": len(rows),
            "ranks": log.ranks,
            "hosts": len(log.hosts),
            "sum_size": sum(row.size_bytes for row in rows),
            "peak_busbw": log.peak_busbw,
            "avg_busbw": [t.avg_busbw for t in log.tables if t.avg_busbw is not None],
            "wrong": sum(m.wrong or 0 for m in log.measurements),
        }, name
        flawed = re.search("cut-mid|crash|after-header|non-mpi|one-placement", name)
        assert bool(log.warnings) == bool(flawed), name


def test_every_pair_of_a_real_cluster_is_read(shared):
    logs = [parse_log(path) for path in (shared / "pairwise").glob("*.log")]
    assert sum(len(log.measurements) for log in logs) == 2 * 2620
    assert not any(log.warnings for log in logs)
    shapes = {(t.collective, t.ranks, len(t.hosts)) for log in logs for t in log.tables}
    assert shapes == {("alltoall", 16, 2), ("sendrecv", 16, 2)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(read, layout):
    one = run(layout, wrong=(0, None, 96, 12345, 786432, 2504192))
    log = read(one.text)
    (table,) = log.tables
    assert (table.measurements, table.avg_busbw) == (one.measurements, one.average)
    assert (table.hosts, table.ranks, table.device) == (one.hosts, 4, "Example GPU 80GB")
    assert table.tool == ("rccl" if "rccl" in layout else "nccl")
    assert log.started_at == (MARCH_14 if layout == "timestamps" else None)
    assert log.warnings == []


def test_the_jax_job(read):
    log = read(JAX)
    (table,) = log.tables
    figures = (12345.6, 0.081, 0.081, 0, 100, 20000.1, 21000.9)
    assert table.measurements == [Measurement(1000000, "float", "out-of-place", *figures)]
    assert (table.tool, table.collective, table.out_of_bounds) == ("jax", "all_reduce", 0)
    assert log.versions == {"jax": "0.10.2", "cuda": "12.9", "nccl": "2.28.7"}
    assert log.warnings == []


def test_versions_come_from_the_banner_and_from_debug_lines(read):
    assert read(run().text).versions == {"nccl-tests": "2.19.6", "nccl": "2.28.7"}
    debug = "a:1:1 [0] NCCL INFO NCCL version 2.27.7+cuda13.0\n"
    assert read(debug + run("2.13").text).versions == {"nccl": "2.27.7", "cuda": "13.0"}
    assert read(run().text + debug).versions["cuda"] == "13.0"


@pytest.mark.parametrize(
    ("name", "collective"),
    [
        ("nccl_allreduce.log", "all_reduce"),
        ("AllGather-16n.out.gz", "all_gather"),
        ("reduce_scatter_perf.log", "reduce_scatter"),
        ("all-to-all.txt", "alltoall"),
        ("alltoallv.log", "alltoallv"),
        ("2node_reduce.log", "reduce"),
        ("allreduce_and_allgather.log", None),
        ("reduced-clocks.log", None),
        ("slurm-104.out", None),
    ],
)
def test_a_file_name_gives_the_collective_if_it_spells_one(read, name, collective):
    assert read(run("2.13").text, name).tables[0].collective == collective


def test_the_log_outranks_the_option_which_outranks_the_name(read):
    log = read(run(program="scatter").text + run("2.13").text, "gather.log", "reduce")
    assert [table.collective for table in log.tables] == ["scatter", "reduce"]
    assert read(run("2.13").text, "gather.log", "reduce").tables[0].collective == "reduce"


def test_a_failed_run_lends_nothing_to_the_next(read):
    banner, header, rows, _ = lines_of(run(program="gather", hosts=("a", "b", "c")))
    good = run("2.13", seed=1)
    for failed in (banner, banner + header, banner + header + rows[:2] + [rows[2][:90] + "\n"]):
        log = read("".join(failed) + good.text)
        last = log.tables[-1]
        assert (last.collective, last.hosts, last.ranks) == (None, good.hosts, 4)
        assert last.measurements == good.measurements
        assert (len(log.hosts), log.ranks) == (5, 6)


def test_a_pasted_table_takes_nothing_from_the_run_above(read):
    _, header, rows, footer = lines_of(run(seed=1))
    log = read(run().text + "me@login:~$ tail other.log\n" + "".join(header + rows + footer))
    pasted = log.tables[1]
    assert (pasted.tool, pasted.collective, pasted.hosts, pasted.ranks) == (None, None, (), None)
    assert (pasted.measurements, log.warnings) == (run(seed=1).measurements, [])


def test_a_device_list_with_gaps_gives_no_counts(read):
    table = read(re.sub(r"#  Rank  [12].*", "...", run().text)).tables[0]
    assert (table.hosts, table.ranks) == ((), None)


@pytest.mark.parametrize("layout", ["2.0", "2.0-bare", "2.0-root", "2.13-blank", "timestamps"])
def test_rows_pasted_alone_are_read_with_a_warning(read, layout):
    log = read("".join(lines_of(run(layout))[2]))
    assert log.measurements == run(layout).measurements
    assert "no header" in log.warnings[0]


@pytest.mark.parametrize("layout", ["1.0", "per-iteration", "rccl-in-place", "cputime"])
def test_rows_of_other_layouts_need_their_header(read, layout):
    log = read("".join(lines_of(run(layout))[2]))
    assert log.measurements == []
    assert "no header" in log.warnings[0]


def test_a_row_that_a_script_repeats_is_not_counted_twice(read):
    log = read(run().text + "best: " + lines_of(run())[2][-1])
    assert log.measurements == run().measurements
    assert len(log.warnings) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(" +", " ", text),
        lambda text: re.sub("  +", "\t", text),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: re.sub(r"(?m)^#|^ +| +$", "", text),
        lambda text: "".join(f"{n:6}\t{x}" for n, x in enumerate(text.splitlines(True), 1)),
        lambda text: "".join(json.dumps({"log": x}) + "\n" for x in text.splitlines(True)),
    ],
    ids=["squeezed", "tabs", "nbsp", "double-spaced", "trimmed", "cat -n", "docker"],
)
def test_tables_as_people_paste_them(read, change):
    log = read(change(run().text))
    assert (log.measurements, log.hosts, log.warnings) == (run().measurements, run().hosts, [])


@pytest.mark.parametrize("layout", ["2.0", "2.17"])
def test_a_terminal_that_wraps_lines_causes_no_misread(read, layout):
    for width in range(60, 120):
        log = read(re.sub(rf"(.{{{width}}})(?=.)", "\\1\n", run(layout).text))
        assert set(log.measurements) <= set(run(layout).measurements), width
        assert log.warnings or log.measurements in ([], run(layout).measurements), width


def test_a_lone_placement_without_its_heading_stays_unnamed(read):
    log = read(run("rccl-in-place").text.replace("in-place", ""))
    assert log.measurements == [replace(m, placement="") for m in run("rccl-in-place").measurements]


def test_a_script_that_speaks_of_placements_does_not_swap_them(read):
    banner, *table = map("".join, lines_of(run()))
    log = read(banner + "now testing in-place\n" + "".join(table))
    assert log.measurements == run().measurements


def test_sizes_may_repeat_under_one_header(read):
    banner, header, rows, footer = lines_of(run())
    log = read("".join([*banner, *header, *rows, "# Testing 2 cycle.\n", *rows, *footer]))
    assert (log.measurements, log.warnings) == (run().measurements * 2, [])


def test_unlabelled_copies_keep_all_their_rows_and_warn(read):
    copies = [run(seed=n, hosts=(f"n{n}",)) for n in range(3)]
    turns = zip(*(one.text.splitlines(keepends=True) for one in copies), strict=True)
    log = read("".join(line for turn in turns for line in turn))
    assert {(t.collective, t.ranks, len(t.hosts)) for t in log.tables} == {("all_reduce", 2, 1)}
    assert set(log.measurements) == {m for one in copies for m in one.measurements}
    assert "several runs print at once" in log.warnings[0]


def test_a_lost_row_disagrees_with_the_footer(read):
    banner, header, rows, footer = lines_of(run())
    (warning,) = read("".join(banner + header + rows[:-1] + footer)).warnings
    assert warning.startswith(f"table 1: the footer's bus bandwidth is {run().average:g} GB/s")


def test_wrong_values_must_agree_with_the_footer(read):
    log = read(run().text.replace("0 OK", "3 FAILED"))
    assert log.warnings == [
        "table 1: the footer counts 3 failed checks, but its rows show 0 wrong values"
    ]
    assert read(run("2.0").text.replace("0 OK", "3 FAILED")).tables[0].out_of_bounds == 3


def test_a_damaged_time_is_noticed(read):
    (warning,) = read(JAX.replace("    12345.6", "     2345.6")).warnings
    assert warning == "line 11: a row's size, time and algbw disagree, so it may be damaged"


def test_unknown_columns_are_not_guessed(read):
    log = read(run().text.replace("algbw   busbw", "latency   rate"))
    assert log.measurements == []
    assert "no row could be read" in log.warnings[-1]


def test_half_a_row_is_left_out_even_with_a_newline(read):
    writes = run().writes
    log = read("".join(writes[:-4]) + "\nslurmstepd: error: *** JOB 7 CANCELLED ***\n")
    assert log.measurements == run().measurements[:-2]
    assert ["no footer" in log.warnings[0], "unfinished" in log.warnings[1]] == [True, True]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("bandwidth", ["bandwidth", "bandwidith"])
def test_json(read, bandwidth, indent):
    one = run(wrong=(0, None, 96))
    log = read(report(one.measurements, bandwidth=bandwidth, indent=indent), "out.json.0")
    (table,) = log.tables
    assert table.measurements == one.measurements
    assert table.avg_busbw == pytest.approx(one.average, rel=1e-4)
    assert (table.collective, table.hosts, table.ranks) == ("all_gather", ("gpu-0", "gpu-1"), 8)
    assert (log.versions, log.started_at, log.warnings) == ({"nccl": "2.28.7"}, MARCH_14, [])
    assert "hunter2" not in repr(log)


def test_joined_json_reports_and_host_side_times(read):
    first, second = run().measurements, run("cputime").measurements
    log = read(report(first) + "\n" + report(second, time="cpu_time"))
    assert ([table.measurements for table in log.tables], log.warnings) == ([first, second], [])


def test_a_json_result_of_another_form_is_a_warning(read):
    log = read(report(run().measurements).replace('"bus_bw"', '"bw"', 1))
    assert log.measurements == run().measurements[2:]
    assert "unknown form" in log.warnings[0]
