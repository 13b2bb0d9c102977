"""Whether a run fits its GPUs, and what would make it fit."""

import functools
from collections.abc import Iterator

from vft.formatting import size
from vft.spec.model import Recompute
from vft.spec.resolved import ResolvedSpec, Train, Zero
from vft_trainer.engine.memory_estimate import Memory, gpu_memory
from vft_trainer.engine.memory_trace import trace_memory
from vft_trainer.engine.recompute import LEVELS
from vft_trainer.families import Family
from vft_trainer.runtime.hardware import GPUS, allocator_bytes, headroom_bytes

USABLE = 0.85
"""What a job can count on, of a GPU's memory. The rest is for fragmentation and the estimate's error."""


class MemoryFit:
    def __init__(self, family: Family, spec: ResolvedSpec) -> None:
        self.spec = spec
        self.usable_bytes = USABLE * GPUS[spec.compute.gpu_type].memory
        self.bucket = max(spec.data.buckets, key=family.geometry.tokens)
        self.trace = functools.cache(functools.partial(trace_memory, family, spec))
        self.model = self.trace(self.bucket, degree=spec.compute.degree)
        """What one rank does with the largest bucket."""

    def recompute(self, train: Train, ranks: int | None = None) -> Recompute:
        """The level of recomputation: for `auto`, the one that the trial on the GPU should find."""
        if train.recompute != "auto":
            return train.recompute
        total = GPUS[self.spec.compute.gpu_type].memory
        room = allocator_bytes(total) - headroom_bytes(total)
        needs = {level: self.memory(train.but(recompute=level), ranks) for level in LEVELS}
        return next((level for level, each in needs.items() if each.total - each.runtime <= room), LEVELS[-1])

    def memory(self, train: Train, ranks: int | None = None) -> Memory:
        return gpu_memory(self.model, train, ranks or self.spec.compute.ranks, self.recompute(train, ranks))

    def fits(self, train: Train, ranks: int | None = None) -> bool:
        """Whether it fits, with room for the estimate's error. `auto` fits if its last level does."""
        train = train.but(recompute=LEVELS[-1]) if train.recompute == "auto" else train
        return self.memory(train, ranks).total <= self.usable_bytes

    def fits_without_offloading_activations(self, stage: int) -> bool:
        """Offloading them costs more than a higher ZeRO stage, or than sharing an example."""
        train = self.spec.train
        recompute = "all" if train.recompute == "auto" else train.recompute
        return self.fits(train.but(recompute=recompute, zero=train.zero.but(stage=stage)))

    def lowest_stage(self) -> int:
        stages = range({"none": 0, "optimizer": 1, "all": 3}[self.spec.train.zero.offload], 4)
        return next(filter(self.fits_without_offloading_activations, stages), 3)

    def warning(self, train: Train) -> str | None:
        compute = self.spec.compute
        if self.fits(train) or not compute.gpus_per_node:
            return None
        needed = size(self.memory(train).total)
        remedies = " or ".join(self._remedies(train)) or "a smaller bucket"
        return (
            f"by estimate each GPU needs {needed}, and can count on {size(self.usable_bytes)} of its"
            f" {compute.gpu_type}; it would fit with {remedies}"
        )

    def _remedies(self, train: Train) -> Iterator[str]:
        compute = self.spec.compute
        changes = {
            "train.recompute: auto": train.but(recompute="auto"),
            "train.microBatchSize: 1": train.but(micro_batch_size=1),
            "train.zero.stage: 3": train.but(zero=train.zero.but(stage=3)),
            "train.zero: {stage: 3, offload: all}": train.but(zero=Zero(stage=3, offload="all")),
        }
        yield from (remedy for remedy, changed in changes.items() if self.fits(changed))
        more = (compute.nodes * factor for factor in (2, 4, 8))
        if nodes := next((n for n in more if self.fits(train, n * compute.gpus_per_node)), None):
            yield f"compute.nodes: {nodes}"
