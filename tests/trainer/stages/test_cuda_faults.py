"""CUDA's failures on the pretend device, from the rank that meets them to the outcome of its pod."""

import os

import pytest

from tests.harness.commands import in_new_process, vft
from tests.harness.pretend_cuda import errors
from tests.harness.pretend_cuda.settings import VARIABLE, Machine
from tests.harness.supervisors import Supervisors
from vft.protocol.stage_table import STAGES
from vft.protocol.stages import Culprit, Stage, Verdict
from vft_trainer.runtime.devices import claim_device
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import run_stage
from vft_trainer.supervisor.diagnose import diagnose

pytestmark = pytest.mark.slow

IN_DOUBT = Culprit(pod=1, is_certain=False, may_follow_the_run=True)


def test_a_rank_that_nccls_watchdog_aborts_blames_its_node_and_is_not_restarted_there(job, capfd):
    job = job.prepare().but(compute={"gpusPerNode": 2})
    with Supervisors(job, env=Machine(sticky_errors={"gpu 1": errors.ECC}).environment()) as gang:
        (outcome,) = gang.outcomes()
    assert outcome.message == "rank 1: CUDA error: uncorrectable ECC error encountered"
    assert (outcome.culprit, outcome.progress) == (Culprit(pod=0, is_certain=True), None)
    assert capfd.readouterr().err.count("terminate called after throwing") == 1


def outcomes_of_starts(request, machines):
    """Those that fail to count the GPUs must come first, since CUDA starts only once in a process."""
    outcomes = []
    for machine in machines:
        os.environ[VARIABLE] = machine.environment()[VARIABLE]
        with pytest.raises(Exception, match=r"CUDA|GPU") as raised:
            claim_device(2, 0)
        outcomes.append(diagnose(raised.value, request, pod=1, rank="2"))
    return outcomes


def test_cuda_that_cannot_start_gives_torchs_reason_and_blames_the_node_only_if_others_may_differ(job):
    cases = [
        (Machine(start_error=errors.OLD_DRIVER), "too old (found version 12040); update the driver", None),
        (Machine(start_error=errors.NOT_READY), "Error 802: system not yet initialized", IN_DOUBT),
        (Machine(gpus=0), "No CUDA GPUs are available", IN_DOUBT),
        (Machine(gpus=1), "asked for 2 GPUs and sees 1", IN_DOUBT),
        (Machine(start_error=errors.BUSY), "busy or unavailable", IN_DOUBT),
        (Machine(start_error=errors.OUT_OF_MEMORY), "cannot start: CUDA error: out of memory", IN_DOUBT),
        (Machine(start_error=errors.ECC), "uncorrectable ECC error", Culprit(pod=1, is_certain=True)),
    ]
    machines = [machine for machine, _, _ in cases]
    found = in_new_process(
        outcomes_of_starts, job.request(Stage.TRAIN), machines, env=Machine().environment()
    )
    for outcome, (_, words, culprit) in zip(found, cases, strict=True):
        assert words in outcome.message
        assert (outcome.verdict, outcome.culprit) == (
            Verdict.HARDWARE_FAULT if culprit else Verdict.REFUSED,
            culprit,
        )


def culprits_of(requests):
    return [run_stage(Pod(request, 1)).culprit for request in requests]


def test_every_stage_with_gpus_leaves_a_node_on_which_cuda_cannot_start(job, films, toy_captioner):
    data = {"source": str(films), "captioner": {"source": str(toy_captioner)}}
    job = job.but(data=data, compute={"gpusPerNode": 1}).run(until=Stage.CAPTION)
    requests = [job.request(stage) for stage, definition in STAGES.items() if definition.gpus]
    env = Machine(start_error=errors.NOT_READY).environment()
    assert in_new_process(culprits_of, requests, env=env) == [IN_DOUBT] * 4


@pytest.mark.release
def test_vft_run_ends_at_once_if_cuda_cannot_start(job):
    env = Machine(start_error=errors.NOT_READY).environment()
    done = vft("run", job.but(compute={"gpusPerNode": 1}).file(), env=env)
    assert done.stderr.endswith("Error 802: system not yet initialized\n")
    assert (done.returncode, "Restarting" in done.stderr) == (1, False)


@pytest.mark.release
def test_a_host_that_cannot_pin_is_not_told_to_offload_more(job):
    train = {"compile": "never", "zero": {"stage": 2, "offload": "optimizer"}}
    job = job.but(compute={"gpusPerNode": 1}, train=train)
    last_line = vft("run", job.file(), env=Machine(most_pinned_bytes=0).environment()).stderr.splitlines()[-1]
    assert "rank 0 ran out of pinned host memory" in last_line
    assert ("offload: none" in last_line, "recompute: offload" in last_line) == (True, False)
