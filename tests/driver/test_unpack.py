"""Which steps unpack and remove an image. `srun` is a stand-in that runs them here."""

import os

import pytest
from pretend import task

from nightring.driver import unpack
from nightring.driver.launch import Job, srun_line
from nightring.model import Container, Hunt, Launch, Limits

HOSTS = ("a", "b")
SRUN = """#!/bin/sh
for word; do
  shift
  case $word in
    --container-name=*) [ ! -e "$STORE/../full" ] || exit 1; touch "$STORE/pyxis_${word#*=}";;
    --) break;;
  esac
done
case " $* " in *" : "*) exit 1;; esac
exec "$@"
"""
ENROOT = '#!/bin/sh\nif [ "$1" = list ]; then ls "$STORE"; else rm "$STORE/$3"; fi\n'


@pytest.fixture
def store(tmp_path, monkeypatch):
    """enroot's containers: one that an earlier job left, and one of the user's."""
    for name, text in ("srun", SRUN), ("enroot", ENROOT):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    folder = tmp_path / "store"
    folder.mkdir()
    (folder / "pyxis_7_nightring-old-7").touch()
    (folder / "pyxis_training").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("STORE", str(folder))
    monkeypatch.setenv("SLURM_JOB_ID", "9")
    return folder


def unpacked(folder, has_own_nodes):
    launch = Launch(("x",), container=Container("enroot", "/a.sqsh", identity="sha256:abc"))
    hunt = task(launch=launch, hunt=Hunt(Limits(), may_shrink=has_own_nodes))
    return unpack.unpacked(Job("slurm", "r", hunt, 1, "t", folder, "/"), HOSTS, lambda: False)


def test_the_steps_share_one_container_which_is_removed_with_what_was_left(store, tmp_path):
    job = unpacked(tmp_path, has_own_nodes=True)
    assert "--container-name=nightring-sha256abc-9" in srun_line(job.launch, 2)
    assert sorted(os.listdir(store)) == ["pyxis_nightring-sha256abc-9", "pyxis_training"]
    unpack.remove(job, HOSTS, lambda: False)
    assert os.listdir(store) == ["pyxis_training"]


def test_in_the_users_own_job_no_other_container_is_removed(store, tmp_path):
    unpack.remove(unpacked(tmp_path, has_own_nodes=False), HOSTS, lambda: False)
    assert sorted(os.listdir(store)) == ["pyxis_7_nightring-old-7", "pyxis_training"]


def test_if_that_fails_each_step_unpacks_the_image(store, tmp_path):
    (tmp_path / "full").touch()
    assert unpacked(tmp_path, has_own_nodes=True).launch.container.name == ""
    assert "status 1" in (tmp_path / "output.log").read_text()
