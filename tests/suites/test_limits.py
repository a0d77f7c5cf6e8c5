"""Absurd suite and site files are refused with a short, clear error."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from nightring import UserError, hostlist
from nightring.cli import main

BENCHMARK = '[[benchmark]]\nname = "b"\ntool = "jax"\n'
SUITE = f"{BENCHMARK}nodes = 1\n"
MANY = list(range(1, 200))
FILES = {
    "lists": ("s.toml", "a=" + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "tables": ("s.toml", "a=" + "{a=" * 5000 + "1" + "}" * 5000, "nested too deeply"),
    "dots": ("s.toml", "\n" + "a." * 100_000 + "a=1", "line 2: a key has over 100 parts"),
    "digits": ("s.toml", "retries=" + "9" * 5000, "thousands of digits"),
    "hex": ("s.toml", f"retries=0x{'f' * 9000}\n{SUITE}", "key 'retries'"),
    "size": ("s.toml", f'{SUITE}sizes = "9e99TB"', "more than any machine holds"),
    "large": ("s.toml", "#" * 17_000_000, "larger than the limit of 16 MB"),
    "items": ("s.toml", f"{BENCHMARK}nodes = [{'1,' * 300_000}]", "over 250,000 lines"),
    "keys": ("s.toml", "".join(f"k{i}=1\n" for i in range(9000)) + SUITE, "8,980 more errors"),
    "tasks": ("s.toml", f"{BENCHMARK}nodes = {MANY}\nsizes = {MANY}", "at most 10,000 tasks"),
    "ranges": ("site.toml", f'exclude="w[{",".join(["0-999999"] * 300)}]"', "1,000,000 hosts"),
    "product": ("site.toml", f'exclude="w{"[0-9]" * 200}"', "1,000,000 hosts"),
    "long number": ("site.toml", f'exclude="w[0-{"9" * 5000}]"', "longer than 255"),
    "long name": ("site.toml", f'exclude="{"w" * 900_000}[0-999999]"', "longer than 255"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text(SUITE)
    Path("site.toml").write_text("")


def plan(suite="s.toml", site="site.toml"):
    words = ["plan", suite, "--site", site, "--backend", "local"]
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.parametrize("case", FILES)
def test_an_absurd_file_is_named_with_its_fault(case):
    name, text, words = FILES[case]
    Path(name).write_text(text)
    done = plan()
    assert done.exit_code == 2 and name in done.stderr and words in done.stderr
    assert len(done.stderr) < 20_000


@pytest.mark.parametrize(
    "name", ["loop", "loop/s.toml", "/dev/zero", "~nobody-at-all/s", "x" * 999]
)
def test_a_path_that_is_no_file_is_an_error(name):
    Path("loop").symlink_to("loop")
    assert (plan(suite=name).exit_code, plan(site=name).exit_code) == (2, 2)


def test_a_generated_suite_of_some_megabytes_opens():
    command = f'tool = "command"\nnodes = 1\ncommand = ["echo", "{"x" * 100_000}"]\n'
    Path("s.toml").write_text(
        "".join(f'[[benchmark]]\nname = "b{i}"\n{command}' for i in range(30))
    )
    done = plan()
    assert done.exit_code == 0 and "30 tasks" in done.stdout


def test_a_backwards_range_is_an_error():
    with pytest.raises(UserError, match="backwards"):
        hostlist.expand("w[1-3,9-5]")
