"""Tells failures apart, since each kind is answered differently. torch marks most only by their text."""

import re

from vft import scratch
from vft.errors import BadNodeError, ExplainedError, Interrupted, Stale, UserError
from vft.formatting import redacted
from vft.stages import Culprit, Outcome, Stage, StageRequest, Verdict

_OURS = {
    UserError: Verdict.REFUSED,
    Stale: Verdict.STALE,
    Interrupted: Verdict.INTERRUPTED,
    ExplainedError: Verdict.CRASHED,
}
_OUT_OF_MEMORY = re.compile(
    r"CUDA out of memory|CUDA (driver )?error: out of memory"  # torch
    r"|_STATUS_ALLOC_FAILED|_DEVICE_ALLOCATION_FAILED"  # cuBLAS and cuDNN
    r"|Cuda failure (2 )?'out of memory'|Failed to CUDA calloc( async)? \d"  # NCCL
    r"|Triton Error \[CUDA\]: out of memory"
)
_PEER_GONE = re.compile("(closed|reset) by peer|Broken pipe|remote process exited|ncclRemoteError")
_GPU_FAULT = re.compile(
    "uncorrectable (ECC|NVLink) error|over nvlink or a hardware error|hardware stack error"
    "|fallen off the bus|GPU is lost"
)
"""A GPU's own errors. Any other of CUDA's may be a bug, and any of NCCL's another node's fault."""


def diagnose(error: Exception, request: StageRequest, *, rank: str | None) -> Outcome:
    if isinstance(error, BadNodeError):
        culprit = Culprit(pod=error.pod, is_certain=error.is_certain)
        return Outcome(verdict=Verdict.HARDWARE_FAULT, message=str(error), culprit=culprit)
    for kind, verdict in _OURS.items():
        if isinstance(error, kind):
            return Outcome(verdict=verdict, message=str(error))
    who = f"rank {rank}" if rank else f"the {request.stage} stage"
    text = redacted(str(error))
    if scratch.is_full(error):
        return Outcome(verdict=Verdict.CRASHED, message=scratch.full_message(request.scratch))
    if is_out_of_gpu_memory(text):
        return out_of_gpu_memory(who, request)
    if request.stage is Stage.TRAIN and _PEER_GONE.search(text):
        return Outcome(verdict=Verdict.PEER_LOST, message=f"{who} lost contact with another rank")
    verdict = (
        Verdict.HARDWARE_FAULT if isinstance(error, RuntimeError) and is_gpu_fault(text) else Verdict.CRASHED
    )
    return Outcome(verdict=verdict, message=f"{who}: {type(error).__name__}: {text}")


def is_gpu_fault(text: str) -> bool:
    return bool(_GPU_FAULT.search(text))


def is_out_of_gpu_memory(text: str) -> bool:
    """Whether a message means that. Only torch's own allocator has an exception for it."""
    return bool(_OUT_OF_MEMORY.search(text))


def out_of_gpu_memory(who: str, request: StageRequest) -> Outcome:
    return Outcome(
        verdict=Verdict.REFUSED, message=f"{who} ran out of GPU memory; {_to_save_memory(request)}"
    )


def _to_save_memory(request: StageRequest) -> str:
    train = request.spec.train
    remedies = {
        "set train.recompute: auto": train.recompute not in {"auto", "offload"},
        "set train.recompute: offload": train.recompute == "auto",
        "lower train.microBatchSize": train.micro_batch_size > 1,
        "set train.precision: bf16": train.precision == "fp32",
        "set train.basePrecision: int8": train.mode == "lora" and not train.base_precision,
        "set train.zero.stage: 3": train.zero.stage != 3,
        "set train.zero.offload: all": train.zero.stage == 3 and train.zero.offload != "all",
    }
    if request.stage is Stage.ENCODE and request.spec.data.vae_tiling != "always":
        return "start a new run with data.vaeTiling: always, or with a smaller bucket"
    if request.stage is Stage.CAPTION:
        return "start a new run with a smaller data.captioner.source, or fewer of its frames"
    applicable = [remedy for remedy, applies in remedies.items() if applies and request.stage is Stage.TRAIN]
    return ", or ".join([*applicable, "start a new run with a smaller bucket"])
