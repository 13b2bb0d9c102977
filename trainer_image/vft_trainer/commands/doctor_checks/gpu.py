"""One GPU's arithmetic, memory and speed."""

from collections.abc import Iterator

import torch

from vft.common.formatting import size
from vft_trainer.commands.doctor_checks.check import Check, failed, passed
from vft_trainer.runtime.devices import claim_gpu, device_name, fastest_seconds
from vft_trainer.runtime.hardware import RUNTIME_BYTES, peak_operations
from vft_trainer.runtime.matrix_products import multiplies_exactly, products

REMEDY = "look for Xid errors in the node's kernel log, and take the node out of its pool"

_SIDE = 8192
_PRODUCTS = 20
_BYTES_COPIED = 1 << 30
_LEAST_SHARE_OF_THE_PEAK = 0.4


def checks(index: int) -> Iterator[Check]:
    name = f"gpu {index}"
    device = claim_gpu(index)
    free, total = torch.cuda.mem_get_info(device)
    card = f"{device_name(device)} with {size(total)}"
    if total - free > RUNTIME_BYTES:
        yield failed(
            name, f"{card}, of which {size(total - free)} are in use; end what nvidia-smi lists on it"
        )
    elif torch.cuda.get_device_capability(device) < (8, 0):
        yield failed(name, f"{card} has no bf16; its jobs need fp16 or fp32 for each of their precisions")
    elif not multiplies_exactly(device):
        yield failed(name, f"{card} gives wrong matrix products; {REMEDY}")
    else:
        multiply, operations = products(device, _SIDE, _PRODUCTS)
        rate = operations / fastest_seconds(multiply, device)
        peak = peak_operations(device_name(device))
        share = f" ({rate / peak:.0%} of its peak)" if peak else ""
        memory = 2 * _gigabytes_copied_a_second(device, from_host=False)  # Each is read and written.
        host = _gigabytes_copied_a_second(device, from_host=True)
        speeds = f"{card}: {rate / 1e12:,.0f} TFLOP/s in bf16{share}, memory {memory:,.0f} GB/s"
        speeds += f", from the host {host:,.0f} GB/s"
        if peak and rate < _LEAST_SHARE_OF_THE_PEAK * peak:
            yield failed(name, f"{speeds}; see `nvidia-smi -q -d PERFORMANCE` for what throttles it")
        else:
            yield passed(name, speeds, hostLink=host)


def _gigabytes_copied_a_second(device: torch.device, *, from_host: bool) -> float:
    target = torch.empty(_BYTES_COPIED, dtype=torch.uint8, device=device)
    source = (
        torch.empty_like(target, device="cpu", pin_memory=True) if from_host else torch.empty_like(target)
    )
    return _BYTES_COPIED / fastest_seconds(lambda: target.copy_(source, non_blocking=True), device) / 1e9
