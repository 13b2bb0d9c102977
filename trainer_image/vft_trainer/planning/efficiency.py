"""How much of the data sheets' speeds a run reaches: by assumption, or by what `vft doctor` has measured."""

from dataclasses import dataclass, replace

from pydantic import ConfigDict, PositiveFloat, ValidationError

from vft.common.errors import UserError
from vft.common.records import Record
from vft.spec.resolved import ResolvedSpec
from vft_trainer.runtime.hardware import GPUS


@dataclass(frozen=True)
class Efficiency:
    """Each share is of a figure in the GPU's data sheet."""

    arithmetic: float
    node_link: float
    host_link: float
    network: float
    host_updates_a_second: float
    """The parameters that one rank's CPU cores step."""


# The arithmetic is centred on 33%, the best figure that is documented for training video models on H100s.
AT_BEST = Efficiency(0.41, 0.8, 0.8, 0.8, 1e9)
AT_WORST = Efficiency(0.25, 0.4, 0.4, 0.4, 0.25e9)

_LEAST_SHARE_OF_A_MEASUREMENT = 0.8
"""The doctor measures each speed alone, for seconds. A run has other work between, and warmer GPUs."""


class MeasuredSpeeds(Record):
    """What `vft doctor` prints last, and `vft check --measured` takes."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    teraflops: PositiveFloat | None = None
    """Of both passes through a denoiser's blocks, in bf16."""
    node_link: PositiveFloat | None = None
    """GB/s between the GPUs of a node."""
    host_link: PositiveFloat | None = None
    """GB/s between a GPU and pinned host memory."""

    @classmethod
    def parse(cls, text: str) -> "MeasuredSpeeds":
        pairs = (part.partition("=") for part in text.split(","))
        try:
            return cls.model_validate({name.strip(): value for name, _, value in pairs})
        except ValidationError as error:
            raise UserError(
                f"--measured cannot use {error.errors()[0]['loc'][0]!r}; it takes positive numbers"
                " as vft doctor prints them, such as teraflops=410,nodeLink=360,hostLink=52"
            ) from None

    def __str__(self) -> str:
        return ",".join(f"{name}={value:.4g}" for name, value in self.to_dict().items() if value)


def efficiencies(spec: ResolvedSpec, measured: MeasuredSpeeds) -> tuple[Efficiency, Efficiency]:
    """The efficiency at best and at worst. What was not measured stays assumed, and so does fp32."""
    gpu = GPUS[spec.compute.gpu_type]
    teraflops = None if spec.train.precision == "fp32" else measured.teraflops
    found = {
        "arithmetic": teraflops and teraflops * 1e12 / gpu.operations_a_second,
        "node_link": measured.node_link and measured.node_link * 1e9 / gpu.node_link,
        "host_link": measured.host_link and measured.host_link * 1e9 / gpu.host_link,
    }
    best = {name: share for name, share in found.items() if share}
    worst = {name: _LEAST_SHARE_OF_A_MEASUREMENT * share for name, share in best.items()}
    return replace(AT_BEST, **best), replace(AT_WORST, **worst)
