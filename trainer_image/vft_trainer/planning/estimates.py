"""What a run will cost, for `vft check`. docs/estimates.md gives the method."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from vft.common.formatting import counted, duration, size
from vft.common.records import Record
from vft.runs.pinned_model import PinnedModel
from vft.runs.run_record import Run
from vft.spec import Bucket
from vft.spec.model import GpuType
from vft.spec.resolved import ResolvedSpec
from vft.spec.train import Offload, Recompute
from vft_trainer.cache.inventory import CacheStatus
from vft_trainer.cache.scheme import is_tiled
from vft_trainer.data.example import Example, Shape
from vft_trainer.data.micro_batches import micro_batch_rounds
from vft_trainer.data.order import order_of
from vft_trainer.engine.memory_estimate import Memory
from vft_trainer.engine.recompute_plan import RecomputePlan
from vft_trainer.families import Family
from vft_trainer.families.encoders import Vae
from vft_trainer.models.pipelines import component_class
from vft_trainer.planning.alternatives import SIZES, Settings, fastest_settings, on_gpus
from vft_trainer.planning.efficiency import MeasuredSpeeds, efficiencies
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.planning.needs import adapter_bytes, count_entries, training_host_bytes
from vft_trainer.planning.remedies import memory_warning
from vft_trainer.planning.step_time import StepTime, step_time
from vft_trainer.runtime.hardware import GPUS

Hours = tuple[float, float]
"""At best and at worst."""

_ENCODING_SHARES_OF_THE_PEAK = (0.3, 0.1)
_TILING_OVERHEAD = 1.4
_DRAWS_PLAYED = 10_000
_STEPS_PLAYED = 200
"""The start of the run's own order stands for the rest."""


class Size(Record):
    """The job on another number of GPUs."""

    gpus: int
    training_hours: Hours | None = None
    settings: str
    """What it would run with, or why it cannot."""

    def line(self) -> str:
        if not self.training_hours:
            return f"{self.gpus:>4}  {self.settings}"
        gpu_hours = (self.gpus * hours for hours in self.training_hours)
        return f"{self.gpus:>4}  {_span(self.training_hours):<19} {_span(gpu_hours):<19} {self.settings}"


class Estimates(Record):
    gpus: int
    gpu_type: GpuType
    measured: MeasuredSpeeds
    tokens: dict[str, int]
    """The tokens of an example by bucket, without its text."""
    context_parallel: int
    zero_stage: int
    zero_offload: Offload
    recompute: Recompute
    faster_blocks: int
    """How many blocks have the level before `recompute`."""
    memory: Memory
    host_memory: int
    """The host memory of a train pod."""
    warning: str | None
    steps: int
    step_time: StepTime
    """At best, on the largest bucket."""
    encoding_hours: Hours
    training_hours: Hours
    fastest: list[Settings]
    sizes: list[Size]

    def lines(self) -> Iterator[str]:
        basis = f"calculated from {self.measured}" if str(self.measured) else "calculated, not measured"
        yield f"Estimates for {self.gpus} x {self.gpu_type} ({basis}):"
        yield "Tokens    " + ", ".join(f"{count:,} at {bucket}" for bucket, count in self.tokens.items())
        if self.context_parallel > 1:
            yield f"Shared    {self.context_parallel} GPUs work on each example (compute.contextParallel)"
        offload = "" if self.zero_offload == "none" else f", zero.offload {self.zero_offload}"
        plan = RecomputePlan(self.recompute, self.faster_blocks)
        settings = f"zero.stage {self.zero_stage}{offload} and recompute {plan}"
        yield f"Memory    {size(self.memory.total)} a GPU, with {settings}"
        yield f"          ({', '.join(f'{name} {size(count)}' for name, count in self.memory)})"
        yield f"Host      up to {size(self.host_memory)} of memory a node"
        for name, hours in {"Encoding": self.encoding_hours, "Training": self.training_hours}.items():
            least, most = (duration(3600 * bound) for bound in hours)
            yield f"{name:<10}{least} to {most}: {_span(self.gpus * bound for bound in hours)} GPU-hours"
        shares = (f"{name} {seconds / self.step_time.total:.0%}" for name, seconds in self.step_time)
        yield f"          ({', '.join(shares)})"
        for option in self.fastest:
            yield option.line()
        if self.warning:
            yield f"Warning   {self.warning}"
        yield ""
        yield f"Estimates for the same {counted(self.steps, 'step')} and global batch on other sizes:"
        yield f"GPUs  {'Hours':<20}{'GPU-hours':<20}With"
        yield from (size.line() for size in self.sizes)


def _span(values: Iterable[float]) -> str:
    return " to ".join(f"{value:,.1f}" for value in values)


def estimate(
    run: Run, fit: MemoryFit, examples: Sequence[Example], status: CacheStatus, measured: MeasuredSpeeds
) -> Estimates:
    """`status` says what must still be encoded."""
    train = run.spec.train
    compute = run.spec.compute
    at_best, at_worst = efficiencies(run.spec, measured)
    order = order_of(examples, run)
    steps = max(order.total_steps - run.fork_step, 0)
    some = itertools.islice(order.after(0), max(_DRAWS_PLAYED // train.global_batch_size, _STEPS_PLAYED))
    played = collections.Counter(tuple(example.shape for example in batch) for _, batch in some)

    buckets = dict.fromkeys(example.bucket for example in examples if not example.held_out)

    def training_hours(fit: MemoryFit) -> Hours:
        largest_steps = steps * _share_of_the_largest_step(played, fit, run.operations)
        best, worst = (largest_steps * step_time(fit, bound).total / 3600 for bound in (at_best, at_worst))
        return best, worst

    def on(gpus: int) -> Size:
        if not (resized := on_gpus(fit, gpus)):
            return Size(gpus=gpus, settings=f"cannot share a global batch of {train.global_batch_size}")
        chosen = resized.spec.train
        if not resized.fits(chosen):
            return Size(gpus=gpus, settings="does not fit")
        settings = f"contextParallel {resized.spec.compute.degree}, zero.stage {chosen.zero.stage}"
        settings += "" if chosen.zero.offload == "none" else f", zero.offload {chosen.zero.offload}"
        settings += f", recompute {resized.recompute(chosen)}"
        return Size(gpus=gpus, training_hours=training_hours(resized), settings=settings)

    plan = fit.recompute(train)
    return Estimates(
        gpus=compute.ranks,
        gpu_type=compute.gpu_type,
        measured=measured,
        tokens={str(bucket): fit.family.geometry.tokens(bucket) for bucket in buckets},
        context_parallel=compute.degree,
        zero_stage=train.zero.stage,
        zero_offload=train.zero.offload,
        recompute=plan.level,
        faster_blocks=plan.faster_blocks,
        memory=fit.memory(train),
        host_memory=training_host_bytes(fit) + adapter_bytes(run.adapters, compute),
        warning=memory_warning(fit),
        steps=steps,
        step_time=step_time(fit, at_best),
        encoding_hours=_encoding_hours(run.spec, run.model, fit.family, status),
        training_hours=training_hours(fit),
        fastest=list(fastest_settings(fit, at_best)),
        sizes=[on(gpus) for gpus in SIZES],
    )


def _share_of_the_largest_step(
    steps: Mapping[tuple[Shape, ...], int], fit: MemoryFit, operations: Mapping[str, int]
) -> float:
    """The mean step's time, by its operations. Each round of passes takes as long as its slowest replica."""
    train = fit.spec.train
    replicas = fit.spec.compute.ranks // fit.spec.compute.degree
    total = sum(
        count * max(len(slots) * operations[str(shapes[slots[0]][0])] for slots in batches if slots)
        for shapes, count in steps.items()
        for batches in micro_batch_rounds(shapes, train.micro_batch_size, replicas, operations)
    )
    return total / sum(steps.values()) / (train.global_batch_size / replicas * operations[str(fit.bucket)])


def _encoding_hours(spec: ResolvedSpec, model: PinnedModel, family: Family, status: CacheStatus) -> Hours:
    data = spec.data
    compute = spec.compute
    # Two operations for each parameter and token, and two bytes for each parameter.
    a_text = data.text_tokens * sum(file.size for file in model.files_of(family.text_encoder.components))
    clips = sum(
        count
        * encoder_operations(family.vae, bucket)
        * (_TILING_OVERHEAD if is_tiled(family.vae, data, bucket) else 1)
        for bucket, count in _clips_to_encode(family, status.missing_latents, data.fps).items()
    )
    peak = GPUS[compute.gpu_type].peak_of_convolutions(data.vae_precision)
    at_the_peak = (clips + len(status.missing_texts) * a_text) / (peak * compute.ranks * 3600)
    best, worst = (at_the_peak / share for share in _ENCODING_SHARES_OF_THE_PEAK)
    return best, worst


def encoder_operations(vae: Vae, bucket: Bucket) -> float:
    """The VAE's operations for one untiled clip, counted on the meta device."""
    with torch.device("meta"):
        module = component_class(vae.config.pipeline, "vae").from_config(dict(vae.config.vae))
        pixels = torch.empty(1, 3, *bucket.shape)
    module.use_tiling = False
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        vae.posterior(module.to("meta"), pixels)
    return float(counter.get_total_flops())


def _clips_to_encode(family: Family, missing: Mapping[str, Example], fps: float) -> dict[Bucket, float]:
    """The VAE's work by bucket, in clips. A condition counts by its share of a clip's latent."""
    targets, conditions = count_entries(missing)
    clips = collections.defaultdict[Bucket, float](float, targets)
    encoders = {role.name: role.encoder for role in family.task.roles if not role.joined_to}
    for (role, bucket), count in conditions.items():
        if role in encoders:
            channels, *grid = family.geometry.latent(bucket)
            latents = (shape for shape in encoders[role].shapes(bucket, fps).values() if len(shape) == 4)
            cells = sum(math.prod(shape[1:]) for shape in latents if shape[0] == channels)
            clips[bucket] += count * cells / math.prod(grid)
    return clips
