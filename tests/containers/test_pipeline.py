"""The real Containerfiles, through buildah and podman, from a base image of local files.

The base has a C compiler and the real libmpi. Its package managers are scripts that do nothing.
"""

import gzip
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
from imagekit import ARCH, LIB, add, busybox_root, need, script, serving, tar_of

from nightring.containers import runtime
from nightring.containers.build.archive import PROGRAMS
from nightring.model import Container

pytestmark = pytest.mark.root
SOURCE = Path(__file__).with_name("source")
ODD = 'two words, and a "quote"'


def base_root(root):
    busybox_root(root)
    add(root, "/usr/bin/make", "/usr/bin/tcc", LIB / "tcc", LIB / "openmpi/lib/libmpi.so")
    add(root, *LIB.glob("crt[1in].o"), LIB / "libc.so", LIB / "libc_nonshared.a", *LIB.glob("ld-*"))
    shutil.copy(LIB / "libmpi.so.40", root / LIB.relative_to("/"))
    (root / "usr/bin/cc").symlink_to("tcc")
    (root / LIB.relative_to("/") / "libnccl.so.2").touch()
    (root / "usr/include").mkdir()
    os.mknod(root / "dev/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    versions = {"MAJOR": 2, "MINOR": 21, "PATCH": 5}
    (root / "usr/include/nccl.h").write_text(
        "".join(f"#define NCCL_{part} {number}\n" for part, number in versions.items())
    )
    script(root / "usr/bin/apt-get", "true")
    script(root / "usr/bin/dpkg-query", "printf 4.1.4")
    script(root / "usr/bin/python3", '[ "$1" != -m ] || { mkdir -p $3/bin; cp /pip $3/bin; }')
    script(root / "pip", 'echo "$@" >/opt/jax/installed')
    return root


class Site:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'
        )
        (folder / "registries.conf").write_text(
            '[[registry]]\nlocation = "localhost"\nblocked = true\n'
        )
        (folder / "containers.conf").write_text(
            f'[engine]\ntmp_dir = "{folder}/podman"\nevents_logger = "none"\n'
            'cgroup_manager = "cgroupfs"\n'
        )
        self.env = os.environ | {
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / "registries.conf"),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "BUILDAH_ISOLATION": "chroot",
        }

    def buildah(self, *words):
        return subprocess.check_output(["buildah", *words], env=self.env, text=True).strip()

    def entry(self, cuda, change=("", "")):
        """A matrix entry whose source is the fixture, with one change to its Makefile."""
        source = shutil.copytree(SOURCE, self.folder / f"source-{cuda}", dirs_exist_ok=True)
        (source / "Makefile").write_text((SOURCE / "Makefile").read_text().replace(*change))
        self.server.files.setdefault(f"/{cuda}.tar.gz", gzip.compress(tar_of(source, "tests-1.0")))
        return (
            f'[[entry]]\ncuda = "{cuda}"\nbase_image = "localhost/base"\nnccl_tests = "1.0"\n'
            f'arch = "{ARCH}"\njax = "jax[cuda12]==1"\n'
            f'source = "http://{self.server.address}/{cuda}.tar.gz"\n'
        )

    def start(self, cwd, matrix, *words, engine="buildah"):
        (cwd / "matrix.toml").write_text(matrix)
        argv = [sys.executable, "-m", "nightring", "image", "build", "--matrix", "matrix.toml"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        argv += ["--engine", engine, "--json", *words]
        return subprocess.Popen(argv, cwd=cwd, env=self.env, **pipes)

    def build(self, *words, status=0, **options):
        process = self.start(*words, **options)
        out, err = process.communicate()
        assert process.returncode == status, err
        return json.loads(out), err


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    need("buildah", "tcc", "make", "mpicc", "mksquashfs")
    folder = tmp_path_factory.mktemp("engine")
    with serving() as server:
        site = Site(folder, server)
        base_root(folder / "base/root")
        (folder / "base/Containerfile").write_text(
            f"FROM scratch\nCOPY root /\nENV PATH=/usr/bin:/bin NCCL_DEBUG=WARN ODD='{ODD}'\n"
        )
        site.buildah("build", "--quiet", "--tag", "localhost/base", folder / "base")
        yield site
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def built(site, tmp_path_factory):
    cwd = tmp_path_factory.mktemp("a folder, spaced")
    results, _ = site.build(cwd, site.entry("12.4.1"))
    assert [(r["part"], r["error"]) for r in results] == [
        (part, None) for part in ("archive", "nccl", "jax")
    ]
    return cwd / "dist/nccl_tests_12.4.1" / ARCH


def test_the_archive_is_flat_and_comes_with_its_checksum_and_versions(built):
    with tarfile.open(built / "nccl-tests-perf.tar.gz") as tar:
        assert [(m.name, m.mode) for m in tar] == [(name, 0o755) for name in PROGRAMS]
    assert len(PROGRAMS) == 20
    subprocess.run(["sha256sum", "-c", "nccl-tests-perf.tar.gz.sha256"], cwd=built, check=True)
    manifest = json.loads((built / "manifest.json").read_text())
    versions = {name: manifest[name] for name in ("cuda", "nccl", "nccl_tests", "openmpi")}
    assert versions == {"cuda": "12.4.1", "nccl": "2.21.5", "nccl_tests": "1.0", "openmpi": "4.1.4"}


def test_images_keep_their_variables(built):
    def read(image, path):
        return subprocess.check_output(["unsquashfs", "-cat", built / image, path], text=True)

    assert set(read("nccl.sqsh", "etc/environment").splitlines()) == {
        "PATH=/opt/nccl-tests/build:/usr/bin:/bin",
        "LD_LIBRARY_PATH=/opt/nccl-tests/lib",
        "NCCL_DEBUG=WARN",
        f"ODD={ODD}",
    }
    assert "PATH=/opt/jax/bin:/usr/bin:/bin\n" in read("jax.sqsh", "etc/environment")
    assert read("jax.sqsh", "opt/jax/installed").split()[-1] == "jax[cuda12]==1"


def test_images_hold_no_device_as_users_could_not_unpack_it(built):
    listing = subprocess.check_output(["unsquashfs", "-ll", built / "nccl.sqsh"], text=True)
    assert {line[0] for line in listing.splitlines()} == {"d", "l", "-"}


def test_the_image_runs_its_mpi_program_under_apptainer(built):
    need("apptainer")
    container = Container("apptainer", str(built / "nccl.sqsh"))
    argv = [*runtime.enter(container, [], [])[1], *runtime.nccl_test("all_reduce_perf")]
    env = runtime.environment(container, os.environ, {}, gpus=False)
    assert subprocess.check_output(argv, env=env, text=True) == "with MPI\n"


@pytest.mark.parametrize("engine", ["buildah", "podman"])
def test_a_second_build_compiles_nothing_and_gives_the_same_bytes(site, built, tmp_path, engine):
    need(engine)
    _, log = site.build(
        tmp_path, site.entry("12.4.1"), "--only=archive", "--only=jax", engine=engine
    )
    again = tmp_path / "dist/nccl_tests_12.4.1" / ARCH
    assert "cc perf.c" not in log
    assert (again / "manifest.json").read_text() == (built / "manifest.json").read_text()
    assert (again / "jax.sqsh").exists()


def test_failed_entries_stop_no_other_and_leave_nothing(site, built, tmp_path):
    matrix = site.entry("1.1", ("cc perf.c", "false")) + site.entry("1.2", ("($(MPI),1)", "(a,b)"))
    results, _ = site.build(tmp_path, matrix + site.entry("12.4.1"), "--only=archive", status=1)
    broken, unlinked, good = (result["error"] for result in results)
    assert "buildah exited with status" in broken
    assert "not linked with MPI: all_gather_perf_mpi, all_reduce_perf_mpi" in unlinked
    assert good is None
    assert os.listdir(tmp_path / "dist") == ["nccl_tests_12.4.1"]
    assert site.buildah("containers", "--quiet") == ""


def test_a_build_that_is_stopped_leaves_nothing(site, built, tmp_path):
    slow = site.entry("1.3", ("cc perf.c", "sleep 60; cc perf.c"))
    with site.start(tmp_path, slow, "--only=archive") as process:
        next(line for line in process.stderr if line.startswith("sleep 60"))
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 3
    assert psutil.wait_procs(started, timeout=30)[1] == []
    assert os.listdir(tmp_path / "dist") == []
    assert site.buildah("containers", "--quiet") == ""
