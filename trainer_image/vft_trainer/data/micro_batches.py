"""Divides a step's examples into micro-batches, and those among the replicas."""

import collections
from collections.abc import Mapping, Sequence

from vft.spec import Bucket

Slots = Sequence[int]
"""The places of a micro-batch's examples in the global batch."""


def micro_batch_rounds(
    buckets: Sequence[Bucket], size: int, replicas: int, operations: Mapping[str, int]
) -> list[list[Slots]]:
    """For each round of passes, the micro-batch of each replica. The last round may leave some without.

    A micro-batch has one bucket, and is the same for any number of replicas. From ZeRO-2 up replicas wait
    for each other in every round, so a round has like costs; below that only their sums matter.
    """
    by_bucket = collections.defaultdict(list)
    for slot, bucket in enumerate(buckets):
        by_bucket[bucket].append(slot)
    parts = (its[at : at + size] for its in by_bucket.values() for at in range(0, len(its), size))
    costed = [(len(slots) * operations[str(buckets[slots[0]])], slots) for slots in parts]
    costed.sort(key=lambda each: -each[0])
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
