"""The GPUs that estimates know, and how a GPU's memory is shared out."""

from dataclasses import dataclass

from vft.spec.model import GpuType

RUNTIME_BYTES = 2_500_000_000
"""What CUDA's context, NCCL, cuBLAS and Triton's kernels are expected to take, past torch's allocator."""
_RESERVED_SHARE = 0.08
_HEADROOM_SHARE = 0.03


@dataclass(frozen=True)
class Gpu:
    memory: int
    """As CUDA reports it. A card that is sold as 80 GB has 79 GiB."""
    operations_a_second: float
    """The peak for dense 16-bit matrices, from the maker's data sheet."""


GPUS: dict[GpuType, Gpu] = {
    "H100": Gpu(85_000_000_000, 989e12),
    "H200": Gpu(150_000_000_000, 989e12),
    "A100-80GB": Gpu(85_000_000_000, 312e12),
    "A100-40GB": Gpu(42_300_000_000, 312e12),
    "L40S": Gpu(47_700_000_000, 362e12),
}

_PEAKS_BY_NAME = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H200 NVL": 835e12} | {
    name.partition("-")[0]: gpu.operations_a_second for name, gpu in GPUS.items()
}


def allocator_bytes(total: int) -> int:
    """The most that torch may reserve. It gives no cached memory back when another library runs short."""
    return total - max(round(_RESERVED_SHARE * total), min(RUNTIME_BYTES, total // 2))


def headroom_bytes(total: int) -> int:
    """What `recompute: auto` leaves free, for pages that are partly used and kernels' workspaces."""
    return round(_HEADROOM_SHARE * total)


def peak_operations(device_name: str) -> float | None:
    """A GPU's peak rate by the name that CUDA gives it, if it is known."""
    return next(
        (peak for name, peak in _PEAKS_BY_NAME.items() if name in device_name and "MIG" not in device_name),
        None,
    )
