"""The GPUs that estimates know, from their makers' data sheets."""

from dataclasses import dataclass

from vft.spec.model import GpuType


@dataclass(frozen=True)
class Gpu:
    memory: float
    operations_a_second: float
    """The peak for dense 16-bit matrices."""


GPUS: dict[GpuType, Gpu] = {
    "H100": Gpu(80e9, 989e12),
    "H200": Gpu(141e9, 989e12),
    "A100-80GB": Gpu(80e9, 312e12),
    "A100-40GB": Gpu(40e9, 312e12),
    "L40S": Gpu(48e9, 362e12),
}

_PEAKS_BY_NAME = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H200 NVL": 835e12} | {
    name.partition("-")[0]: gpu.operations_a_second for name, gpu in GPUS.items()
}


def peak_operations(device_name: str) -> float | None:
    """By the name that CUDA gives it, if it is known."""
    return next(
        (peak for name, peak in _PEAKS_BY_NAME.items() if name in device_name and "MIG" not in device_name),
        None,
    )
