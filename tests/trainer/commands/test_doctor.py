"""`vft doctor`, on this machine's CPU and on pretend GPUs that are sound or not."""

import json
import os
import resource
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness.commands import vft, warm_start
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.proxy import DENY, ignoring_conditions
from vft.launch.local import visible_gpus
from vft_trainer.commands import doctor
from vft_trainer.commands.doctor_checks import locked_memory, store
from vft_trainer.commands.doctor_checks.probe import probe
from vft_trainer.planning.efficiency import MeasuredSpeeds

pytestmark = pytest.mark.slow


def checks_of(done):
    checks = json.loads(done.stdout)["checks"]
    assert all(check.keys() == {"name", "result", "detail"} for check in checks)
    assert done.returncode == any(check["result"] == "failed" for check in checks), done.stderr
    return {check["name"]: (check["result"], check["detail"]) for check in checks}


def named(checks, result):
    return [name for name, (found, _) in checks.items() if found == result]


@pytest.mark.release
def test_without_a_gpu_it_checks_what_it_can_and_names_the_rest(s3_job):
    checks = checks_of(vft("doctor", s3_job.file(), "--json", env={"CUDA_VISIBLE_DEVICES": ""}))
    assert not named(checks, "failed"), checks
    assert {"driver", "gpu", "compilation: blocks"} <= {*named(checks, "skipped")}
    ran = {"store: output", "collective", "attention: flash", "recompute: all", "training", "resume"}
    assert ran <= {*named(checks, "passed")}
    assert "locked memory" in checks
    assert "the very weights" in checks["resume"][1]
    assert not list(s3_job.output.list())


@pytest.mark.release
def test_it_names_a_bad_gpu_and_a_bad_kernel_and_checks_the_rest_without_them():
    machine = Machine(gpus=3, most_computed=1 << 18, miscalculates=["gpu 0", "cudnn"])
    checks = checks_of(done := vft("doctor", "--json", env=machine.environment()))
    assert named(checks, "failed") == ["gpu 0", "attention: cuDNN"], checks
    assert {"compilation: blocks", "wan vaeCompilation: blocks", "resume"} <= {*named(checks, "passed")}
    assert "between 2 GPUs" in checks["collective"][1]
    assert "on 2 GPUs" in checks["training"][1]
    measured = MeasuredSpeeds.parse(json.loads(done.stdout)["measured"])
    assert 100 < measured.teraflops < 600, "below the rate of the pretend clock's matrix products"
    assert None not in (measured.node_link, measured.host_link)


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
@pytest.mark.release
def test_a_fault_of_the_gpus_fails_its_own_check(on, machine, expected, name, words):
    on(machine)
    (failure,) = (check for check in doctor.check_gpus(expected) if check.result == "failed")
    assert (failure.name, words in failure.detail) == (name, True), failure


# As the real library does, it counts nothing before it is started, and does not start without a device.
LIBCUDA = """
static int started;
int cuInit(unsigned flags) { started = GPUS > 0; return started ? 0 : 100; }
int cuDeviceGetCount(int *count) { if (!started) return 3; *count = GPUS; return 0; }
"""


@pytest.fixture
def without_nvidia_smi(on, monkeypatch, tmp_path):
    """Switches to a pretend machine that has only the driver's library."""

    def switch(machine):
        build = ["gcc", "-shared", "-fPIC", f"-DGPUS={machine.gpus}", "-xc", "-", "-o", "libcuda.so.1"]
        subprocess.run(build, input=LIBCUDA, text=True, cwd=tmp_path, check=True)
        on(machine)
        folders = [folder for folder in os.get_exec_path() if not Path(folder, "nvidia-smi").exists()]
        monkeypatch.setenv("PATH", os.pathsep.join(folders))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return switch


def test_a_healthy_node_passes_without_nvidia_smi(without_nvidia_smi):
    without_nvidia_smi(Machine(gpus=2))
    found = [(check.name, check.result) for check in doctor.check_gpus(2)]
    assert found == [("driver", "passed"), ("gpu 0", "passed"), ("gpu 1", "passed")]


@pytest.mark.parametrize(("gpus", "names"), [(0, []), (3, ["0", "1", "2"])])
def test_vft_run_finds_the_gpus_without_nvidia_smi(without_nvidia_smi, gpus, names):
    without_nvidia_smi(Machine(gpus=gpus))
    assert visible_gpus() == names


@pytest.fixture
def as_in_a_pod():
    """Gives a folder for devices. Meanwhile this process is not root, whom the limit may not bind."""
    user, limits = os.geteuid(), resource.getrlimit(resource.RLIMIT_MEMLOCK)
    os.seteuid(user or 65532)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)


@pytest.mark.parametrize(
    ("devices", "limit", "result", "words"),
    [
        ([], 0, "skipped", "only RDMA needs it"),
        (["rdma_cm", "uverbs0"], 0, "failed", "LimitMEMLOCK=infinity"),
        (["uverbs0"], 16 << 10, "failed", "may lock only 0.015625 MiB"),
        (["rdma_cm", "uverbs0", "uverbs1"], 64 << 10, "passed", "2 RDMA devices"),
    ],
)
def test_a_low_limit_on_locked_memory_fails_only_beside_rdma_devices(
    as_in_a_pod, devices, limit, result, words
):
    for device in devices:
        (as_in_a_pod / device).touch()
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]))
    check = locked_memory.check(as_in_a_pod, enough_bytes=32 << 10)
    assert (check.result, words in check.detail) == (result, True), check


def test_the_usual_limit_on_locked_memory_is_too_low_for_rdma(as_in_a_pod):
    (as_in_a_pod / "uverbs0").touch()
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    usual = 8 << 20
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (usual if hard < 0 else min(usual, hard), hard))
    assert locked_memory.check(as_in_a_pod).result == "failed"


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
