"""What a training task is, and the roles in which it takes conditions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from vft.runfiles import LOSS_MASK
from vft.spec import Bucket
from vft.spec.model import TaskName
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder
from vft_trainer.families.part import Tensors

Conditions = Mapping[str, Tensors]
"""The cache entry of each role."""

MASK_WEIGHTS = "weights"
"""The name of a loss mask's tensor in its cache entry."""


@dataclass(frozen=True, eq=False)
class Role:
    """One kind of condition. The scan, the cache, the encoders and the batches go by this alone."""

    name: str
    """Stored in run files. `scanning/columns.py` has the columns that list its files."""
    noun: str
    """What messages call it."""
    encoder: ConditionEncoder
    is_video: bool = False
    """Whether a listed file is cut as the target is. If not, it gives one frame."""
    target_frames: slice | None = None
    """The frames of the target that are encoded in its place when an example lists no file."""
    is_optional: bool = False
    """Whether the task can do with neither. If not, such an example is rejected."""
    is_mask: bool = False
    """Whether it marks an area. Then one picture may stand for all frames, and transparency is black."""
    pipeline_keyword: str | None = None
    """The argument in which the stock pipeline takes it."""


@dataclass(frozen=True)
class Inputs:
    """One batch of noised examples, with what the cache holds for their captions and conditions."""

    noisy: torch.Tensor
    timestep: torch.Tensor
    text: Tensors
    conditions: Conditions


class TrainingTask:
    """What the denoiser is trained to do. The defaults are those of a task without conditions."""

    name: ClassVar[TaskName]

    def __init__(self, pipeline: str, *roles: Role) -> None:
        """`pipeline` is the class of the stock pipeline that performs this task."""
        self.pipeline = pipeline
        self.roles = roles

    def nearest_frames(self, frames: int, multiple: int) -> int:
        """The nearest length that a target can have."""
        return round((frames - 1) / multiple) * multiple + 1

    def size_keywords(self, bucket: Bucket) -> dict[str, Any]:
        """The keywords that ask the stock pipeline for this bucket."""
        return {"num_frames": bucket.frames, "height": bucket.height, "width": bucket.width}

    def completed(self, conditions: Conditions, clean: torch.Tensor) -> Conditions:
        """One example's conditions with the optional ones filled in, so that any examples make a batch."""
        mask = conditions[LOSS_MASK][MASK_WEIGHTS] if LOSS_MASK in conditions else torch.ones_like(clean[:1])
        return {**conditions, LOSS_MASK: {MASK_WEIGHTS: mask.float()}}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        return DenoiserInput(inputs.noisy, inputs.timestep, inputs.text)

    def masked(self, squared_error: torch.Tensor, conditions: Conditions) -> torch.Tensor:
        """Applies the loss mask. An example's loss is the mean of what this gives for it."""
        return squared_error * conditions[LOSS_MASK][MASK_WEIGHTS]
