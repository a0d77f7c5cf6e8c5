"""The cache, against a registry on loopback and a stand-in for `enroot import`."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from imagekit import busybox_root, need, script, serving, tar_of

from nightring.cli import main
from nightring.containers import runtime
from nightring.containers.images.prepare import prepare
from nightring.containers.images.registry import Reference
from nightring.errors import UserError
from nightring.model import Cluster, Container, Launch, Limits, Task
from nightring.suites.site import Site

DAY = 86400
DIGEST = "sha256:" + "ab" * 32
ENROOT = """cd "${0%/*}"; echo "$4" >>calls
while [ -e hold ]; do sleep 0.02; done
[ ! -e "$3" ] && printf 'hsqs' >"$3" || exit 9
[ ! -e broken ] || { echo '[ERROR] returned error code: 404' >&2; exit 1; }
head -c 100 /dev/zero >>"$3"; cat calls >>"$3"
"""


class World:
    def __init__(self, folder, registry):
        self.bin, self.cache, self.registry = folder / "bin", folder / "cache", registry
        self.site, self.said = Site(image_cache=str(self.cache)), []
        script(self.bin / "enroot", ENROOT)
        (self.bin / "calls").touch()

    def task(self, image, runtime="enroot", **fields):
        image = str(image) if isinstance(image, Path) else f"{self.registry.address}/{image}"
        launch = Launch(("true",), container=Container(runtime, image))
        return Task("t", "t", "b", "command", 2, launch=launch, **fields)

    def prepare(self, *tasks, **options):
        return prepare(tasks, self.site, Cluster("local"), self.said.append, **options)

    def get(self, image, **fields):
        (task,) = self.prepare(self.task(image, **fields))
        return task.settled or task.launch.container

    def imports(self):
        return (self.bin / "calls").read_text().splitlines()

    def files(self):
        return sorted(p.suffix for p in self.cache.rglob("*") if p.is_file())


@pytest.fixture
def world(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("ENROOT_ALLOW_HTTP", "y")
    with serving() as registry:
        yield World(tmp_path, registry)


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: now() + days * DAY)


@pytest.mark.parametrize(
    ("name", "uri"),
    [
        ("ubuntu", "registry-1.docker.io#library/ubuntu:latest"),
        ("ubuntu:22.04", "registry-1.docker.io#library/ubuntu:22.04"),
        ("nvidia/cuda:12.4.1-base", "registry-1.docker.io#nvidia/cuda:12.4.1-base"),
        ("docker://docker.io/a/b", "registry-1.docker.io#a/b:latest"),
        (" ghcr.io/nvidia/jax:jax ", "ghcr.io#nvidia/jax:jax"),
        ("$oauthtoken@nvcr.io#nvidia/jax:25.04-py3", "$oauthtoken@nvcr.io#nvidia/jax:25.04-py3"),
        ("hub:5000/a/b/c:V1", "hub:5000#a/b/c:V1"),
        ("hub#a", "hub#a:latest"),
        (f"ghcr.io/a/b:c@{DIGEST}", f"ghcr.io#a/b:{DIGEST}"),
        (f"ghcr.io#a/b:{DIGEST}", f"ghcr.io#a/b:{DIGEST}"),
        (f"ubuntu@{DIGEST}", f"registry-1.docker.io#library/ubuntu:{DIGEST}"),
        *((name, name) for name in runtime.DEFAULT_IMAGES.values()),
    ],
)
def test_every_spelling_becomes_the_one_that_enroot_3_reads(name, uri):
    assert Reference.parse(name).uri("enroot") == f"docker://{uri}"


@pytest.mark.parametrize("name", ["a b", "-o", "ghcr.io/Big/x", "me:hunter22@ghcr.io#a/b"])
def test_a_bad_name_is_refused_without_its_password(name):
    with pytest.raises(UserError, match="is not an image") as refusal:
        Reference.parse(name)
    assert "hunter22" not in str(refusal.value)


def test_an_image_is_imported_once_and_again_when_its_tag_moves(world):
    first = world.registry.push("jax", "nightly", b"monday")
    tasks = world.prepare(world.task("jax:nightly"), world.task("jax:nightly"))
    (monday,) = {task.launch.container for task in tasks}
    assert (monday.identity, Path(monday.path).suffix) == (first, ".sqsh")
    assert world.get("jax:nightly") == monday
    assert world.imports() == [f"docker://{world.registry.address}#jax:{first}"]

    second = world.registry.push("jax", "nightly", b"tuesday")
    assert world.get("jax:nightly").identity == second != first
    assert world.prepare(*tasks) == tasks, "a resumed run keeps the image that it began with"
    assert len(world.imports()) == 2


def test_runs_that_start_together_share_one_import(world):
    world.registry.push("jax", "1.0")
    (world.bin / "hold").touch()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(world.get, "jax:1.0")
        while not world.imports():
            time.sleep(0.01)
        second = pool.submit(world.get, "jax:1.0")
        while not any(line.startswith("Waiting") for line in world.said):
            time.sleep(0.01)
        (world.bin / "hold").unlink()
    assert first.result() == second.result()
    assert len(world.imports()) == 1


def test_a_failed_import_settles_only_its_own_tasks_and_leaves_nothing(world):
    (world.bin / "broken").touch()
    on_host = Task("h", "h", "h", "command", 1, launch=Launch(("true",)))
    one, two, other = world.prepare(world.task("no:such"), world.task("no:such"), on_host)
    assert one.settled == two.settled
    assert (one.settled.verdict, one.settled.cause) == ("failed", "image-import-failed")
    assert "enroot exited with status 1: [ERROR] returned error code: 404" in one.settled.reason
    assert (other, world.files(), len(world.imports())) == (on_host, [], 1)


def test_the_last_copy_serves_when_the_new_one_is_not_to_be_had(world):
    world.registry.push("jax", "nightly", b"monday")
    monday = world.get("jax:nightly")
    world.registry.push("jax", "nightly", b"tuesday")
    (world.bin / "broken").touch()
    assert world.get("jax:nightly") == monday
    assert world.said[-1].startswith("Warning: using the copy")


@pytest.mark.parametrize(("tag", "imports"), [("latest", 2), ("1.2-nightly", 2), ("25.04-py3", 1)])
def test_without_an_answer_only_a_moving_tag_is_imported_each_night(world, later, tag, imports):
    identities = {world.get(f"jax:{tag}").identity, world.get(f"jax:{tag}").identity}
    later(1)
    identities.add(world.get(f"jax:{tag}").identity)
    assert len(world.imports()) == len(identities) == imports


def test_a_private_registry_is_asked_with_enroots_login(world, tmp_path, monkeypatch):
    digest, world.registry.login = world.registry.push("jax", "1"), "Basic bWU6czNjcmV0"
    (tmp_path / ".credentials").write_text("machine 127.0.0.1 login me password $MY_TOKEN\n")
    monkeypatch.setenv("ENROOT_CONFIG_PATH", str(tmp_path))
    monkeypatch.setenv("MY_TOKEN", "s3cret")
    assert world.get("jax:1").identity == digest


def test_a_damaged_copy_is_imported_again(world):
    world.registry.push("jax", "1.0")
    copy = Path(world.get("jax:1.0").path)
    copy.write_bytes(b"hsqs")
    assert Path(world.get("jax:1.0").path).stat().st_size > 100


def test_a_cancelled_run_ends_its_import(world):
    (world.bin / "hold").touch()
    task = world.task("jax:1.0")
    assert world.prepare(task, cancelled=world.imports) == [task]
    assert world.files() == []


def test_old_copies_are_pruned_but_none_that_a_run_may_need(world, later):
    for tag in ("old", "long", "tonight"):
        world.registry.push("jax", tag, tag.encode())
    old, tonight = Path(world.get("jax:old").path), Path(world.get("jax:tonight").path)
    long = Path(world.get("jax:long", limits=Limits(queue_timeout_s=30 * DAY)).path)
    killed, mine = old.with_name(".0123.tmp"), world.cache / "mine.sqsh"
    killed.touch(), mine.touch()
    later(13)
    world.get("jax:tonight")
    assert old.exists()
    later(28)
    world.get("jax:tonight")
    assert [p.exists() for p in (old, killed, long, tonight, mine)] == [False] * 2 + [True] * 3


def test_a_files_identity_follows_its_content(world, tmp_path):
    file, identities = tmp_path / "own.sqsh", []
    for content in (b"a", b"bb", b"a"):
        file.unlink(missing_ok=True)
        file.write_bytes(b"hsqs".ljust(96, b"\0") + content)
        identities += [world.get(file).identity, world.get(file).identity]
    assert [identities.index(identity) for identity in identities] == [0, 0, 2, 2, 0, 0]
    assert sum(line.startswith("Reading") for line in world.said) <= 3


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"<html>", "neither a squashfs nor a SIF"),
        (b"hsqs".ljust(40, b"\0") + (5000).to_bytes(8, "little") + bytes(999), "cut short"),
    ],
)
def test_a_bad_file_fails_before_any_node_is_taken(world, tmp_path, content, words):
    if content:
        (tmp_path / "own.sqsh").write_bytes(content)
    assert words in world.get(tmp_path / "own.sqsh").reason


def test_the_command_imports_the_sites_images_and_goes_on_after_a_failure(world, tmp_path):
    digest = world.registry.push("jax", "1.0")
    (site := tmp_path / "site.toml").write_text(
        f'runtime = "enroot"\nimage_cache = "cache"\n'
        f'[images]\nnccl = "gone.sqsh"\njax = "{world.registry.address}#jax:1.0"\n'
    )
    result = CliRunner().invoke(
        main, ["image", "import", f"--site={site}", "--backend=local", "--json"]
    )
    nccl, jax = json.loads(result.stdout)
    assert (result.exit_code, jax["identity"], jax["error"]) == (1, digest, None)
    assert Path(jax["path"]).is_relative_to(world.cache)
    assert "gone.sqsh: No such file" in nccl["error"]


@pytest.mark.root
def test_real_apptainer_imports_an_image_whose_variables_yield_to_the_suites(world, tmp_path):
    need("apptainer")
    layer = tar_of(busybox_root(tmp_path / "root"))
    digest = world.registry.push("box", "1", layer, ["PATH=/bin", "BOTH=image", "OWN=image"])
    container = world.get("box:1", runtime="apptainer")
    assert container.identity == digest
    argv = [*runtime.enter(container, ["BOTH"], [])[1], "sh", "-c", "echo $BOTH $OWN"]
    env = runtime.environment(container, os.environ, {"BOTH": "suite"}, gpus=False)
    assert subprocess.check_output(argv, env=env, text=True) == "suite image\n"
