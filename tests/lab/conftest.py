"""Real eight-node Slurms for the lab tests, in which nightring runs as an ordinary user.

`lab` has plain links, and `model` is the scale model of a GPU fabric.
"""

import json
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from checkout import copy_of_checkout

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
USER = "nightring-lab"
NODES = [f"worker-{i}" for i in range(8)]
# `urgent` preempts `main`, and Slurm soon forgets a job that has ended.
CONF = """PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdTimeout=12
MessageTimeout=6
KillWait=3
"""
URGENT = "PartitionName=urgent Nodes=ALL MaxTime=INFINITE PriorityTier=10 PreemptMode=OFF\n"
OPEN_MPI_FAULT = re.compile(r"pmixp_p2p_send|Segmentation fault|Signal: Segmentation")


class OpenMpiFault(Exception):
    """Debian's Open MPI hung or crashed as it started. Only this gets a test a second try."""


class Lab:
    nodes = NODES
    user = USER

    def __init__(self, top, rails):
        self.folder, self.top = top / "lab", top
        self.env = os.environ | {"LAB_DIR": str(self.folder), "LAB_CONF": CONF}
        self.env |= {"LAB_RAILS": str(rails), "LAB_LEAVES": "2"}
        self.tcp, self.mpi = top / "bin/tcp_all_reduce", top / "bin/mpi_all_reduce"
        self.python = None
        self.work = top  # the user's working directory, new for each test

    def sh(self, *words, check=True):
        """A command of lab.sh, as root. Returns its output."""
        argv = [HERE.parent / "lab.sh", *map(str, words)]
        done = subprocess.run(argv, env=self.env, cwd=self.work, capture_output=True, text=True)
        assert not (check and done.returncode), f"{words}: {done.stdout}{done.stderr}"
        return done.stdout

    def root(self, *argv, check=True):
        return self.sh("exec", *argv, check=check)

    def as_user(self, *argv, env=None):
        """The command line that runs `argv` on the login node, as the ordinary user."""
        variables = {
            "PATH": f"{self.top}/bin:/usr/local/bin:/usr/bin:/bin",
            "HOME": self.top / "home",
            "USER": USER,
            "LANG": "C.UTF-8",
            "SLURM_CONF": self.folder / "slurm.conf",
            "XDG_CONFIG_HOME": self.folder / "config",
        } | (env or {})
        words = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "env", "-i"]
        words += [f"{name}={value}" for name, value in variables.items()]
        return [str(word) for word in (HERE.parent / "lab.sh", "exec", *words, *argv)]

    def start(self, *argv, env=None):
        return subprocess.Popen(
            self.as_user(*argv, env=env),
            env=self.env,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, timeout=400):
        """A started command's CompletedProcess, with `.json` if it printed that."""
        out, err = process.communicate(timeout=timeout)
        done = subprocess.CompletedProcess(process.args[-6:], process.returncode, out, err)
        done.json = json.loads(out) if "--json" in process.args and out.strip() else None
        return done

    def nightring(self, *args, env=None):
        return self.finish(self.start("nightring", *args, env=env))

    def write(self, name, text, executable=False):
        """A file of the user's, in the working directory."""
        path = self.work / name
        path.write_text(text)
        path.chmod(0o755 if executable else 0o644)
        shutil.chown(path, USER, USER)
        return path

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "what the test waited for never happened"
            time.sleep(0.1)
        return value

    def check_open_mpi(self):
        """Raise OpenMpiFault if a log shows that fault before any table."""
        for path in self.work.rglob("output.log"):
            text = path.read_text(errors="replace")
            if OPEN_MPI_FAULT.search(text) and "# Collective test starting" not in text:
                raise OpenMpiFault(text)

    def queue(self):
        return self.root("squeue", "--noheader", "--all", "--format=%j %T").splitlines()

    def processes(self):
        """The user's live processes anywhere in the lab, as "pid command"."""
        return self.root("pgrep", "-a", "-r", "RSDTt", "-u", USER, check=False).splitlines()

    def reset(self):
        """Undo every fault, end every job, and wait until all nodes are idle."""
        script = """
            nft flush ruleset bridge
            pgrep -x slurmctld >/dev/null || echo start slurmctld
            for n in "$@"; do
              kill -0 "$(cat "$LAB_DIR/run/$n.pid")" 2>/dev/null || echo start "$n"
              if tc qdisc show dev "$n" | grep -q tbf; then echo shape "$n" off; fi
            done"""
        for line in self.root("bash", "-c", script, "reset", *NODES).splitlines():
            self.sh(*line.split())
        self.root("scontrol", "update", "PartitionName=main", "State=UP")
        for job in self.root("squeue", "--noheader", "--all", "--format=%i").split():
            self.root("scancel", job, check=False)
        for line in self.processes():
            self.root("kill", "-KILL", line.split()[0], check=False)

        def idle():
            listing = self.root("sinfo", "--noheader", "--Node", "-pmain", "--format=%N %t")
            busy = [line.split() for line in listing.splitlines() if not line.endswith(" idle")]
            for node, state in busy:
                if state.startswith(("down", "dr")):
                    self.root("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)
            return not busy

        self.until(idle)


def _install(lab):
    """This checkout's Python if the user may run it, and otherwise a copy made for the user."""
    trial = lab.finish(lab.start(sys.executable, "-c", "import nightring.planning.plan, jax"))
    if trial.returncode == 0:
        return Path(sys.executable)
    venv = lab.top / "venv"
    source = copy_of_checkout(lab.top / "source")
    subprocess.run(["/usr/bin/python3", "-m", "venv", venv], check=True)
    pip = [venv / "bin/pip", "install", "-q", "-c", ROOT / "constraints.txt"]
    subprocess.run([*pip, f"{source}[jax,notify]"], check=True)
    return venv / "bin/python"


@contextmanager
def _started(rails):
    assert os.geteuid() == 0, "the lab needs root"
    try:
        pwd.getpwnam(USER)
    except KeyError:
        subprocess.run(["useradd", "--system", "--user-group", "-s/bin/bash", USER], check=True)
    top = Path(tempfile.mkdtemp(prefix="nightring-", dir="/tmp"))
    top.chmod(0o755)
    lab = Lab(top, rails)
    for name in ("bin", "home"):
        (top / name).mkdir()
    shutil.chown(top / "home", USER, USER)
    try:
        lab.sh("up", len(NODES))
        lab.python = _install(lab)
        (top / "bin/nightring").symlink_to(lab.python.with_name("nightring"))
        yield lab
    finally:
        lab.work = top
        lab.sh("down")
        if not os.environ.get("LAB_KEEP"):
            shutil.rmtree(top, ignore_errors=True)


def _fresh(lab):
    """With all nodes idle, and an empty working directory of the user's."""
    lab.reset()
    lab.work = Path(tempfile.mkdtemp(prefix="work-", dir=lab.top))
    lab.work.chmod(0o755)
    shutil.chown(lab.work, USER, USER)
    return lab


@pytest.fixture(scope="session")
def whole_lab():
    with _started(rails=0) as lab:
        with (lab.folder / "slurm.conf").open("a") as conf:
            conf.write(URGENT)
        lab.root("scontrol", "reconfigure")
        subprocess.run(["mpicc", "-O2", "-o", lab.mpi, HERE / "mpi_all_reduce.c"], check=True)
        shutil.copy(HERE / "tcp_all_reduce.py", lab.tcp)
        yield lab


@pytest.fixture
def lab(whole_lab):
    return _fresh(whole_lab)


@pytest.fixture(scope="session")
def whole_model():
    with _started(rails=4) as model:
        yield model


@pytest.fixture
def model(whole_model):
    """Four NICs on each node and two leaves, all healthy."""
    for node in NODES:
        whole_model.sh("slow", node, 0)
        for port in whole_model.folder.glob(f"node/{node}/infiniband/*/ports/1/state"):
            if "DOWN" in port.read_text():
                whole_model.sh("port", f"{node}:{port.parents[2].name[-1]}", "up")
    return _fresh(whole_model)
