"""A small cluster with a cap on memory, and the site's ways out. On the two-node scale model."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.lab


def site(lab, text):
    lab.write("nightring.toml", f"{text}\n{(lab.folder / 'site.toml').read_text()}")


def suite(lab, script, more=""):
    """Runs the script on each node, and then the model's all_reduce."""
    command = ["/bin/sh", "-c", f"{script}; exec {lab.folder}/bin/all_reduce_perf"]
    head = '[[benchmark]]\nname = "a"\ntool = "command"\nnodes = 2\n'
    lab.write("s.toml", f"{head}command = {json.dumps(command)}\n{more}")
    done = lab.nightring("run", "s.toml", "--json")
    log = next(Path(done.json["run"]).glob("tasks/*/1/output.log"), None)
    return done, log.read_text() if log else ""


def test_two_nodes_under_a_memory_cap_are_measured_across_the_network(small_model):
    lab = small_model
    lab.root("scontrol", "update", "PartitionName=main", "MaxMemPerCPU=4000")
    done = lab.nightring("run", "nightly", "--only", "fleet", "--only", "nccl-alltoall", "--json")
    lab.root("scontrol", "update", "PartitionName=main", "MaxMemPerCPU=0")
    assert (done.returncode, done.json["coverage"]["tested"]) == (0, lab.nodes), done.stderr
    assert [(task["nodes"], task["verdict"]) for task in done.json["tasks"]] == [
        *((2, "passed"), (1, "passed"), (2, "passed"), (4, "skipped"), (8, "skipped"))
    ]
    for name in "fleet", "nccl-alltoall-2n":
        attempt = json.loads(Path(done.json["run"], f"tasks/{name}/1/attempt.json").read_text())
        assert attempt["facts"]["network"] == "IB"


def test_setup_and_options_reach_slurm_and_the_ranks_and_a_secret_reaches_no_file(small_model):
    comment = "a b 'c' \"d\" \\e #f $HOME"
    setup = 'export WHERE="set up on $(hostname)"\nexport MY_TOKEN=swordfish42\nPATH=/first:$PATH'
    keys = {"setup": setup, "sbatch_options": [f"--comment={comment}"]}
    site(small_model, "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items()))
    seen = "$WHERE|$MY_TOKEN|${PATH%%:*}|$SLURM_CPUS_PER_TASK|$(squeue -hj$SLURM_JOB_ID -o%k)"
    shown = f'printf "%s\\n" "{seen}"'
    done, log = suite(small_model, shown, 'srun_options = ["-c", "3"]')
    assert done.returncode == 0, done.stderr + log
    assert log.count(f"set up on worker-0|<hidden>|/first|3|{comment}\n") == 2, log
    stored = (path for path in small_model.work.glob("runs/**/*") if path.is_file())
    assert [path for path in stored if b"swordfish42" in path.read_bytes()] == []


@pytest.mark.full
def test_a_colon_in_a_command_reaches_the_program(small_model):
    script = f'echo "[$*]"; exec {small_model.folder}/bin/all_reduce_perf'
    command = json.dumps(["/bin/sh", "-c", script, "sh", "a", ":", "b  c"])
    head = '[[benchmark]]\nname = "a"\ntool = "command"\nnodes = 2\n'
    small_model.write("s.toml", f"{head}command = {command}\n")
    done = small_model.nightring("run", "s.toml", "--json")
    assert done.returncode == 0, done.stderr
    assert "[a : b  c]" in Path(done.json["run"], "tasks/a-2n/1/output.log").read_text()


def test_a_setup_that_fails_stops_the_run_before_it_takes_whole_nodes(small_model):
    site(small_model, 'setup = """\ntrue\nsource ./mine.sh\n"""')
    done, _ = suite(small_model, "true")
    assert (done.returncode, done.json["tasks"][0]["attempts"]) == (3, 0)
    assert "line 2 ended with status 1" in done.stderr
    small_model.write("mine.sh", "true")
    assert suite(small_model, "true")[0].returncode == 0


def test_on_a_busy_cluster_the_first_job_looks_for_the_next_run(small_model):
    small_model.root("sbatch", "-N2", "--exclusive", "-o", os.devnull, "--wrap=sleep 6")
    small_model.until(lambda: small_model.queue() == ["wrap RUNNING"])
    done, _ = suite(small_model, "true")
    assert done.returncode == 0 and "(none is free)" in done.stderr, done.stderr
    assert "by a look at worker-0" in small_model.nightring("plan").stdout


@pytest.mark.full
def test_gpus_that_slurm_does_not_list_are_found_and_never_passed_over(start_troubled):
    lab = start_troubled().fresh()
    devices = lab.top / "dev"
    devices.mkdir()
    lab.root(
        "sh", "-ec", f"cp -a /dev/. {devices} 2>/dev/null || true; mount --rbind {devices} /dev"
    )
    lab.restart(slurm=lambda conf: conf.replace(" Gres=gpu:4", ""), gres=lambda _: "")
    lab.write("s.toml", '[[benchmark]]\nname = "j"\ntool = "jax"\nnodes = 2\nsteps = 3\n')
    assert "none in use" in lab.finish(lab.start_as_root("doctor")).stdout
    for number in range(4):
        (devices / f"nvidia{number}").touch()
    done = lab.finish(lab.start_as_root("run", "s.toml", "--json"))
    assert (done.returncode, done.json["tasks"][0]["cause"]) == (3, "gpus-unused"), done.stderr
    assert "4 on each node" in lab.finish(lab.start_as_root("doctor")).stdout
    done = lab.finish(lab.start_as_root("run", "--only", "nccl-all-reduce-4n", "--json"))
    assert done.returncode == 0, done.stderr
    assert done.json["tasks"][0]["largest_size_busbw_GBps"] > 150


@pytest.mark.full
def test_jax_finds_its_first_rank_where_node_names_are_not_host_names(start_troubled):
    def renamed(conf):
        hosts = "NodeHostname=worker-[0-7] NodeAddr=10.77.0.[10-17]"
        return conf.replace("NodeName=worker-[0-7]", f"NodeName=gpu-[0-7] {hosts}")

    lab = start_troubled().fresh()
    for number in range(8):
        (lab.folder / f"spool/gpu-{number}").mkdir()
        (lab.folder / f"run/worker-{number}.pid").rename(lab.folder / f"run/gpu-{number}.pid")
        (lab.folder / f"run/worker-{number}.pid").symlink_to(f"gpu-{number}.pid")
    lab.restart(slurm=renamed, topology=lambda conf: conf.replace("worker", "gpu"))
    lab.write("nightring.toml", "gpus_per_node = 0")
    benchmark = '[[benchmark]]\nname = "j"\ntool = "jax"\nnodes = 2\nsteps = 3\n'
    lab.write("s.toml", f'retries = 0\nstartup_timeout = "60s"\n{benchmark}')
    done = lab.finish(lab.start_as_root("run", "s.toml", "--json"))
    assert done.returncode == 0, done.stderr
    assert all(host.startswith("gpu-") for host in done.json["tasks"][0]["hosts"])
