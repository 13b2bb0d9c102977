"""Whether a run fits its GPUs, and under which ZeRO layout."""

import functools
from collections.abc import Callable

from vft.spec import train as written_train
from vft.spec.resolved import ResolvedSpec, Train, Zero
from vft_trainer.engine.memory_estimate import Memory, gpu_memory
from vft_trainer.engine.memory_trace import MemoryTrace, trace_memory
from vft_trainer.engine.recompute_plan import LEVELS, RecomputePlan, fastest_plan
from vft_trainer.families import Family
from vft_trainer.methods import method_of
from vft_trainer.runtime.hardware import GPUS, allocator_bytes, headroom_bytes, runtime_bytes

Trace = Callable[..., MemoryTrace]

USABLE = 0.85
"""What a job can count on, of a GPU's memory. The rest is for fragmentation and the estimate's error."""

ZERO_LAYOUTS = (
    *(Zero(stage=stage) for stage in range(4)),
    *(Zero(stage=stage, offload="optimizer") for stage in range(1, 4)),
    Zero(stage=3, offload="all"),
)
"""From the least traffic to the least memory. All give the same weights, to rounding."""


class MemoryFit:
    def __init__(
        self, family: Family, spec: ResolvedSpec, card_bytes: int | None = None, trace: Trace | None = None
    ) -> None:
        """`card_bytes` are those of a GPU that was found, in place of `compute.gpuType`'s.

        `trace` is that of another fit of the same model, which remembers its results.
        """
        self.family = family
        self.spec = spec
        self.card_bytes = card_bytes or GPUS[spec.compute.gpu_type].memory
        self.bucket = max(spec.data.buckets, key=family.geometry.tokens)
        method = method_of(family, spec.train)
        self.trace: Trace = trace or functools.cache(functools.partial(trace_memory, method, spec))
        self.model = self.trace(self.bucket, degree=spec.compute.degree)
        """What one rank does with the largest bucket."""

    def recompute(self, train: Train, ranks: int | None = None) -> RecomputePlan:
        """What is recomputed: for `auto`, the plan that the trial on the GPU should find."""
        if train.recompute != "auto":
            return RecomputePlan(train.recompute)
        headroom = headroom_bytes(self.card_bytes)

        def room_left(plan: RecomputePlan) -> int:
            needed = self.memory(train, ranks, plan)
            return allocator_bytes(self.card_bytes) - headroom - (needed.total - needed.runtime)

        return fastest_plan(self.model, room_left, margin=headroom, examples=train.micro_batch_size)

    def memory(self, train: Train, ranks: int | None = None, plan: RecomputePlan | None = None) -> Memory:
        plan = plan or self.recompute(train, ranks)
        found = gpu_memory(self.model, train, ranks or self.spec.compute.ranks, plan)
        return found.but(runtime=runtime_bytes(self.card_bytes))

    def least_memory(self, train: Train, ranks: int | None = None) -> Memory:
        """With `recompute: auto`, that of its last level."""
        return self.memory(train.but(recompute=LEVELS[-1]) if train.recompute == "auto" else train, ranks)

    def fits(self, train: Train, ranks: int | None = None) -> bool:
        """Whether it fits, with room for the estimate's error."""
        return self.least_memory(train, ranks).total <= USABLE * self.card_bytes

    def fits_without_offloading_activations(self, zero: Zero) -> bool:
        """Offloading them costs more than a higher ZeRO stage, or than sharing an example."""
        train = self.spec.train
        return self.fits(
            train.but(recompute="all" if train.recompute == "auto" else train.recompute, zero=zero)
        )

    def choose_zero(self, written: written_train.Zero) -> Zero:
        """Fills in what the spec leaves open: with nothing on the host if possible, or else the least."""
        train = self.spec.train
        layouts = allowed_layouts(written)
        on_the_gpus = [layout for layout in layouts if layout.offload == layouts[0].offload]
        if not self.spec.compute.gpus_per_node:
            layouts = on_the_gpus
        fitting = [
            *filter(self.fits_without_offloading_activations, on_the_gpus),
            *(layout for layout in layouts if self.fits(train.but(zero=layout))),
        ]
        return fitting[0] if fitting else layouts[-1]

    def keep_or_choose_zero(self, written: written_train.Zero) -> Zero:
        """A run that has started keeps its layout for as long as that fits."""
        return self.spec.train.zero if self.fits(self.spec.train) else self.choose_zero(written)

    def with_train(self, train: Train) -> "MemoryFit":
        """The fit of other settings. The model is traced again only if its weights' types differ."""
        before = self.spec.train
        is_alike = (train.precision, train.base_precision) == (before.precision, before.base_precision)
        return MemoryFit(
            self.family, self.spec.but(train=train), self.card_bytes, self.trace if is_alike else None
        )


def allowed_layouts(written: written_train.Zero) -> list[Zero]:
    """The ZeRO layouts that agree with what the spec says."""
    return [layout for layout in ZERO_LAYOUTS if written.as_written().items() <= layout.to_dict().items()]
