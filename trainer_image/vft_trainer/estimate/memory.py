"""The peak memory of one GPU in training. docs/estimates.md gives the method."""

from vft.records import Record
from vft.spec.model import Recompute
from vft.spec.resolved import Train
from vft_trainer.estimate.rehearsal import Rehearsal

BUCKET_VALUES = 200_000_000
"""The most that DeepSpeed is told to reduce or gather at once."""
_RUNTIME_BYTES = 2_500_000_000
"""CUDA's context, and NCCL's and cuBLAS's buffers."""
_BACKWARD = 1.3
"""A block's peak in the backward pass, over what it saves in the forward pass."""


class Memory(Record):
    weights: int
    optimizer: int
    gradients: int
    activations: int
    runtime: int = _RUNTIME_BYTES

    @property
    def total(self) -> int:
        return self.weights + self.optimizer + self.gradients + self.activations + self.runtime


def gpu_memory(model: Rehearsal, train: Train, ranks: int, recompute: Recompute) -> Memory:
    stage, offload = train.zero.stage, train.zero.offload
    width = 4 if train.precision == "fp32" else 2
    weights = model.weights
    if stage == 3:  # Its share, the block at work and the next, and what is fetched ahead.
        gathered = min(2 * model.largest_block_weights + BUCKET_VALUES * width, model.weights)
        weights = gathered + (0 if offload == "all" else model.weights // ranks)
    share = 0 if offload != "none" else model.trained // (ranks if stage else 1)
    buckets = min(model.trained, BUCKET_VALUES) * (2 * width + 4)
    # Before stage 2 each rank has all the gradients, and an fp32 copy of its share for the update.
    gradients = 4 * share + buckets + (model.trained * width if stage < 2 else 0)
    kept = {
        "none": model.saved_in_blocks - model.saved_in_largest_block,
        "exceptAttention": model.block_inputs + model.attention_outputs,
        "all": model.block_inputs,
        "offload": 0,
    }[recompute]
    activations = model.saved_outside_blocks + kept + _BACKWARD * model.saved_in_largest_block
    return Memory(
        weights=weights,
        optimizer=12 * share,
        gradients=gradients,
        activations=round(activations * train.micro_batch_size),
    )
