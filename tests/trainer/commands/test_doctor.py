"""`vft doctor`, on this machine's CPU and on pretend GPUs that are sound or not."""

import json

import pytest

from tests.harness.commands import vft, warm_start
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.proxy import DENY, ignoring_conditions
from vft_trainer.commands import doctor
from vft_trainer.commands.doctor_checks import store
from vft_trainer.commands.doctor_checks.probe import probe

pytestmark = pytest.mark.slow


def checks_of(*arguments, env):
    done = vft("doctor", *arguments, "--json", env=env)
    checks = json.loads(done.stdout)["checks"]
    assert all(check.keys() == {"name", "result", "detail"} for check in checks)
    assert done.returncode == any(check["result"] == "failed" for check in checks), done.stderr
    return {check["name"]: (check["result"], check["detail"]) for check in checks}


def named(checks, result):
    return [name for name, (found, _) in checks.items() if found == result]


@pytest.mark.release
def test_without_a_gpu_it_checks_what_it_can_and_names_the_rest(s3_job):
    checks = checks_of(s3_job.file(), env={"CUDA_VISIBLE_DEVICES": ""})
    assert not named(checks, "failed"), checks
    assert {"driver", "gpu", "compilation: blocks"} <= {*named(checks, "skipped")}
    ran = {"store: output", "collective", "attention: flash", "recompute: all", "training", "resume"}
    assert ran <= {*named(checks, "passed")}
    assert "the very weights" in checks["resume"][1]
    assert not list(s3_job.output.list())


@pytest.mark.release
def test_it_names_a_bad_gpu_and_a_bad_kernel_and_checks_the_rest_without_them():
    machine = Machine(gpus=3, most_computed=1 << 18, miscalculates=["gpu 0", "cudnn"])
    checks = checks_of(env=machine.environment())
    assert named(checks, "failed") == ["gpu 0", "attention: cuDNN"], checks
    assert {"compilation: blocks", "wan vaeCompilation: blocks", "resume"} <= {*named(checks, "passed")}
    assert "between 2 GPUs" in checks["collective"][1]
    assert "on 2 GPUs" in checks["training"][1]


@pytest.fixture
def on(monkeypatch):
    """Has this process's probes run on that pretend machine."""

    def switch(machine):
        for name, value in warm_start(machine.environment()).items():
            monkeypatch.setenv(name, value)

    return switch


@pytest.mark.parametrize(
    ("machine", "expected", "name", "words"),
    [
        (Machine(gpus=0), None, "driver", "couldn't communicate with the NVIDIA driver"),
        (Machine(gpus=1), 8, "driver", "there should be 8 GPUs, and torch sees 1"),
        (Machine(miscalculates=["gpu 1"]), None, "gpu 1", "gives wrong matrix products"),
        (Machine(slowness={"gpu 0": 3}), 2, "gpu 0", "what throttles it"),
    ],
    ids=["no driver", "too few", "wrong", "slow"],
)
def test_a_fault_of_the_gpus_fails_its_own_check(on, machine, expected, name, words):
    on(machine)
    (failure,) = (check for check in doctor.check_gpus(expected) if check.result == "failed")
    assert (failure.name, words in failure.detail) == (name, True), failure


def test_a_collective_that_crashes_fails_with_nccls_words(on, tmp_path):
    on(Machine(nccl_bytes=10**12))
    (check,) = doctor.check_collective(2, tmp_path)
    assert (check.result, "ncclUnhandledCudaError" in check.detail) == ("failed", True), check


def test_a_check_that_hangs_is_ended(on, tmp_path):
    on(Machine())
    alone = {"ranks": 2, "on_gpus": False, "rendezvous_file": str(tmp_path / "file")}
    (check,) = probe("x", "collective", alone, seconds=1, remedy="ask", environments=[{"LOCAL_RANK": "0"}])
    assert (check.result, check.detail) == ("failed", "it did not end within 1s; ask")


def test_a_store_that_cannot_be_written_fails(s3_job, proxy):
    proxy.rule = lambda request: DENY if request.command == "PUT" else None
    data, *written = store.checks(s3_job.but(storage={"endpoint": proxy.endpoint}).spec)
    assert [(each.result, "access is denied" in each.detail) for each in written] == [("failed", True)] * 2
    assert data.result == "passed"


def test_a_store_that_ignores_conditions_fails(s3_job, proxy):
    proxy.rule = ignoring_conditions(s3_job.spec.storage)
    _, output, _ = store.checks(s3_job.but(storage={"endpoint": proxy.endpoint}).spec)
    assert (output.result, "ignores If-None-Match" in output.detail) == ("failed", True)
    assert not list(s3_job.output.list())
