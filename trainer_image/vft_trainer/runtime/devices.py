"""The CPU or GPU that a process works on."""

import math
import time
from collections.abc import Callable

import torch

from vft.spec import Precision
from vft_trainer.runtime.cuda_start import starting_cuda
from vft_trainer.runtime.hardware import Card, allocator_bytes

DTYPES: dict[Precision, torch.dtype] = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}

_MOST_TIMED_RUNS = 4
_ENOUGH_SECONDS = 5


def use_one_thread() -> None:
    """Keeps a helper thread from starting an OpenMP team of its own, which would slow the main thread's."""
    torch.set_num_threads(1)


def claim_device(wanted: int, index: int) -> torch.device:
    """Takes one of the `wanted` GPUs, or the CPU if none is wanted, but never the one for the other."""
    torch.get_num_threads()  # Fixes this thread's count, before a helper changes what new ones get.
    if not wanted:
        return torch.device("cpu")
    with starting_cuda(wanted):
        return claim_gpu(index)


def claim_gpu(index: int) -> torch.device:
    """Makes a GPU this thread's, and keeps torch's allocator out of the memory that other libraries need."""
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    total = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(allocator_bytes(total) / total, device)
    return device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def card_of(device: torch.device) -> Card:
    memory = torch.cuda.get_device_properties(device).total_memory
    return Card(device_name(device), memory, torch.cuda.get_device_capability(device) >= (8, 9))


def fastest_seconds(work: Callable[[], object], device: torch.device, *, in_step: bool = False) -> float:
    """The time of the fastest of a few runs: at least two, since the first also plans and compiles.

    `in_step` makes it just two, so that ranks whose clocks differ do the work equally often.
    """
    fastest = math.inf
    for run in range(_MOST_TIMED_RUNS):
        fastest = min(fastest, seconds_for(work, device))
        if run and (in_step or fastest > _ENOUGH_SECONDS):
            break
    return fastest


def seconds_for(work: Callable[[], object], device: torch.device) -> float:
    """The time until the device has done the work, which on a GPU is long after the call returns."""
    if device.type != "cuda":
        since = time.perf_counter()
        work()
        return time.perf_counter() - since
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000
