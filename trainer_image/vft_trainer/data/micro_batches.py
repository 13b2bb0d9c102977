"""Divides a step's examples into micro-batches, and those among the replicas."""

from collections.abc import Mapping, Sequence

from vft.common.grouping import grouped
from vft_trainer.data.example import Shape

Slots = Sequence[int]
"""The places of a micro-batch's examples in the global batch."""


def micro_batch_rounds(
    shapes: Sequence[Shape], size: int, replicas: int, operations: Mapping[str, int]
) -> list[list[Slots]]:
    """For each round of passes, the micro-batch of each replica. The last round may leave some without.

    A micro-batch has one shape, and is the same for any number of replicas. From ZeRO-2 up replicas wait
    for each other in every round, so a round has like costs; below that only their sums matter.
    """
    by_shape = grouped(range(len(shapes)), lambda slot: shapes[slot])
    parts = (alike[at : at + size] for alike in by_shape.values() for at in range(0, len(alike), size))
    costed = [(len(slots) * operations[str(shapes[slots[0]][0])], slots) for slots in parts]
    costed.sort(key=lambda batch: -batch[0])
    loads = [0] * replicas
    rounds = []
    for first in range(0, len(costed), replicas):
        dealt: list[Slots] = [()] * replicas
        least_loaded = sorted(range(replicas), key=loads.__getitem__)
        for replica, (cost, slots) in zip(least_loaded, costed[first : first + replicas], strict=False):
            dealt[replica] = slots
            loads[replica] += cost
        rounds.append(dealt)
    return rounds
