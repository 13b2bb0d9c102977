"""Decides what each block keeps for the backward pass, from the room that there is."""

from collections.abc import Callable
from dataclasses import dataclass

from vft.common.formatting import counted
from vft.spec.train import Recompute
from vft_trainer.engine.memory_trace import BlockTrace, MemoryTrace

LEVELS: tuple[Recompute, ...] = ("none", "exceptAttention", "all", "offload")
"""From the fastest to the smallest."""


@dataclass(frozen=True)
class RecomputePlan:
    level: Recompute
    faster_blocks: int = 0
    """So many blocks at the end have the level before it. The backward pass frees their memory first."""

    @property
    def faster_level(self) -> Recompute:
        return LEVELS[max(LEVELS.index(self.level) - 1, 0)]

    def levels(self, blocks: int) -> list[Recompute]:
        """The level of each of a denoiser's blocks."""
        return [self.level] * (blocks - self.faster_blocks) + [self.faster_level] * self.faster_blocks

    def of_blocks(self, model: MemoryTrace) -> list[tuple[BlockTrace, Recompute]]:
        return list(zip(model.blocks, self.levels(len(model.blocks)), strict=True))

    def __str__(self) -> str:
        if not self.faster_blocks:
            return self.level
        return f"{self.level} ({self.faster_level} in {counted(self.faster_blocks, 'block')})"


def kept_bytes(model: MemoryTrace, plan: RecomputePlan) -> int:
    """What the blocks hold on the GPU when the backward pass starts, besides the one that is at work."""
    if plan.level == "none":
        return model.saved_in_blocks - model.saved_in_largest_block
    *earlier, (last, level) = plan.of_blocks(model)
    # The last block is the first at work, so what it saves takes no more room than recomputing it would.
    blocks = [*earlier, (last, plan.level if level == "none" else level)]
    waiting = last.saved_by_other_passes if level == "none" else 0
    return model.shared_block_inputs + waiting + sum(_kept_by(block, level) for block, level in blocks)


def _kept_by(block: BlockTrace, level: Recompute) -> int:
    return {
        "none": block.saved,
        "exceptAttention": block.inputs + block.kept_attention_outputs,
        "all": block.inputs,
        "offload": 0,
    }[level]


def recomputed_operations(model: MemoryTrace, plan: RecomputePlan) -> int:
    """The operations of one example that the backward pass does again."""
    return sum(
        block.operations - (block.kept_attention_operations if level == "exceptAttention" else 0)
        for block, level in plan.of_blocks(model)
        if level != "none"
    )


def fastest_plan(
    model: MemoryTrace, room_left: Callable[[RecomputePlan], int], *, margin: int, examples: int = 1
) -> RecomputePlan:
    """The first level that fits, with as many blocks at the level before it as leave `margin` bytes free.

    A micro-batch is `examples` times what `model` has traced. `room_left` gives the bytes that a step leaves,
    by trial or by estimate, and is negative if the step does not fit.
    """
    for level in LEVELS:
        if (room := room_left(RecomputePlan(level))) >= 0:
            break
    if level == "none" or room < 0:
        return RecomputePlan(level)

    def further_bytes(count: int) -> int:
        more = kept_bytes(model, RecomputePlan(level, count)) - kept_bytes(model, RecomputePlan(level))
        return more * examples

    counts = (count for count in range(len(model.blocks)) if further_bytes(count) <= room - margin)
    count = max(counts, default=0)
    while count and room_left(RecomputePlan(level, count)) < 0:
        count //= 2
    return RecomputePlan(level, count)
