"""The peak memory of one GPU in training. docs/estimates.md gives the method."""

from vft.common.records import Record
from vft.spec.resolved import Train
from vft_trainer.engine.memory_trace import MemoryTrace
from vft_trainer.engine.recompute_plan import RecomputePlan, kept_bytes
from vft_trainer.runtime.hardware import RUNTIME_BYTES

BUCKET_VALUES = 200_000_000
"""The most that DeepSpeed is told to reduce or gather at once."""
_STATE_BYTES = {"adamw": 12, "adamw8bit": 6, "prodigy": 20}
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


def state_bytes(train: Train, *, in_checkpoint: bool = False) -> int:
    """For each trained parameter: its master, what the optimizer keeps, and any moving average."""
    least = _STATE_BYTES["adamw"] if in_checkpoint else 0  # There 8-bit moments are in fp32.
    return max(_STATE_BYTES[train.optimizer.name], least) + (4 if train.ema else 0)


def transient_bytes(train: Train, ranks: int, trained: int, largest_block: int) -> int:
    """What the backward pass allocates besides its activations."""
    gathered = _gathered(train, largest_block) if train.zero.stage == 3 else 0
    return _gradients_in_backward(train, ranks, trained) + gathered


def _gathered(train: Train, largest_block: int) -> int:
    """The weights that ZeRO-3 holds whole: the block at work and the next, and what is fetched ahead."""
    return 2 * largest_block + BUCKET_VALUES * _width(train)


def _width(train: Train) -> int:
    return 4 if train.precision == "fp32" else 2


def _share(train: Train, ranks: int, trained: int) -> int:
    return 0 if train.zero.offload != "none" else trained // (ranks if train.zero.stage else 1)


def _buckets(train: Train, trained: int) -> int:
    return min(trained, BUCKET_VALUES) * (2 * _width(train) + 4)


def _gradients_in_backward(train: Train, ranks: int, trained: int) -> int:
    """The gradients' bytes. Before stage 2 each rank has them all, and stage 0 reduces them afterwards."""
    held = trained * _width(train) if train.zero.stage < 2 else 4 * _share(train, ranks, trained)
    return held + (_buckets(train, trained) if train.zero.stage else 0)


def _gradients_in_update(train: Train, ranks: int, trained: int) -> int:
    whole = trained * _width(train) if train.zero.stage < 2 else 0
    return whole + 4 * _share(train, ranks, trained) + _buckets(train, trained)


def gpu_memory(model: MemoryTrace, train: Train, ranks: int, plan: RecomputePlan) -> Memory:
    weights = model.weights
    if train.zero.stage == 3:
        gathered = min(_gathered(train, model.largest_block_weights), model.weights)
        weights = gathered + (0 if train.zero.offload == "all" else model.weights // ranks)
    of_one_clip = (
        model.saved_outside_blocks + kept_bytes(model, plan) + _BACKWARD * model.saved_in_largest_block
    )
    activations = round(of_one_clip * train.micro_batch_size)
    # By the time of the update the activations are gone, and it can use their room.
    in_update = _gradients_in_update(train, ranks, model.trained) - activations
    return Memory(
        weights=weights,
        optimizer=state_bytes(train) * _share(train, ranks, model.trained),
        gradients=max(_gradients_in_backward(train, ranks, model.trained), in_update),
        activations=activations,
    )
