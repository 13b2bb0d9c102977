"""Tells a GPU's lack of memory from the host's lack of pinned memory, and says what would help."""

import linecache
import re
import traceback
from enum import Enum, auto

from vft.protocol.stages import Outcome, Stage, StageRequest, Verdict

_OF_THE_GPU = re.compile(
    r"CUDA out of memory|CUDA (driver )?error: out of memory"  # torch
    r"|_STATUS_ALLOC_FAILED|_DEVICE_ALLOCATION_FAILED"  # cuBLAS and cuDNN
    r"|Cuda failure (2 )?'out of memory'|Failed to CUDA calloc( async)? \d"  # NCCL
    r"|Triton Error \[CUDA\]: out of memory"
    r"|Error out of memory at line \d"  # bitsandbytes
)
_OF_PINNED_MEMORY = re.compile(r"Failed to CUDA host alloc \d")  # NCCL
_CALL_THAT_PINS = re.compile(r"""pin_memory(?!=False)|\.to\(\s*["']cpu["'][^)]*non_blocking=True""")


class Memory(Enum):
    GPU = auto()
    PINNED = auto()
    """The host's memory, locked so that a GPU can copy to and from it."""


def lacking_memory(text: str) -> Memory | None:
    """The memory that a message says is lacking. Only torch's GPU allocator has an exception for it."""
    if _OF_PINNED_MEMORY.search(text):
        return Memory.PINNED
    return Memory.GPU if _OF_THE_GPU.search(text) else None


def failed_to_pin(error: BaseException) -> bool:
    """Whether torch could not allocate pinned memory.

    torch 2.13 then raises the same class, code and text as when CUDA itself finds the GPU full. Only the
    call that raised tells the two apart.
    """
    frames = traceback.extract_tb(error.__traceback__)
    if not frames or not str(error).startswith("CUDA error: out of memory"):
        return False
    call = frames[-1]
    lines = linecache.getlines(call.filename)[(call.lineno or 1) - 1 : call.end_lineno]
    return bool(_CALL_THAT_PINS.search("".join(lines)))


def out_of_memory(memory: Memory, who: str, request: StageRequest) -> Outcome:
    if memory is Memory.PINNED:
        message = f"{who} ran out of pinned host memory, which is the node's RAM; {_to_pin_less(request)}"
    else:
        message = f"{who} ran out of GPU memory; {_to_save_gpu_memory(request)}"
    return Outcome(verdict=Verdict.REFUSED, message=message)


def _to_pin_less(request: StageRequest) -> str:
    train = request.spec.train
    remedies = {
        "set train.recompute: all": train.recompute == "offload",
        "set train.zero.offload: optimizer": train.zero.offload == "all",
        "set train.zero.offload: none": train.zero.offload == "optimizer",
        "lower train.microBatchSize": train.micro_batch_size > 1,
    }
    applicable = [remedy for remedy, applies in remedies.items() if applies and request.stage is Stage.TRAIN]
    more = "give it more RAM (on a cluster, raise the pool's perGpu.memory)"
    return ", or ".join([more, *applicable, "start a new run with a smaller bucket"])


def _to_save_gpu_memory(request: StageRequest) -> str:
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
