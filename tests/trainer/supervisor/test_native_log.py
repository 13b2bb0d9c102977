"""The supervisor learns why native code has ended a rank, and the user still sees all of stderr."""

import os
import pty
import subprocess
import sys
import threading
from unittest import mock

import psutil
import pytest

from tests.harness.pretend_cuda import errors
from vft.protocol.stages import Culprit, Outcome, Stage, Verdict
from vft_trainer.supervisor.mailbox import Mailbox
from vft_trainer.supervisor.native_log import NativeLog
from vft_trainer.supervisor.peers import Peers
from vft_trainer.supervisor.watchdog import Watchdog

ECC, FULL, STACK, ILLEGAL = (
    errors.watchdogs_last_words(errors.accelerator_error(code))
    for code in (errors.ECC, errors.OUT_OF_MEMORY, errors.STACK, errors.ILLEGAL_ADDRESS)
)
REMOTE = errors.watchdogs_last_words(
    "NCCL error: remote process exited or there was a network error, NCCL version 2.29.7\n"
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting"
    " prematurely.\nLast error:\nuncorrectable ECC error encountered"
)
ABORTED = "Fatal Python error: Aborted"


def run_worker(file, code, **options):
    start = (
        "import os, pathlib, sys; from vft_trainer.supervisor.native_log import divert_native_stderr;"
        " divert_native_stderr(pathlib.Path(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", f"{start}; {code}", file], check=True, timeout=60, **options)


def outcome_of_second_pod(job, stderr, *, fatal=ABORTED, reported_first=None):
    """Rank 3 has written this. It is dead, unless rank 2 reports an outcome first."""
    request = job.but(compute={"gpusPerNode": 2}).request(Stage.TRAIN)
    mailbox = Mailbox(request.scratch)
    (rank := subprocess.Popen(["true"])).wait()
    (request.scratch / "pid-1").write_text(str(os.getpid() if reported_first else rank.pid))
    mailbox.fatal_log(1).write_text(fatal)
    mailbox.native_log(1).write_text(stderr)
    if reported_first:
        mailbox.post_outcome(0, reported_first)
    with mock.patch.object(psutil.Process, "children", return_value=[]):  # A watch ends them all.
        return Watchdog(request, 1, rank, mailbox, Peers(request, 1)).wait_for_outcome(threading.Event())


@pytest.mark.parametrize(
    ("stderr", "fatal", "verdict", "message"),
    [
        (ECC, ABORTED, Verdict.HARDWARE_FAULT, "rank 3: CUDA error: uncorrectable ECC error encountered"),
        (STACK, ABORTED, Verdict.HARDWARE_FAULT, "rank 3: CUDA error: hardware stack error"),
        (FULL, ABORTED, Verdict.REFUSED, "rank 3 ran out of GPU memory"),
        (ILLEGAL, ABORTED, Verdict.CRASHED, "rank 3: CUDA error: an illegal memory access was encountered"),
        (REMOTE, ABORTED, Verdict.PEER_LOST, "rank 3 lost contact with another rank"),
        (
            "Error out of memory at line 9 in file ops.cu\n",
            "",
            Verdict.REFUSED,
            "rank 3 ran out of GPU memory",
        ),
        (
            "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n",
            ABORTED,
            Verdict.CRASHED,
            "rank 3 was aborted, after it wrote: std::bad_alloc",
        ),
        (
            "[mov @ 0x1] 'CUDA error: uncorrectable ECC error.mp4' is cut short\n",
            "",
            Verdict.CRASHED,
            "rank 3 was killed, perhaps for lack of memory",
        ),
    ],
    ids=["ecc", "stack", "full", "illegal", "remote", "exit", "bad_alloc", "file name"],
)
def test_last_words_explain_a_ranks_end_and_are_shown(job, capfd, stderr, fatal, verdict, message):
    outcome = outcome_of_second_pod(job, stderr, fatal=fatal)
    assert (outcome.verdict, outcome.message.partition(";")[0]) == (verdict, message)
    assert stderr in capfd.readouterr().err


@pytest.mark.parametrize("stderr", [ECC, ECC.partition("terminate called")[0]], ids=["thrown", "only logged"])
def test_the_cause_is_found_when_a_neighbour_reports_first(job, stderr):
    lost = Outcome(verdict=Verdict.PEER_LOST, message="rank 2 lost contact with another rank")
    outcome = outcome_of_second_pod(job, stderr, reported_first=lost)
    assert (outcome.message[:18], outcome.culprit) == ("rank 3: CUDA error", Culprit(pod=1, is_certain=True))


def test_python_keeps_its_terminal_and_what_it_quotes_is_no_evidence(tmp_path):
    screen, terminal = pty.openpty()
    code = f"print(sys.stderr.isatty(), {ECC[:400]!r}, file=sys.stderr); os.write(2, b'native')"
    run_worker(tmp_path / "stderr", code, stderr=terminal)
    assert os.read(screen, 100).startswith(b"True [rank0]")
    assert (tmp_path / "stderr").read_text() == "native"
    os.close(screen)
    os.close(terminal)


def test_a_flood_blocks_no_rank_and_is_not_kept(tmp_path, capfd):
    native_log = NativeLog(file := tmp_path / "stderr")
    run_worker(file, f"os.write(2, b'again\\n' * 4_000_000); os.write(2, {ECC.encode()!r})")  # No one reads.
    native_log.pass_on()
    assert native_log.last_words() == "CUDA error: uncorrectable ECC error encountered"
    assert len(capfd.readouterr().err) < 2_000_000
    assert file.stat().st_blocks * 512 < 100_000
