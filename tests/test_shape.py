"""The shape of the code: no import cycle, a cheap start, and a new tool in one file."""

import re
import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
from checkout import ROOT
from pretend import CLUSTER

from nightring import jobs
from nightring.compat import tomllib
from nightring.planning import plan
from nightring.suites.site import Site
from nightring.suites.suite import Suite


def test_no_module_imports_itself_by_any_path():
    graph = grimp.build_graph("nightring", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "nightring.analysis.logs.parse" in TopologicalSorter(imports).static_order()


def test_every_module_is_in_a_layer_and_no_import_is_excused():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (contract,) = settings["tool"]["importlinter"]["contracts"]
    assert not [key for key in contract if "ignore" in key]
    layers = tuple(
        f"nightring.{name}." for line in contract["layers"] for name in line.split(" | ")
    )
    modules = grimp.build_graph("nightring", cache_dir=None).modules
    outside = {module for module in modules if not f"{module}.".startswith(layers)}
    assert outside == {"nightring", "nightring.__main__", "nightring.containers"}


def test_verdicts_are_given_in_one_place():
    sources = [p for top in ("analysis", "containers", "src") for p in (ROOT / top).rglob("*.py")]
    makers = {path.name for path in sources if re.search(r"\bOutcome\(", path.read_text())}
    assert makers == {"verdicts.py", "model.py"}  # a Run says "pending" and "running" itself


def test_help_and_a_jobs_driver_import_nothing_heavy():
    script = (
        "import sys, nightring.driver.job; from nightring.cli import main\n"
        "main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"pandas", "matplotlib", "numpy", "typst", "paramiko", "pydantic", "rich", "jax"}
    assert heavy.intersection(loaded) == set()


def test_a_new_benchmark_tool_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "perftest.py").write_text(
        "from nightring.jobs import Program, Tool\nfrom nightring.model import Launch\n"
        "TOOL = Tool(lambda request: Program(Launch(('perftest',)), request.nodes), lambda b: None)"
    )
    monkeypatch.setattr(jobs, "__path__", [*jobs.__path__, str(tmp_path)])
    jobs.tools.cache_clear()
    try:
        suite = Suite(benchmark={"name": "new", "tool": "perftest", "nodes": 2})
        (task,) = plan.make_tasks(suite, Site(), CLUSTER)
    finally:
        jobs.tools.cache_clear()
    assert (task.launch.argv, task.ranks) == (("perftest",), 2)
