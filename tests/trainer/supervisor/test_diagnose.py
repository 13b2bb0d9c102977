import subprocess
import sys
import threading

import pytest
import torch

from tests.harness.commands import in_new_process
from vft.stages import Stage, Verdict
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
    outcome = diagnose(error, job.request(Stage.TRAIN), rank="9")
    assert outcome.verdict is verdict
    assert words in outcome.message


def test_out_of_memory_names_only_remedies_that_are_left(job):
    def advice(**train):
        return diagnose(FULL, job.but(train=train).request(Stage.TRAIN), rank="0").message.partition("; ")[2]

    assert advice(recompute="none", microBatchSize=2).startswith(
        "set train.recompute: auto, or lower train.micro"
    )
    assert (
        advice(
            precision="bf16", basePrecision="fp8", recompute="offload", zero={"stage": 3, "offload": "all"}
        )
        == "start a new run with a smaller bucket"
    )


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
        ("NET/IB: Got completion with error 12", Verdict.CRASHED),
        ("Cuda failure 214 'uncorrectable ECC error encountered'", Verdict.HARDWARE_FAULT),
    ],
)
def test_nccls_warning_is_printed_and_explains_an_abort(job, capfd, warning, verdict):
    request = job.but(compute={"gpusPerNode": 1}).request(Stage.TRAIN)
    assert in_new_process(watch_a_rank_that_nccl_aborts, request, warning).verdict is verdict
    log = capfd.readouterr().err
    assert (f"NCCL WARN {warning}" in log, "NCCL INFO" in log) == (True, False)
