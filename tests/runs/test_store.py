import json
import subprocess
import sys
from dataclasses import replace

import pytest
from pretend import CLUSTER, task

from nightring import files
from nightring.analysis import verdicts
from nightring.errors import UserError
from nightring.model import Outcome
from nightring.runs import catalogue, lock
from nightring.runs.records import FORMAT
from nightring.runs.store import RunStore
from nightring.suites.site import Site


@pytest.fixture
def store(tmp_path):
    return catalogue.create(tmp_path, "suite", Site(), CLUSTER, [task("a"), task("b")])


def test_a_run_is_found_by_folder_id_or_part_of_it(store, tmp_path):
    later = catalogue.create(tmp_path, "suite", Site(), CLUSTER, [])
    name = store.folder.name
    for asked in (str(store.folder), name, name[-6:]):
        assert catalogue.find(tmp_path, asked).run == store.run
    assert catalogue.find(tmp_path).folder == later.folder
    with pytest.raises(UserError, match="no runs"):
        catalogue.find(tmp_path, "nothing")


@pytest.mark.parametrize(
    ("change", "words"), [({"format": FORMAT + 1}, "Upgrade nightring"), ({"tasks": 3}, "damaged")]
)
def test_a_newer_or_damaged_run_is_refused_clearly(store, change, words):
    path = store.folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=words):
        RunStore(store.folder)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    files.write(tmp_path / "f", "old")
    with pytest.raises(UserError, match="No space left"), files.replacing(tmp_path / "f") as new:
        new.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


@pytest.mark.parametrize(
    ("results", "production", "expected"),
    [
        ("passed skipped", False, "passed"),
        ("passed skipped", True, "incomplete"),
        ("skipped skipped", False, "incomplete"),
        ("passed no-capacity", False, "incomplete"),
        ("cancelled hung", False, "failed"),
        ("failed", False, "running"),
    ],
)
def test_a_runs_verdict(store, results, production, expected):
    store.run.info = replace(store.run.info, production=production, ended_at=1.0)
    store.run.results = dict(zip("ab", map(Outcome, results.split()), strict=False))
    assert verdicts.of_run(store.run) == expected


def test_a_run_has_no_verdict_until_it_is_closed(store):
    store.run.results = dict.fromkeys("ab", Outcome("passed"))
    assert verdicts.of_run(store.run) == "running"


def test_a_dead_coordinator_on_this_host_is_replaced_at_once(store):
    script = (
        "import pathlib, sys; from nightring.runs import lock\n"
        "with lock.driving(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, store.folder], **pipes) as owner:
        owner.stdout.readline()
        assert lock.is_driven(store.folder)
        with pytest.raises(lock.Busy, match=str(owner.pid)), lock.driving(store.folder):
            pass
        owner.kill()
    assert not lock.is_driven(store.folder)
    with lock.driving(store.folder) as held:
        assert held.is_locked
