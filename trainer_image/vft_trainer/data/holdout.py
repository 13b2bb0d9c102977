"""Which examples are kept from training, for the held-out loss."""

import functools
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from vft.errors import UserError
from vft_trainer.data.example import Example
from vft_trainer.runtime.hashing import seed_for

_TRAINING_EXAMPLES_MEASURED = 4


@dataclass(frozen=True)
class Split:
    training: list[Example]
    held_out: list[Example]

    @functools.cached_property
    def measured(self) -> list[Example]:
        """The examples of the held-out loss: a few from training, if none is held out."""
        return self.held_out or heapq.nsmallest(
            _TRAINING_EXAMPLES_MEASURED, self.training, key=lambda example: seed_for("holdout", example.path)
        )


def hold_out(examples: Sequence[Example], count: int) -> Split:
    """Holds out so many groups. It ignores the seed, so that runs on the same clips can be compared."""
    groups = {example.group for example in examples}
    if count >= len(groups):
        raise UserError(f"validation.holdoutClips is {count}, which leaves none of {len(groups)} to train on")
    chosen = set(heapq.nsmallest(count, groups, key=lambda group: seed_for("holdout", group)))
    held_out = {example.path: example for example in examples if example.group in chosen}
    return Split([example for example in examples if example.group not in chosen], list(held_out.values()))
