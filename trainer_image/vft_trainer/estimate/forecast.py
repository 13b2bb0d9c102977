"""What a run will cost, for `vft check`. docs/estimates.md gives the method."""

import collections
import math
from collections.abc import Iterator, Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from vft.formatting import duration, size
from vft.records import Record
from vft.runfiles import Run
from vft.spec import Bucket
from vft.spec.model import GpuType, Recompute
from vft_trainer.data.cache_scheme import is_tiled
from vft_trainer.data.samples import Sample
from vft_trainer.estimate.fit import Fit
from vft_trainer.estimate.hardware import GPUS
from vft_trainer.estimate.memory import Memory
from vft_trainer.families import Family, family_of
from vft_trainer.models.pin import files_of
from vft_trainer.models.pipelines import component_class
from vft_trainer.training.order import Order

Hours = tuple[float, float]
"""At best and at worst."""

_SHARES_OF_THE_PEAK = {"training": (0.45, 0.2), "encoding": (0.3, 0.1)}
_TILING_OVERHEAD = 1.4


class Forecast(Record):
    gpus: int
    gpu_type: GpuType
    tokens: dict[str, int]
    """Of a sample, by bucket, without its text."""
    zero_stage: int
    recompute: Recompute
    memory: Memory
    warning: str | None
    steps: int
    encoding_hours: Hours
    training_hours: Hours

    def lines(self) -> Iterator[str]:
        parts = ", ".join(f"{name} {size(count)}" for name, count in self.memory)
        yield f"Estimates for {self.gpus} x {self.gpu_type} (calculated, not measured):"
        yield "Tokens    " + ", ".join(f"{count:,} at {bucket}" for bucket, count in self.tokens.items())
        settings = f"zero.stage {self.zero_stage} and recompute {self.recompute}"
        yield f"Memory    {size(self.memory.total)} a GPU, with {settings}"
        yield f"          ({parts})"
        for name, hours in {"encoding": self.encoding_hours, "training": self.training_hours}.items():
            least, most = (duration(3600 * each) for each in hours)
            shares = " to ".join(f"{share:.0%}" for share in _SHARES_OF_THE_PEAK[name])
            total = f"{hours[0] * self.gpus:,.1f} to {hours[1] * self.gpus:,.1f} GPU-hours"
            yield f"{name.title():<10}{least} to {most}: {total}, at {shares} of the peak rate"
        if self.warning:
            yield f"Warning   {self.warning}"


def forecast(
    run: Run, fit: Fit, training: Sequence[Sample], lacking: Sequence[Sample], texts: int
) -> Forecast:
    """`lacking` and `texts` are what must still be encoded."""
    family, (data, train, compute) = family_of(run.model), (run.spec.data, run.spec.train, run.spec.compute)
    steps = Order(training, train).total_steps
    batches = {bucket: math.ceil(count / train.global_batch_size) for bucket, count in _by_bucket(training)}
    a_sample = sum(run.operations[str(bucket)] * count for bucket, count in batches.items()) / sum(
        batches.values()
    )
    # Two operations for each parameter and token, and two bytes for each parameter.
    a_text = data.text_tokens * sum(file.size for file in files_of(run.model, family.text_components))
    clips = sum(
        count
        * encoder_operations(family, bucket)
        * (_TILING_OVERHEAD if is_tiled(family, data, bucket) else 1)
        for bucket, count in _by_bucket(lacking)
    )

    def hours(work: str, operations: float, precision: str) -> Hours:
        peak = GPUS[compute.gpu_type].operations_a_second * compute.ranks / (2 if precision == "fp32" else 1)
        best, worst = (operations / (share * peak * 3600) for share in _SHARES_OF_THE_PEAK[work])
        return best, worst

    return Forecast(
        gpus=compute.ranks,
        gpu_type=compute.gpu_type,
        tokens={str(bucket): family.geometry.tokens(bucket) for bucket in batches},
        zero_stage=train.zero.stage,
        recompute=fit.recompute(train),
        memory=fit.memory(train),
        warning=fit.warning(train),
        steps=steps,
        encoding_hours=hours("encoding", clips + texts * a_text, data.vae_precision),
        training_hours=hours("training", steps * train.global_batch_size * a_sample, train.precision),
    )


def encoder_operations(family: Family, bucket: Bucket) -> float:
    """Counted on the meta device, with the picture of an image-to-video model as so many more frames."""
    with torch.device("meta"):
        vae = component_class(family.configs["pipeline"], "vae").from_config(dict(family.configs["vae"]))
        pixels = torch.empty(1, 3, bucket.frames, bucket.height, bucket.width)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        family.posterior(vae.to("meta"), pixels)
    more = family.picture_shapes(bucket)["picture"][1] if family.takes_pictures else 0
    return float(counter.get_total_flops()) * (1 + more / family.geometry.latent(bucket)[1])


def _by_bucket(samples: Sequence[Sample]) -> Iterator[tuple[Bucket, int]]:
    shapes = collections.Counter((sample.frames, sample.height, sample.width) for sample in samples)
    for (frames, height, width), count in shapes.items():
        yield Bucket(frames=frames, height=height, width=width), count
