"""The peak memory of one GPU in training. docs/estimates.md gives the method."""

from vft.records import Record
from vft.spec.model import Recompute
from vft.spec.resolved import Train
from vft_trainer.estimate.hardware import RUNTIME_BYTES
from vft_trainer.estimate.rehearsal import Rehearsal

BUCKET_VALUES = 200_000_000
"""The most that DeepSpeed is told to reduce or gather at once."""
_BACKWARD = 1.3
"""A block's peak in the backward pass, over what it saves in the forward pass."""


class Memory(Record):
    weights: int
    optimizer: int
    gradients: int
    activations: int
    runtime: int = RUNTIME_BYTES

    @property
    def total(self) -> int:
        return self.weights + self.optimizer + self.gradients + self.activations + self.runtime


def transient_bytes(train: Train, ranks: int, trained: int, largest_block: int) -> int:
    """What a step allocates besides its activations."""
    return _gradients(train, ranks, trained) + (
        _gathered(train, largest_block) if train.zero.stage == 3 else 0
    )


def _gathered(train: Train, largest_block: int) -> int:
    """Under ZeRO-3: the block at work and the next, and what is fetched ahead."""
    return 2 * largest_block + BUCKET_VALUES * _width(train)


def _width(train: Train) -> int:
    return 4 if train.precision == "fp32" else 2


def _share(train: Train, ranks: int, trained: int) -> int:
    return 0 if train.zero.offload != "none" else trained // (ranks if train.zero.stage else 1)


def _gradients(train: Train, ranks: int, trained: int) -> int:
    """Before stage 2 each rank has all the gradients, and an fp32 copy of its share for the update."""
    buckets = min(trained, BUCKET_VALUES) * (2 * _width(train) + 4)
    return (
        4 * _share(train, ranks, trained) + buckets + (trained * _width(train) if train.zero.stage < 2 else 0)
    )


def gpu_memory(model: Rehearsal, train: Train, ranks: int, recompute: Recompute) -> Memory:
    weights = model.weights
    if train.zero.stage == 3:
        gathered = min(_gathered(train, model.largest_block_weights), model.weights)
        weights = gathered + (0 if train.zero.offload == "all" else model.weights // ranks)
    kept = {
        "none": model.saved_in_blocks - model.saved_in_largest_block,
        "exceptAttention": model.block_inputs + model.attention_outputs,
        "all": model.block_inputs,
        "offload": 0,
    }[recompute]
    activations = model.saved_outside_blocks + kept + _BACKWARD * model.saved_in_largest_block
    return Memory(
        weights=weights,
        optimizer=12 * _share(train, ranks, model.trained),
        gradients=_gradients(train, ranks, model.trained),
        activations=round(activations * train.micro_batch_size),
    )
