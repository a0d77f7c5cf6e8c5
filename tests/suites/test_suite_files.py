import json

import pytest
from checkout import ROOT

from nightring import units
from nightring.errors import UserError
from nightring.model import Cluster
from nightring.planning import plan
from nightring.suites.load import load_site, load_suite, restore_site, storable
from nightring.suites.site import Site

GOOD = '[[benchmark]]\nname = "a"\ntool = "jax"\nnodes = 2\nsizes = "1 mb"\n'
LOCAL = Cluster("local", jax_python="python")


@pytest.fixture
def tasks(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "s.toml").write_bytes(text.encode(encoding))
        return plan.make_tasks(load_suite(tmp_path / "s.toml"), Site(), LOCAL)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(tasks, encoding, newline):
    (task,) = tasks(GOOD.replace("\n", newline), encoding)
    assert (task.name, task.nodes, task.sizes) == ("a-2n-1MB", 2, (1_000_000,))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "min_bussbw = 3", ["benchmark 'a'", "'min_bussbw'", "mean 'min_busbw'"]),
        ("dedline = '1h'\n" + GOOD, ["'dedline'", "mean 'deadline'"]),
        (GOOD + "deadline = '1h'", ["above the first [[benchmark]]"]),
        ("partition = 'x'\n" + GOOD, ["site file"]),
        (GOOD.replace("jax", "jaxx"), ["'tool'", "mean 'jax'"]),
        (GOOD + "collective = 'allreduce'", ["'collective'", "mean 'all_reduce'"]),
        (GOOD + "collective = 'hypercube'", ["'collective'", "hypercube"]),
        (GOOD.replace("1 mb", "1 mbb"), ["'sizes'", "MB"]),
        (GOOD.replace("1 mb", "1M"), ["'sizes'", "MiB"]),
        (GOOD.replace("2", "0"), ["'nodes'", "1 or more"]),
        (GOOD.replace("2", "true"), ["'nodes'"]),
        (GOOD.replace("2", "[]"), ["'nodes'", "required"]),
        (GOOD + "timeout = 60", ["'timeout'", '"60m"']),
        (GOOD + "min_busbw = '40gb/s'", ["'min_busbw'", "40GB/s"]),
        (GOOD + "retries = -1", ["'retries'", "0"]),
        (GOOD + "timeout = 60m", ["line 6"]),
        (GOOD + "env = {'A B' = 1}", ["'env'", "'A B'"]),
        (GOOD + "command = ['x']", ["'command'", "no use"]),
        (GOOD.replace("jax", "command"), ["'command'", "required"]),
        (GOOD.replace("jax", "command") + "command = 'x -b 8'", ["'command'", "each word"]),
        (GOOD.replace('"jax"', '"nccl"').replace('"1 mb"', "[8, 12, 16]"), ["misses 12"]),
        (GOOD + "needs = 'b'", ["needs 'b'"]),
        (GOOD + "needs = 'b'\n" + GOOD.replace('"a"', '"b"') + "needs = 'a'", ["cycle"]),
        (GOOD + GOOD, ["two benchmarks"]),
        ("schedule = '0 25 * * *'\n" + GOOD, ["'schedule'"]),
        ("", ["[[benchmark]]"]),
        ("benchmark = 3", ["'benchmark'", "table"]),
    ],
)
def test_errors_name_the_file_the_place_and_the_fix(tasks, text, words):
    with pytest.raises(UserError) as error:
        tasks(text)
    assert [word for word in ["s.toml", *words] if word not in str(error.value)] == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('partition = "a\\n#SBATCH --hold"', ["'partition'"]),
        ('transport = "sockets"', ["mean 'socket'"]),
        ('exclude = "n[1-"', ["'exclude'", "host list"]),
        ('mounts = ["/a,b"]', ["'mounts'", "comma"]),
        ('[notify]\nurl = "json://user:hunter2@host"', ["'notify.url'", "mean 'urls'"]),
        ('[notify]\nurls = ["json://user:hunter2@host]', ["TOML"]),
    ],
)
def test_site_errors_do_too_and_show_no_secret(tmp_path, text, words):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(UserError) as error:
        load_site(tmp_path / "site.toml")
    assert [word for word in ["site.toml", *words] if word not in str(error.value)] == []
    assert "hunter2" not in str(error.value)


def test_a_benchmark_inherits_the_suites_defaults(tasks):
    top = 'timeout = "1h30m"\nretries = 4\ntags = "x"\nenv = {A = 1, B = 1}\n'
    (task,) = tasks(top + GOOD + 'retries = 0\ntags = "y"\nenv = {B = 2}')
    assert (task.limits.timeout_s, task.retries, task.tags) == (5400, 0, ("x", "y"))
    assert task.launch.env == {"A": "1", "B": "2"}


def test_the_site_file_is_found_here_and_then_in_the_config_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert load_site().file is None
    (tmp_path / "nightring").mkdir()
    (tmp_path / "nightring/nightring.toml").write_text('name = "mine"\npython = "bin/python"')
    assert (load_site().name, load_site().python) == ("mine", f"{tmp_path}/nightring/bin/python")
    (tmp_path / "nightring.toml").write_text('name = "here"')
    assert load_site().name == "here"


def test_stored_settings_hold_no_secret():
    env = {"HF_TOKEN": "hunter2", "PROXY": "http://me:hunter2@proxy", "NCCL_IB_PKEY": "1"}
    stored = storable(Site(env=env, notify={"urls": "json://hunter2@host"}))
    assert "hunter2" not in str(stored) and stored["env"]["NCCL_IB_PKEY"] == "1"


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_size, "256MB", 256_000_000),
        (units.parse_size, "1.5 gib", 3 << 29),
        (units.parse_size, 4096, 4096),
        (units.parse_size, "1e6", 1_000_000),
        (units.parse_duration, "1h 30min", 5400),
        (units.parse_duration, "01:00:05", 3605),
        (units.parse_duration, "0.5s", 0.5),
        (units.parse_rate, "40GB/s", 40),
        (units.parse_rate, "320Gb/s", 40),
        (units.parse_rate, "200 Mbit/s", 0.025),
        (units.format_size, 256_000_000, "256MB"),
        (units.format_size, 8 << 30, "8GiB"),
        (units.format_size, 1001, "1001B"),
        (units.format_duration, 3600, "1h"),
        (units.format_duration, 95, "1m35s"),
    ],
)
def test_units(parse, text, value):
    assert parse(text) == value


def test_a_runs_copy_of_its_site_is_the_same_typed_site():
    site = load_site(ROOT / "tests/stored/format-1/site.toml")
    restored = restore_site(json.loads(json.dumps(storable(site))) | {"of_a_later_release": 1})
    assert restored.model_dump(exclude={"notify"}) == site.model_dump(exclude={"notify"})
    assert (restored.link_rate, restored.notify.urls) == (50.0, ())
    with pytest.raises(UserError, match=r"run.json is damaged .*controller_timeout"):
        restore_site({"controller_timeout": "soon"})
