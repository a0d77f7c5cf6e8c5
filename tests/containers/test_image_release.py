"""The matrix, the archive's check, and releases through a stand-in `gh` that records its calls."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from imagekit import ARCH, need, script

from nightring.cli import main
from nightring.containers.build import archive
from nightring.containers.programs import ImageError

ROOT = Path(__file__).parents[2]
ASSETS = [f"nccl-tests-perf-{ARCH}{end}" for end in (".json", ".tar.gz", ".tar.gz.sha256")]
GH = f"""#!{sys.executable} -S
import json, os, shutil, sys
from pathlib import Path

hub, (_, verb, tag, *rest) = Path(__file__).parent, sys.argv[1:]
release = hub / tag
with open(hub / "calls", "a") as calls:
    print(json.dumps([verb, tag, *rest]), file=calls)
assert os.environ["GH_PROMPT_DISABLED"]
if os.environ.get("BREAK") == f"{{verb}} {{tag}}":
    sys.exit("HTTP 502")
if verb == "create":
    release.mkdir()
    if "--draft" in rest:
        (release / ".draft").touch()
elif not release.exists():
    sys.exit("release not found")
elif verb == "view":
    assets = [dict(name=p.name, state="uploaded") for p in release.glob("nccl*")]
    print(json.dumps(dict(isDraft=(release / ".draft").exists(), assets=assets)))
elif verb == "upload":
    for file in filter(os.path.isfile, rest):
        assert "--clobber" in rest or not (release / Path(file).name).exists()
        shutil.copy(file, release)
elif "--draft=false" in rest:
    (release / ".draft").unlink()
"""


def image(*words):
    return CliRunner().invoke(main, ["image", *map(str, words)], catch_exceptions=False)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    need("cc")
    folder = tmp_path_factory.mktemp("programs")
    (folder / "mpi.c").write_text("int MPI_Initialized(int *flag) { return 0; }")
    source = Path(__file__).parent / "source/perf.c"
    for words in (
        ["mpi.c", "-shared", "-Wl,-soname,libmpi.so.40", "-o", "libmpi.so"],
        [source, "-o", "plain"],
        [source, "-DWITH_MPI", "-L.", "-lmpi", "-o", "mpi"],
    ):
        subprocess.run(["cc", *words], cwd=folder, check=True)
    for name in archive.PROGRAMS:
        shutil.copy(folder / ("mpi" if name.endswith("_mpi") else "plain"), folder / name)
    return folder


@pytest.fixture
def hub(programs, tmp_path, monkeypatch):
    """Two builds in ./dist. Returns the folder in which `gh` keeps its releases."""
    for cuda in ("12.4.1", "13.0.2"):
        (folder := tmp_path / f"dist/nccl_tests_{cuda}/{ARCH}").mkdir(parents=True)
        archive.pack(programs, folder / archive.ARCHIVE)
        digest = hashlib.sha256((folder / archive.ARCHIVE).read_bytes()).hexdigest()
        (folder / archive.MANIFEST).write_text(json.dumps({"sha256": digest}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "hub"))
    monkeypatch.setenv("GH_REPO", "me/builds")
    return script(tmp_path / "hub/gh", GH).parent


def calls(hub):
    """Those since the last look."""
    (hub / "calls").touch()
    lines = (hub / "calls").read_text().splitlines()
    (hub / "calls").unlink()
    return [json.loads(line) for line in lines]


def verbs(hub):
    return [call[0] for call in calls(hub)]


def test_a_release_is_drafted_filled_then_published_and_a_repeat_changes_nothing(hub):
    assert image("release", "--cuda", "12.4").exit_code == 0
    made = calls(hub)
    assert [call[0] for call in made] == ["view", "create", "upload", "edit"]
    assert {(call[1], *call[-2:]) for call in made} == {
        ("nccl_tests_12.4.1", "--repo", "me/builds")
    }
    release = hub / "nccl_tests_12.4.1"
    assert sorted(os.listdir(release)) == ASSETS
    digest = hashlib.sha256((release / ASSETS[1]).read_bytes()).hexdigest()
    assert (release / ASSETS[2]).read_text() == f"{digest}  {ASSETS[1]}\n"

    assert "published before" in image("release", "--cuda", "12.4").stdout
    assert verbs(hub) == ["view"]
    image("release", "--cuda", "12.4", "--replace")
    assert verbs(hub) == ["view", "upload"]


@pytest.mark.parametrize("verb", ["view", "create", "upload", "edit"])
def test_a_broken_release_stops_no_other_and_a_repeat_completes_it(hub, monkeypatch, verb):
    monkeypatch.setenv("BREAK", f"{verb} nccl_tests_12.4.1")
    result = image("release", "--json")
    errors = [release["error"] for release in json.loads(result.stdout)]
    assert (result.exit_code, errors) == (1, ["gh exited with status 1: HTTP 502", None])
    assert [call[0] for call in calls(hub) if call[1] == "nccl_tests_12.4.1"][-1] == verb
    monkeypatch.delenv("BREAK")
    assert image("release").exit_code == 0
    assert sorted(os.listdir(hub / "nccl_tests_12.4.1")) == ASSETS


def test_a_dry_run_shows_the_commands_and_calls_nothing(hub):
    result = image("release", "--dry-run")
    assert (result.exit_code, calls(hub)) == (0, [])
    assert "gh release create nccl_tests_13.0.2 --draft" in result.stderr


def test_an_archive_that_changed_since_its_build_is_not_released(hub):
    with open(f"dist/nccl_tests_12.4.1/{ARCH}/{archive.ARCHIVE}", "ab") as file:
        file.write(b"\0")
    result = image("release", "--cuda", "12.4.1")
    assert (result.exit_code, calls(hub)) == (1, [])
    assert "not the one in the manifest" in result.stderr


def test_what_is_missing_is_named(hub):
    assert "Run `nightring image build` first" in image("release", "--cuda", "12.9").stderr
    script(hub / "docker", "echo Cannot connect to the Docker daemon >&2; exit 1")
    assert "Cannot connect to the Docker daemon" in image("build").stderr
    script(hub / "buildah", "true")
    assert "needs mksquashfs" in image("build").stderr
    (hub / "gh").unlink()
    assert "needs GitHub's `gh`" in image("release").stderr


@pytest.mark.parametrize(
    ("name", "like", "fault"),
    [
        ("scatter_perf", None, "missing: scatter_perf"),
        ("reduce_perf_mpi", "plain", "not linked with MPI: reduce_perf_mpi"),
        ("reduce_perf", "mpi", "linked with MPI by mistake: reduce_perf"),
        ("gather_perf", "mpi.c", "not a program: gather_perf"),
    ],
)
def test_the_check_names_the_faulty_program(programs, tmp_path, name, like, fault):
    folder = shutil.copytree(programs, tmp_path / "programs")
    (folder / name).unlink()
    if like:
        shutil.copy(folder / like, folder / name)
    archive.pack(folder, tmp_path / "a.tar.gz")
    with pytest.raises(ImageError, match=f"; {fault}$"):
        archive.check(tmp_path / "a.tar.gz", ARCH)


def test_the_check_knows_the_architecture(programs, tmp_path):
    archive.pack(programs, tmp_path / "a.tar.gz")
    other = "arm64" if ARCH == "amd64" else "amd64"
    with pytest.raises(ImageError, match=f"not built for {other}"):
        archive.check(tmp_path / "a.tar.gz", other)


def test_the_bundled_matrix_has_three_cudas_on_both_architectures():
    builds = json.loads(image("build", "--list", "--json").stdout)
    assert [(build["cuda"], build["arch"]) for build in builds] == [
        (cuda, arch) for cuda in ("12.4.1", "12.9.1", "13.0.2") for arch in ("amd64", "arm64")
    ]
    assert all(
        f":{b['cuda']}-" in b[key] for b in builds for key in ("base_image", "runtime_image")
    )


ENTRY = '[[entry]]\ncuda = "12.10"\nbase_image = "b"\nnccl_tests = "v2.1"\narch = "amd64"\n'


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (ENTRY, ["--cuda", "12.1"], "has no CUDA 12.1. Did you mean '12.10'?"),
        (ENTRY, ["--arch", "arm64"], "no such entry for arm64"),
        (ENTRY * 2, [], "CUDA 12.10 on amd64 is there twice"),
        (ENTRY.replace('"12.10"', '"../x"'), [], "is not a version"),
        (ENTRY.replace('"12.10"', "12.10"), [], "must be a valid string"),
        (ENTRY.replace("amd64", "amd46"), [], "Did you mean 'amd64'?"),
        (ENTRY.replace("base_image", "base-image"), [], "Did you mean 'base_image'?"),
        ("", [], "'entry': this is required"),
    ],
)
def test_a_bad_matrix_is_explained(tmp_path, text, words, message):
    (tmp_path / "m.toml").write_text(text)
    result = image("build", "--list", "--matrix", tmp_path / "m.toml", *words)
    assert result.exit_code == 2
    assert message in result.stderr
    assert "m.toml" in result.stderr


def test_the_workflow_is_manual_pinned_hardened_and_writes_only_to_publish():
    workflow = yaml.safe_load((ROOT / ".github/workflows/images.yml").read_text())
    jobs = workflow["jobs"]
    assert workflow[True] == "workflow_dispatch"  # YAML reads the key `on` as true
    assert workflow["permissions"] == {"contents": "read"}
    assert [name for name, job in jobs.items() if "permissions" in job] == ["publish"]
    assert jobs["build"]["strategy"]["fail-fast"] is False
    for job in jobs.values():
        assert job["steps"][0]["uses"].startswith("step-security/harden-runner@")
        assert all(re.search("@[0-9a-f]{40}$", s["uses"]) for s in job["steps"] if "uses" in s)


@pytest.mark.root
def test_actionlint_passes():
    need("actionlint")
    workflows = list((ROOT / ".github/workflows").glob("*.yml"))
    linted = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
