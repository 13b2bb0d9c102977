"""Tells failures apart, since each kind is answered differently. torch marks most only by their text."""

import re

from vft.common import scratch
from vft.common.cuda_errors import may_be_a_bug_or_a_bad_gpu, proves_a_bad_gpu
from vft.common.errors import (
    BadNodeError,
    CudaStartError,
    ExplainedError,
    Interrupted,
    Stale,
    SupersededError,
    UserError,
)
from vft.common.formatting import redacted
from vft.protocol.stages import Culprit, Outcome, Stage, StageRequest, Verdict
from vft_trainer.supervisor.out_of_memory import Memory, failed_to_pin, lacking_memory, out_of_memory

_OURS = {
    UserError: Verdict.REFUSED,
    Stale: Verdict.STALE,
    Interrupted: Verdict.INTERRUPTED,
    ExplainedError: Verdict.CRASHED,
}
_PEER_GONE = re.compile("(closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError")
_FROM_A_GPU_LIBRARY = re.compile(
    r"(\w+Error: )?"  # The compiler wraps what it has caught.
    r"(CUDA (driver error|error|out of memory|call failed)|NCCL (error|Error|communicator)"
    r"|cuDNN (Frontend )?error|Triton Error"
    r"|Error .* at line \d+ in file )"  # bitsandbytes writes this, and exits.
)
"""How their errors begin. An error that begins otherwise may only be quoting a caption or a file's name."""


def diagnose(error: Exception, request: StageRequest, *, pod: int, rank: str | None) -> Outcome:
    """The outcome of a worker in the pod of that index, which has raised the error."""
    if isinstance(error, BadNodeError):
        culprit = Culprit(
            pod=error.pod, is_certain=error.is_certain, may_follow_the_run=error.may_follow_the_run
        )
        return Outcome(verdict=Verdict.HARDWARE_FAULT, message=str(error), culprit=culprit)
    if isinstance(error, CudaStartError):
        if not request.has_other_nodes:
            return Outcome(verdict=Verdict.REFUSED, message=str(error))
        culprit = Culprit(pod=pod, is_certain=False, may_follow_the_run=True)
        return Outcome(verdict=Verdict.HARDWARE_FAULT, message=str(error), culprit=culprit)
    for kind, verdict in _OURS.items():
        if isinstance(error, kind):
            return Outcome(
                verdict=verdict, message=str(error), is_superseded=isinstance(error, SupersededError)
            )
    who = f"rank {rank}" if rank else f"the {request.stage} stage"
    text = redacted(str(error))
    if scratch.is_full(error):
        return Outcome(verdict=Verdict.CRASHED, message=scratch.full_message(request.scratch))
    if memory := Memory.PINNED if failed_to_pin(error) else lacking_memory(text):
        return out_of_memory(memory, who, request)
    if lost := _peer_lost(text, who, request):
        return lost
    message = f"{who}: {type(error).__name__}: {text}"
    fault = isinstance(error, RuntimeError) and _FROM_A_GPU_LIBRARY.match(text) and gpu_fault(message, pod)
    return fault or Outcome(verdict=Verdict.CRASHED, message=message)


def diagnose_native_error(text: str, request: StageRequest, *, pod: int, who: str) -> Outcome | None:
    """The outcome of a worker whose native code has written this error, if a GPU's library has raised it."""
    if not _FROM_A_GPU_LIBRARY.match(text):
        return None
    if memory := lacking_memory(text):
        return out_of_memory(memory, who, request)
    message = f"{who}: {text}"
    known = _peer_lost(text, who, request) or gpu_fault(message, pod)
    return known or Outcome(verdict=Verdict.CRASHED, message=message)


def gpu_fault(message: str, pod: int) -> Outcome | None:
    """Blames the pod's node, if the message has a GPU's own error.

    Any other of CUDA's errors is more likely a bug, and any of NCCL's may be another node's fault.
    """
    is_certain = proves_a_bad_gpu(message)
    if not is_certain and not may_be_a_bug_or_a_bad_gpu(message):
        return None
    culprit = Culprit(pod=pod, is_certain=is_certain, may_follow_the_run=not is_certain)
    return Outcome(verdict=Verdict.HARDWARE_FAULT, message=message, culprit=culprit)


def _peer_lost(text: str, who: str, request: StageRequest) -> Outcome | None:
    if request.stage is Stage.TRAIN and _PEER_GONE.search(text):
        return Outcome(verdict=Verdict.PEER_LOST, message=f"{who} lost contact with another rank")
    return None
