"""Files as they arrive, `nightring parse` and `nightring.read_logs`."""

import codecs
import csv
import gzip
import json
import os
import subprocess
import sys
import tracemalloc

import pytest
from click.testing import CliRunner
from printed_logs import run

import nightring
from nightring.analysis.logs import text
from nightring.analysis.logs.measurements import COLUMNS
from nightring.analysis.logs.parse import parse_log
from nightring.cli import main
from nightring.errors import UserError

ONE = run()
DATA = ONE.text.encode()
DEBUG = b"gpu-1:5100:5100 [0] NCCL INFO AllReduce: opCount 0 sendbuff 0x720000000 count 2097152\n"
FORMS = {
    "gzip": gzip.compress(DATA),
    "two gzip members": gzip.compress(DATA[:999]) + gzip.compress(DATA[999:]),
    "crlf": DATA.replace(b"\n", b"\r\n"),
    "cr": DATA.replace(b"\n", b"\r"),
    "bom": codecs.BOM_UTF8 + DATA,
    "utf-16": ONE.text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + ONE.text.encode("utf-16-be"),
    "utf-16 without a bom": ONE.text.encode("utf-16-le"),
    "gzipped utf-16": gzip.compress(ONE.text.encode("utf-16")),
    "colour": b"\x1b]0;me@login\x07" + DATA.replace(b".", b"\x1b[1;31m.\x1b[0m\x1b(B"),
    "stray bytes": b"\0" * 99 + DATA.replace(b"2", b"2\xff").replace(b"1", b"\x001\x07"),
    "no last newline": DATA.rstrip(),
}


def parse(*arguments, **options):
    return CliRunner().invoke(main, ["parse", *map(str, arguments)], **options)


def table_of(result):
    return list(csv.DictReader(result.stdout.splitlines()))


@pytest.fixture
def good(tmp_path):
    (tmp_path / "good.log").write_bytes(DATA)
    return tmp_path / "good.log"


@pytest.mark.parametrize("block", [7, 2**18])
@pytest.mark.parametrize("form", FORMS)
def test_what_happens_to_files_changes_nothing(good, monkeypatch, form, block):
    expected = parse_log(good)
    monkeypatch.setattr(text, "_BLOCK", block)
    good.write_bytes(FORMS[form])
    assert parse_log(good) == expected


def test_a_cut_gzip_keeps_its_first_tables_and_warns(good):
    packed = gzip.compress("".join(run(seed=n).text for n in range(9)).encode())
    good.write_bytes(packed[: len(packed) // 2])
    log = parse_log(good)
    assert log.tables[0].measurements == ONE.measurements
    assert "not read to its end: the gzip data is damaged" in log.warnings[-1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"8 " * 3_000_000, "longer than the limit of 4 MiB"),
        (b"8 " * (2**21 + 9) + b"\n" + DATA, "longer than the limit of 4 MiB"),
        (gzip.compress(b"\n" * 2**22) * 500, "limit of 500 times its size"),
        (b"\x1f\x8b not gzip", "damaged"),
    ],
    ids=["endless line", "long line", "runaway gzip", "broken gzip"],
)
def test_refusals_name_the_file_and_the_limit(good, data, message):
    good.write_bytes(data)
    with pytest.raises(UserError, match=f"good.log: .*{message}"):
        parse_log(good)


def test_a_large_gzip_has_a_stricter_limit(good, monkeypatch):
    good.write_bytes(gzip.compress(DEBUG * 50_000 + DATA))
    assert parse_log(good).measurements == ONE.measurements
    monkeypatch.setattr(text, "LARGE_GZIP", 2**20)
    with pytest.raises(UserError, match="limit of 200 times its size"):
        parse_log(good)


def test_memory_does_not_grow_with_a_debug_log(good):
    good.write_bytes(b"".join(write.encode() + DEBUG * 4000 for write in ONE.writes))
    tracemalloc.start()
    try:
        assert parse_log(good).measurements == ONE.measurements
        assert tracemalloc.get_traced_memory()[1] < good.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_folders_are_read_whole_and_once(good, tmp_path):
    for name in ("deep/er/b.log", ".git/c.log", ".d.log.swp"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "latest.log").symlink_to(good)
    assert text.find_logs([tmp_path, good]) == [tmp_path / "deep/er/b.log", good]


def test_the_csv(good):
    result = parse(good)
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.startswith(
        "file,table,tool,collective,nodes,ranks,size_bytes,dtype,placement,time_us,algbw_GBps,"
        "busbw_GBps,wrong,steps,p99_us,worst_us,cputime_us\n"
    )
    m = ONE.measurements[-1]
    assert result.stdout.endswith(
        f"{good},1,nccl,all_reduce,2,4,{m.size_bytes},{m.dtype},in-place,{m.time_us},{m.algbw},"
        f"{m.busbw},0,,,,\n"
    )
    assert [tuple(row) for row in json.loads(parse(good, "--json").stdout)] == [COLUMNS] * 10


def test_standard_input_may_be_gzipped():
    result = parse("-", "--collective", "AllGather", input=gzip.compress(run("2.0").text.encode()))
    cells = {(row["file"], row["collective"], row["wrong"]) for row in table_of(result)}
    assert cells == {("-", "all_gather", "")}


def test_one_bad_file_does_not_stop_the_others(good, tmp_path):
    (tmp_path / "a.png").write_bytes(bytes(range(256)))
    (tmp_path / "b.gz").write_bytes(b"\x1f\x8b\x08")
    result = parse(tmp_path / "missing.log", tmp_path)
    assert (result.exit_code, len(table_of(result))) == (3, 10)
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == [
        str(tmp_path / name) for name in ("missing.log", "a.png", "b.gz")
    ]


def test_no_rows_and_a_wrong_option_exit_2(good, tmp_path):
    result = parse(tmp_path / "missing.log")
    assert (result.exit_code, result.stdout) == (2, "")
    result = parse(good, "--collective", "all_redcue")
    assert result.exit_code == 2
    assert "Did you mean 'all_reduce'?" in result.stderr


def test_text_is_no_formula(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / '=1+1,"\n.log').write_text(run(program="@SUM(A1)").text)
    row = table_of(parse("."))[0]
    assert (row["file"], row["collective"]) == ("'=1+1,\" .log", "'@SUM(A1)")


def test_parse_loads_no_large_library(good):
    command = [sys.executable, "-X", "importtime", "-m", "nightring", "parse", good]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"pandas", "numpy", "pydantic"} & set(imports.split())


def test_read_logs(good, tmp_path):
    (tmp_path / "old.log").write_text(run("2.0").text)
    with pytest.warns(UserWarning, match="missing.log"):
        frame = nightring.read_logs([tmp_path, str(tmp_path / "missing.log")])
    assert tuple(frame.columns) == COLUMNS
    assert list(frame.busbw_GBps[:10]) == [m.busbw for m in ONE.measurements]
    assert list(frame.wrong.isna()) == [False] * 10 + [True] * 10
    assert frame.to_csv(index=False) == parse(tmp_path).stdout
    assert len(nightring.read_logs(good)) == 10
    assert nightring.read_logs([]).dtypes.equals(frame.dtypes)
    with pytest.raises(UserError, match="no such file"):
        nightring.read_logs(tmp_path / "missing.log")
