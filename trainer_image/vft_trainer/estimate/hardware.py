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
