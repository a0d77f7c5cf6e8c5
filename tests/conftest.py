import os
from pathlib import Path

import pytest

from nightring.schedulers.discover import SLURM_COMMANDS

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of public logs and scorers beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared")
    return folder


@pytest.fixture(autouse=True)
def own_folders(tmp_path_factory, monkeypatch):
    """No test reads the user's site file, or adds to the user's runs."""
    monkeypatch.delenv("NIGHTRING_RUNS", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "config"))


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Sixteen healthy make-believe nodes under four switches, with no run yet."""
    from pretend_fleet import PretendFleet

    return PretendFleet(tmp_path, monkeypatch)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Puts shell scripts on PATH in place of Slurm's commands."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def install(**scripts):
        for name, script in (dict.fromkeys(SLURM_COMMANDS, "") | scripts).items():
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)

    return install
