"""`vft run` as a user runs it: real supervisors, torchrun agents and signals."""

import contextlib
import json
import os
import signal
import subprocess

import psutil
import pytest
import torch

from tests.harness.commands import VFT, vft
from tests.harness.processes import eventually
from tests.harness.stored_runs import command
from vft.runs import paths
from vft_trainer.checkpoints.retention import committed_steps

pytestmark = pytest.mark.slow


@pytest.fixture
def gang(job):
    return job.but(
        compute={"nodes": 2}, train={"steps": 120, "globalBatchSize": 2}, checkpoints={"everySteps": 20}
    )


@contextlib.contextmanager
def training(job):
    """Yields `vft run` once it has saved a checkpoint, and checks that it leaves no process behind."""
    before = committed_steps(job.output)
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    process = psutil.Popen([*VFT, "run", job.file()], env=env, stderr=subprocess.PIPE, text=True)
    eventually(lambda: committed_steps(job.output) != before or process.poll() is not None, seconds=200)
    family = [process, *process.children(recursive=True)]
    try:
        yield process
        eventually(lambda: not any(map(alive, family)))
    finally:
        for member in filter(alive, family):
            member.kill()


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def rank(process, number):
    return next(
        child for child in process.children(recursive=True) if child.environ().get("RANK") == str(number)
    )


@pytest.mark.release
@pytest.mark.promise
def test_a_run_that_is_stopped_and_killed_ends_with_the_same_weights(gang):
    expected = gang.elsewhere("straight").run().weights()

    with training(gang) as process:
        listening = [
            c for p in process.children(recursive=True) for c in p.net_connections() if c.status == "LISTEN"
        ]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        assert rank(process, 1).environ()["OMP_NUM_THREADS"] == str(max(len(os.sched_getaffinity(0)) // 2, 1))
        process.send_signal(signal.SIGINT)
        log = process.communicate()[1]
    assert process.returncode == 1
    assert "GB/s over gloo" in log
    assert f"error: stopped on request, with step {committed_steps(gang.output)[-1]} saved" in log

    with training(gang) as process:
        process.kill()
    torch.testing.assert_close(gang.run().weights(), expected, atol=0, rtol=0)


@pytest.mark.release
@pytest.mark.promise
def test_a_killed_rank_is_restarted_and_the_run_ends_with_the_same_weights(gang):
    expected = gang.elsewhere("straight").run().weights()
    with training(gang) as process:
        rank(process, 1).kill()
        log = process.communicate()[1]
    assert process.returncode == 0, log
    assert "Restarting at the train stage in 10s, because rank 1 was killed" in log
    torch.testing.assert_close(gang.weights(), expected, atol=0, rtol=0)


@pytest.mark.release
def test_relative_paths_start_at_the_job_file(job, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('shadowed')")
    job.but(data={"source": "clips"}, storage={"output": "runs/one"}).file()
    done = vft("run", f"{tmp_path.name}/job.yaml", cwd=tmp_path.parent)
    assert done.stdout.startswith(f"The weights are in {tmp_path.name}/runs/one/exports/final\n"), done.stderr
    assert "\r" not in done.stderr
    assert (tmp_path / "runs/vft-cache").is_dir()
    assert json.loads((tmp_path / "runs/one/result.json").read_text())["step"] == 6
    assert vft("fetch", tmp_path / "job.yaml", tmp_path / "lora").returncode == 0
    assert (tmp_path / "lora" / paths.LORA_WEIGHTS).is_file()
    assert "train[0] 6/6 steps" in command("logs", tmp_path / "job.yaml")
    assert "scan[0] Using 2 of 2 clips" in command("logs", tmp_path / "runs/one", "--stage", "scan")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train": {"stesp": 1}}, "spec.train.stesp: unknown field"),
        ({"compute": {"gpusPerNode": 1}}, "needs 1 GPU and this machine shows 0"),
        ({"compute": {"gpusPerNode": None}}, "set compute.gpusPerNode: 0"),
        ({"deadlineSeconds": 1}, "spec.deadlineSeconds has passed"),
        ({"suspend": True}, "spec.suspend is true"),
        ({"model": {"source": "./nowhere"}}, "does not exist or is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_ends_in_one_line(job, change, words):
    done = vft("run", job.but(**change).file(), env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1
    assert words in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    if "deadlineSeconds" not in change:
        assert not list(job.output.list()), "a scan that has not accepted the output keeps no log there"


def test_the_stages_find_what_a_relative_pythonpath_names(job, tmp_path):
    (tmp_path / "elsewhere/extras").mkdir(parents=True)
    (tmp_path / "elsewhere/extras/sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'vft_trainer.supervisor' in sys.orig_argv:\n"
        "    open('found', 'w').close()\n"
        "    os.kill(os.getppid(), 15)\n"
    )
    command, env = [*VFT, "run", job.file()], os.environ | {"PYTHONPATH": "extras"}
    subprocess.run(command, env=env, cwd=tmp_path / "elsewhere", capture_output=True)
    assert (tmp_path / "found").exists()
