import os
import subprocess

import pytest
from imagekit import busybox_root, need, script, squash

from nightring.containers.runtime import enter, environment, find_runtime, nccl_test
from nightring.errors import UserError
from nightring.model import Container

PYXIS = Container("enroot", "ghcr.io#a/b:c", "/cache/b.sqsh", mounts=("/data:/data:ro",))


@pytest.mark.parametrize(
    ("uid", "remap"), [(1000, "--no-container-remap-root"), (0, "--container-remap-root")]
)
def test_pyxis_gets_the_file_every_variable_and_no_home(monkeypatch, uid, remap):
    monkeypatch.setattr("os.geteuid", lambda: uid)
    flags, words = enter(PYXIS, ["XLA_FLAGS", "NCCL_DEBUG"], ["/my code:/opt/x", "/data:/data:ro"])
    assert words == []
    assert flags == [
        "--container-image=/cache/b.sqsh",
        "--container-env=NCCL_DEBUG,NVIDIA_DRIVER_CAPABILITIES,NVIDIA_VISIBLE_DEVICES,"
        "PMIX_MCA_gds,PYTHONNOUSERSITE,XLA_FLAGS",
        "--no-container-mount-home",
        remap,
        "--container-mounts=/data:/data:ro,/my code:/opt/x",
    ]


@pytest.mark.parametrize("mount", ["/a,b:/x", "/a:b:/x", "/$(id):/x", '/a":/x', "relative:/x"])
def test_a_path_that_pyxis_would_misread_is_refused(mount):
    with pytest.raises(UserError, match="cannot mount"):
        enter(PYXIS, [], [mount])


def test_gpus_are_asked_for_only_on_a_gpu_site():
    with_gpus, without = (environment(PYXIS, {}, {}, gpus) for gpus in (True, False))
    assert with_gpus["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert "compute" in with_gpus["NVIDIA_DRIVER_CAPABILITIES"]
    assert without["NVIDIA_VISIBLE_DEVICES"] == "void"
    apptainer = Container("apptainer", "/b.sif")
    assert ["APPTAINER_NV" in environment(apptainer, {}, {}, g) for g in (1, 0)] == [True, False]


def test_the_hosts_python_path_stays_out_unless_the_suite_sets_it():
    host = {"PYTHONPATH": "/home/me/lib", "SLURM_JOB_ID": "7", "NCCL_DEBUG": "WARN"}
    env = environment(PYXIS, host, {"NCCL_DEBUG": "INFO"}, gpus=True)
    assert (env.get("PYTHONPATH"), env["SLURM_JOB_ID"], env["NCCL_DEBUG"]) == (None, "7", "INFO")
    assert environment(PYXIS, host, {"PYTHONPATH": "/x"}, gpus=True)["PYTHONPATH"] == "/x"


def test_enroot_starts_no_login_shell_to_reset_the_images_path():
    assert environment(PYXIS, {}, {}, gpus=True)["ENROOT_LOGIN_SHELL"] == "n"


def test_the_runtime_is_pyxis_then_apptainer_then_none(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_runtime("      --container    Path to OCI container bundle") == "none"
    script(tmp_path / "apptainer", "true")
    assert find_runtime(None) == "apptainer"
    assert find_runtime("      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH") == "enroot"


def test_the_mpi_build_of_a_test_is_preferred(tmp_path):
    for name in ("gather_perf", "reduce_perf", "reduce_perf_mpi"):
        script(tmp_path / name, f'echo {name} "$1"')

    def start(program):
        argv = [*nccl_test(program), "a b"]
        return subprocess.check_output(argv, env={"PATH": str(tmp_path)}, text=True)

    assert start("gather_perf") == "gather_perf a b\n"
    assert start("reduce_perf") == start(f"{tmp_path}/reduce_perf") == "reduce_perf_mpi a b\n"


@pytest.mark.root
def test_variables_under_real_apptainer(tmp_path):
    need("apptainer")
    odd = "a 'b' \"c\" $(id) \\ *"
    own = {"BOTH": "image", "EMPTIED": "image", "OWN": odd, "SHELL_TOO": "image", "# a note": ""}
    image = squash(busybox_root(tmp_path / "root"), tmp_path / "a b.sqsh", **own)
    container = Container("apptainer", str(image))
    wanted = {"BOTH": odd, "EMPTIED": "", "LD_LIBRARY_PATH": "/suite"}
    host = os.environ | {"SHELL_TOO": "host", "PYTHONPATH": "/host", "SLURM_PROCID": "3"}
    words = enter(container, list(wanted), [])[1]
    env = environment(container, host, wanted, gpus=False)
    printed = subprocess.check_output([*words, "env"], env=env, text=True)
    inside = dict(line.partition("=")[::2] for line in printed.splitlines())
    names = ("BOTH", "EMPTIED", "OWN", "SHELL_TOO", "SLURM_PROCID", "PATH", "PYTHONPATH")
    assert [inside.get(n) for n in names] == [odd, "", odd, "image", "3", "/usr/bin:/bin", None]
    assert inside["LD_LIBRARY_PATH"].startswith("/suite:")
    assert odd not in " ".join(words)
    home = subprocess.check_output([*words, "ls", "-A", "/root"], env=env, cwd="/root")
    assert home == b""
