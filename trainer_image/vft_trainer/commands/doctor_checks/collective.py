"""An all-reduce between this machine's GPUs, or between two CPU ranks. One rank of it."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from vft.common.formatting import counted
from vft_trainer.commands.doctor_checks.check import Check, failed, passed
from vft_trainer.engine.network import bus_gigabytes_a_second
from vft_trainer.runtime.devices import claim_gpu

NAME = "collective"
REMEDY = "run again with NCCL_DEBUG=INFO, and check the size of /dev/shm and `nvidia-smi topo -m`"


def checks(ranks: int, on_gpus: bool, rendezvous_file: str) -> Iterator[Check]:
    rank = int(os.environ["LOCAL_RANK"])
    device, backend = (claim_gpu(rank), "nccl") if on_gpus else (torch.device("cpu"), "gloo")
    dist.init_process_group(backend, init_method=Path(rendezvous_file).as_uri(), rank=rank, world_size=ranks)
    is_correct = sums_correctly(device, rank, ranks)
    rate = bus_gigabytes_a_second(device, ranks)
    if not is_correct:
        yield failed(NAME, f"rank {rank} got a wrong sum from an all-reduce; {REMEDY}")
    elif rank == 0:
        members = counted(ranks, "GPU" if on_gpus else "CPU rank")
        speeds = {"nodeLink": rate} if on_gpus else {}
        yield passed(NAME, f"all-reduce between {members} at {rate:.3g} GB/s over {backend}", **speeds)
    dist.destroy_process_group()


def sums_correctly(device: torch.device, rank: int, ranks: int) -> bool:
    """Whether an all-reduce gives this rank the right sum. All ranks must call this."""
    values = torch.arange(1 << 12, dtype=torch.float32)
    total = (values + rank).to(device)
    dist.all_reduce(total)
    return torch.equal(total.cpu(), ranks * values + sum(range(ranks)))
