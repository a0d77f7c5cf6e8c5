"""Tasks inside real .sqsh images, under apptainer, as an ordinary user."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from imagekit import LIB, add, busybox_root, need, script, squash

pytestmark = pytest.mark.lab
SITE = (Path(__file__).with_name("site.toml")).read_text()
JAX_FILES = """
import importlib.util
for name in ("jax", "jaxlib", "ml_dtypes", "numpy", "opt_einsum", "scipy"):
    print(*importlib.util.find_spec(name).submodule_search_locations)
"""
ANNOUNCE = """
import importlib.util, os
ours = importlib.util.find_spec("nightring")
print("# in the image:", os.environ["BOTH"], os.environ["OWN"], ours)
"""


@pytest.fixture(scope="module")
def env(whole_lab):
    need("apptainer")
    folder = Path(shutil.which("apptainer")).parent
    found = {"PATH": f"{whole_lab.top}/bin:/usr/bin:/bin:{folder}"}
    if os.path.exists("/dev/fuse") and os.stat("/dev/fuse").st_mode & 0o006 == 0o006:
        return found
    return found | {"APPTAINER_UNSQUASH": "1"}  # apptainer's mode for users who have no FUSE


@pytest.fixture(scope="module")
def jax_image(whole_lab, tmp_path_factory):
    """Debian's Python and the JAX of the tests, in a place where the host has none."""
    root = busybox_root(tmp_path_factory.mktemp("jax"))
    python = Path("/usr/bin/python3").resolve()
    add(root, python, f"/usr/lib/{python.name}")
    add(
        root,
        *(LIB / f"lib{name}" for name in ("stdc++.so.6", "dl.so.2", "rt.so.1", "pthread.so.0")),
    )
    (root / "usr/bin/python3").symlink_to(python.name)
    site = root / f"usr/local/lib/{python.name}/dist-packages"
    unused = shutil.ignore_patterns("tests", "include")
    for package in subprocess.check_output([whole_lab.python, "-c", JAX_FILES], text=True).split():
        for folder in filter(Path.exists, (Path(package), Path(f"{package}.libs"))):
            shutil.copytree(folder, site / folder.name, ignore=unused)
    (root / f"usr/lib/{python.name}/sitecustomize.py").write_text(ANNOUNCE)
    image = squash(root, whole_lab.top / "jax.sqsh", BOTH="image", OWN="image")
    shutil.rmtree(root)
    return image


def mpi_image(lab, root, without=None):
    add(busybox_root(root), lab.mpi)
    add(root, LIB / "openmpi/lib/openmpi3", LIB / "pmix2", "/usr/share/openmpi")
    (root / "opt/nccl-tests/build").mkdir(parents=True)
    (root / "opt/nccl-tests/build/all_reduce_perf").symlink_to(lab.mpi)
    for library in root.rglob(without) if without else ():
        library.unlink()
    return squash(root, lab.work / "nccl.sqsh")


def test_a_jax_task_runs_in_an_image_with_the_suites_variables(lab, env, jax_image):
    home = lab.work / "home"
    version = Path("/usr/bin/python3").resolve().name
    for folder in (home / f".local/lib/{version}/site-packages", home / "lib"):
        folder.mkdir(parents=True)
        (folder / "opt_einsum.py").write_text("raise SystemExit('shadowed by the host')")
    lab.write("nightring.toml", f'mounts = ["{home}"]\nimages.jax = "{jax_image}"\n{SITE}')
    lab.write(
        "suite.toml",
        '[[benchmark]]\nname = "j"\ntool = "jax"\nnodes = [2]\nsteps = 3\nenv.BOTH = "suite"\n',
    )
    shadows = {"HOME": home, "PYTHONPATH": home / "lib", "XDG_CACHE_HOME": lab.work / "cache"}
    done = lab.nightring("run", "suite.toml", "--json", env=env | shadows)
    attempt = next(Path(lab.work, done.json["run"]).glob("tasks/*/1"))
    log = (attempt / "output.log").read_text()
    assert (done.returncode, len(done.json["tasks"][0]["hosts"])) == (0, 2), log
    assert log.count("# in the image: suite image None") == 2
    digest = subprocess.check_output(["sha256sum", jax_image], text=True)[:64]
    facts = json.loads((attempt / "attempt.json").read_text())["facts"]
    assert facts["image"] == f"{jax_image} sha256:{digest}"


def deep(lab, env, settings):
    """What `doctor --deep` says of nccl. The JAX image is missing, to keep this quick."""
    site = SITE.replace("gpus_per_node = 0", "gpus_per_node = 1")
    lab.write("nightring.toml", f'images.jax = "none.sqsh"\n{settings}\n{site}')
    done = lab.nightring("doctor", "--deep", "--json", env=env)
    jax, nccl = (check for check in done.json["checks"] if check["name"] == "deep")
    assert (done.returncode, jax["status"]) == (1, "problem")
    assert "none.sqsh: No such file" in jax["found"]
    assert lab.nightring("status").returncode == 2, "the proof is not a run"
    return nccl["status"], nccl["found"]


@pytest.mark.flaky(reruns=1, only_rerun="OpenMpiFault")
def test_doctor_proves_an_mpi_image(lab, env, tmp_path):
    image = mpi_image(lab, tmp_path)
    status, found = deep(lab, env, f'images.nccl = "{image}"')
    lab.check_open_mpi()
    assert status == "ok", found
    assert found.count("worker-") == 2


@pytest.mark.full
def test_doctor_names_a_missing_library_and_a_missing_mount(lab, env, tmp_path):
    image = mpi_image(lab, tmp_path, without="libmpi.so*")
    status, found = deep(lab, env, f'images.nccl = "{image}"')
    assert (status, "libmpi.so.40" in found) == ("problem", True), found
    status, found = deep(lab, env, f'images.nccl = "{image}"\nmounts = ["/no/such"]')
    assert (status, "Create the path" in found, "/no/such" in found) == ("problem", True, True), (
        found
    )


def test_without_enroot_here_the_import_is_one_job_on_one_node(lab):
    # Stands in for enroot on the nodes alone: srun finds it only through this wrapper.
    on_nodes = script(
        lab.work / "nodes/enroot",
        f"hostname >>{lab.work}/importers; printf hsqs >$3; head -c 99 /dev/zero >>$3",
    )
    script(lab.work / "bin/srun", f'PATH=$PATH:{on_nodes.parent} exec /usr/bin/srun "$@"')
    lab.write(
        "nightring.toml", 'runtime = "enroot"\nimage_cache = "cache"\nexclude = "worker-[0-6]"'
    )
    env = {"PATH": f"{lab.work}/bin:{lab.top}/bin:/usr/bin:/bin", "SLURM_JOB_ID": "99999"}
    name = f"login#box@sha256:{'0' * 64}"
    first, second = (lab.nightring("image", "import", name, env=env) for _ in range(2))
    assert (first.returncode, first.stdout) == (0, second.stdout), first.stderr
    assert Path(first.stdout.strip()).is_file()
    assert (lab.work / "importers").read_text() == "worker-7\n"
