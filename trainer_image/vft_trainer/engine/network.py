"""Measures a gang's network at its start, because NCCL falls back to TCP without a word."""

import os
import re
from pathlib import Path

import torch
import torch.distributed as dist

from vft.protocol.stages import Network
from vft_trainer.engine.gang import Gang
from vft_trainer.runtime.devices import seconds_for

_BYTES = {"cuda": 256 << 20, "cpu": 4 << 20}
_ROUNDS = 3


def capture_nccl_log(file: Path) -> None:
    """Sends NCCL's log to a file, since it names its transport nowhere else.

    The supervisor prints the warnings in it. Logging that the pool has asked for is left as it is.
    """
    if "NCCL_DEBUG" not in os.environ:
        os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET", NCCL_DEBUG_FILE=str(file))


def nccl_transport(log: str) -> tuple[str | None, bool]:
    """The transport's name, and whether it is TCP. The libfabric plugin may itself have fallen back."""
    network = re.search(r"Using network (.+)", log)
    provider = re.search(r"Selected provider is (\w+)", log, re.IGNORECASE)
    if not network:
        return None, False
    name = network[1].strip()
    if provider and name != "Socket":
        return f"{name} ({provider[1]})", provider[1] in {"tcp", "sockets"}
    return name, name == "Socket"


def bus_gigabytes_a_second(device: torch.device, ranks: int) -> float:
    """An all-reduce's bus bandwidth, as nccl-tests defines it. All ranks must call this."""
    payload = torch.zeros(_BYTES[device.type] // 4, device=device)
    # The first round also sets up the connections.
    _, *seconds = (seconds_for(lambda: dist.all_reduce(payload), device) for _ in range(1 + _ROUNDS))
    return payload.nbytes / min(seconds) * 2 * (ranks - 1) / ranks / 1e9


def measure(gang: Gang, nccl_log: Path) -> Network:
    rate = bus_gigabytes_a_second(gang.device, gang.size)
    transport: tuple[str | None, bool] = ("gloo", True)
    if gang.device.type == "cuda":
        transport = nccl_transport(nccl_log.read_text(errors="replace") if nccl_log.exists() else "")
    # One node on TCP slows them all.
    name, is_tcp = max(gang.gather(transport), key=lambda each: each[1])
    return Network(transport=name, is_tcp=is_tcp, gigabytes_per_second=rate)
