import subprocess
import sys
import threading
from unittest import mock

import pytest
import torch

from tests.harness.commands import in_new_process
from tests.harness.pretend_cuda import errors
from vft.protocol.stages import Culprit, Stage, Verdict, first_cause
from vft_trainer.supervisor.diagnose import diagnose
from vft_trainer.supervisor.mailbox import Mailbox
from vft_trainer.supervisor.peers import Peers
from vft_trainer.supervisor.watchdog import Watchdog

FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("error", "verdict", "words"),
    [
        (FULL, Verdict.REFUSED, "rank 9 ran out of GPU memory"),
        (
            RuntimeError("NCCL error in: NCCLUtils.cpp:94\nLast error:\nCuda failure 2 'out of memory'"),
            Verdict.REFUSED,
            "out of GPU memory",
        ),
        (
            RuntimeError("NCCL error\nFailed to CUDA calloc 6291456 bytes"),
            Verdict.REFUSED,
            "out of GPU memory",
        ),
        (RuntimeError("Triton Error [CUDA]: out of memory"), Verdict.REFUSED, "out of GPU memory"),
        (RuntimeError("CUDA driver error: out of memory"), Verdict.REFUSED, "out of GPU memory"),
        (
            RuntimeError("CUDA error: uncorrectable ECC error encountered"),
            Verdict.HARDWARE_FAULT,
            "rank 9: RuntimeError: CUDA",
        ),
        (
            RuntimeError("NCCL error in: ProcessGroupNCCL.cpp, unhandled system error"),
            Verdict.CRASHED,
            "NCCL",
        ),
        (RuntimeError("CUDA error: device-side assert triggered"), Verdict.CRASHED, "assert"),
        (RuntimeError("cannot open 'uncorrectable ECC error.mp4'"), Verdict.CRASHED, "cannot open"),
        (
            RuntimeError("NCCL error\nLast error:\nFailed to CUDA host alloc 4096 bytes"),
            Verdict.REFUSED,
            "out of pinned host memory",
        ),
        (errors.accelerator_error(errors.OUT_OF_MEMORY), Verdict.REFUSED, "out of GPU memory"),
        (KeyError("uncorrectable ECC error.mp4"), Verdict.CRASHED, "KeyError"),
        (
            RuntimeError("NCCL error: remote process exited or there was a network error"),
            Verdict.PEER_LOST,
            "contact",
        ),
        (RuntimeError("Connection closed by peer [127.0.0.1]:1"), Verdict.PEER_LOST, "contact"),
        (KeyError("x"), Verdict.CRASHED, "rank 9: KeyError: 'x'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_are_told_apart(job, error, verdict, words):
    outcome = diagnose(error, job.request(Stage.TRAIN), pod=1, rank="9")
    assert outcome.verdict is verdict
    assert words in outcome.message


def test_out_of_memory_names_only_remedies_that_are_left(job):
    def advice(**train):
        request = job.but(train=train).request(Stage.TRAIN)
        return diagnose(FULL, request, pod=0, rank="0").message.partition("; ")[2]

    assert advice(recompute="none", microBatchSize=2).startswith(
        "set train.recompute: auto, or lower train.micro"
    )
    assert (
        advice(
            precision="bf16", basePrecision="fp8", recompute="offload", zero={"stage": 3, "offload": "all"}
        )
        == "start a new run with a smaller bucket"
    )


@pytest.mark.parametrize("code", [errors.STACK, errors.CONTAINED])
def test_an_error_that_a_bug_can_cause_proves_nothing_and_yields_to_one_that_does(job, code):
    vague, certain = (
        diagnose(errors.accelerator_error(each), job.request(Stage.TRAIN), pod=pod, rank="0")
        for pod, each in enumerate([code, errors.ECC])
    )
    assert vague.culprit == Culprit(pod=0, is_certain=False, may_follow_the_run=True)
    assert first_cause([vague, certain]).culprit == Culprit(pod=1, is_certain=True)


def fail_in(call, request):
    """The outcome when one call of torch's gets CUDA's error 2, which says nothing of whose memory it is."""

    def as_native_code(*args, **kwargs):
        try:
            raise errors.accelerator_error(errors.OUT_OF_MEMORY)
        except torch.AcceleratorError as error:
            error.__traceback__ = None
            raise

    with mock.patch.object(torch, "empty", as_native_code), pytest.raises(torch.AcceleratorError) as raised:
        call()
    return diagnose(raised.value, request, pod=0, rank="0")


def test_a_failure_to_pin_is_answered_with_less_offloading(job):
    train = {"recompute": "offload", "zero": {"stage": 3, "offload": "optimizer"}}
    request = job.but(train=train).request(Stage.TRAIN)
    offload = torch.autograd.graph.save_on_cpu(pin_memory=True).pack_hook
    assert fail_in(lambda: offload(torch.ones(1)), request).message == (
        "rank 0 ran out of pinned host memory, which is the node's RAM;"
        " give it more RAM (on a cluster, raise the pool's perGpu.memory), or set train.recompute: all,"
        " or set train.zero.offload: none, or start a new run with a smaller bucket"
    )
    assert "out of GPU memory" in fail_in(lambda: torch.empty(1, device="cuda"), request).message


def watch_a_rank_that_nccl_aborts(request, warning):
    """In a process of its own, since a watch ends all the children of its process."""
    mailbox = Mailbox(request.scratch)
    rank = subprocess.Popen([sys.executable, "-c", ""])
    (request.scratch / "pid-0").write_text(str(rank.pid))
    mailbox.fatal_log(0).write_text("Fatal Python error: Aborted")
    mailbox.nccl_log(0).write_text(
        f"host:1:1 [0] NCCL INFO Init\n\nhost:1:9 [0] alloc.h:178 NCCL WARN {warning}\n"
    )
    return Watchdog(request, 0, rank, mailbox, Peers(request, 0)).wait_for_outcome(threading.Event())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("warning", "verdict"),
    [
        ("Cuda failure 'out of memory'", Verdict.REFUSED),
        ("Cuda failure 714 'hardware stack error'", Verdict.HARDWARE_FAULT),
        ("NET/IB: Got completion with error 12", Verdict.CRASHED),
        ("Cuda failure 214 'uncorrectable ECC error encountered'", Verdict.HARDWARE_FAULT),
    ],
)
def test_nccls_warning_is_printed_and_explains_an_abort(job, capfd, warning, verdict):
    request = job.but(compute={"gpusPerNode": 1}).request(Stage.TRAIN)
    assert in_new_process(watch_a_rank_that_nccl_aborts, request, warning).verdict is verdict
    log = capfd.readouterr().err
    assert (f"NCCL WARN {warning}" in log, "NCCL INFO" in log) == (True, False)
