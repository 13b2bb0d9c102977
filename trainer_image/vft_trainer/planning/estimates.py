"""What a run will cost, for `vft check`. docs/estimates.md gives the method."""

import collections
import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from vft.formatting import duration, size
from vft.records import Record
from vft.runfiles import Run
from vft.spec import Bucket
from vft.spec.model import GpuType, Recompute
from vft_trainer.cache.scheme import is_tiled
from vft_trainer.data.example import Example
from vft_trainer.data.order import Order
from vft_trainer.engine.memory_estimate import Memory
from vft_trainer.families import Family, family_of
from vft_trainer.families.encoders import Vae
from vft_trainer.models.pipelines import component_class
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.runtime.hardware import GPUS

Hours = tuple[float, float]
"""At best and at worst."""

_SHARES_OF_THE_PEAK = {"training": (0.45, 0.2), "encoding": (0.3, 0.1)}
_TILING_OVERHEAD = 1.4


class Estimates(Record):
    gpus: int
    gpu_type: GpuType
    tokens: dict[str, int]
    """Of an example, by bucket, without its text."""
    context_parallel: int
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
        if self.context_parallel > 1:
            yield f"Shared    {self.context_parallel} GPUs work on each example (compute.contextParallel)"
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


def estimate(
    run: Run, fit: MemoryFit, training: Sequence[Example], missing: Mapping[str, Example], texts: int
) -> Estimates:
    """`missing` and `texts` are what must still be encoded."""
    family = family_of(run.model)
    data = run.spec.data
    train = run.spec.train
    compute = run.spec.compute
    steps = Order(training, train).total_steps
    buckets = collections.Counter(example.bucket for example in training)
    batches = {bucket: math.ceil(count / train.global_batch_size) for bucket, count in buckets.items()}
    an_epoch = sum(run.operations[str(bucket)] * count for bucket, count in batches.items())
    an_example = an_epoch / sum(batches.values())
    # Two operations for each parameter and token, and two bytes for each parameter.
    a_text = data.text_tokens * sum(file.size for file in run.model.files_of(family.text_encoder.components))
    clips = sum(
        count
        * encoder_operations(family.vae, bucket)
        * (_TILING_OVERHEAD if is_tiled(family.vae, data, bucket) else 1)
        for bucket, count in _clips_to_encode(family, missing).items()
    )

    def hours(work: str, operations: float, precision: str) -> Hours:
        peak = GPUS[compute.gpu_type].operations_a_second * compute.ranks / (2 if precision == "fp32" else 1)
        best, worst = (operations / (share * peak * 3600) for share in _SHARES_OF_THE_PEAK[work])
        return best, worst

    return Estimates(
        gpus=compute.ranks,
        gpu_type=compute.gpu_type,
        tokens={str(bucket): family.geometry.tokens(bucket) for bucket in batches},
        context_parallel=compute.degree,
        zero_stage=train.zero.stage,
        recompute=fit.recompute(train),
        memory=fit.memory(train),
        warning=fit.warning(train),
        steps=steps,
        encoding_hours=hours("encoding", clips + texts * a_text, data.vae_precision),
        training_hours=hours("training", steps * train.global_batch_size * an_example, train.precision),
    )


def encoder_operations(vae: Vae, bucket: Bucket) -> float:
    """The VAE's operations for one clip, counted on the meta device."""
    with torch.device("meta"):
        module = component_class(vae.config.pipeline, "vae").from_config(dict(vae.config.vae))
        pixels = torch.empty(1, 3, *bucket.shape)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        vae.posterior(module.to("meta"), pixels)
    return float(counter.get_total_flops())


def _clips_to_encode(family: Family, missing: Mapping[str, Example]) -> dict[Bucket, float]:
    """The VAE's work by bucket, in clips. A condition counts by its share of a clip's latent frames."""
    targets = collections.Counter(each.bucket for key, each in missing.items() if key == each.target.key)
    clips = collections.defaultdict[Bucket, float](float, targets)
    for role in family.task.roles:
        buckets = (each.bucket for key, each in missing.items() if role.name in each.conditions_in(key))
        for bucket, count in collections.Counter(buckets).items():
            frames = sum(shape[1] for shape in role.encoder.shapes(bucket).values() if len(shape) == 4)
            clips[bucket] += count * frames / family.geometry.latent(bucket)[1]
    return clips
