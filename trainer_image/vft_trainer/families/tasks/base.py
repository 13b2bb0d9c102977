"""What a training task is, and the roles in which it takes conditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from PIL import Image

from vft.runs.cache_scheme import LOSS_MASK
from vft.spec import Bucket
from vft.spec.model import TaskName
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import AudioEncoder, ConditionEncoder
from vft_trainer.families.objectives import Noised
from vft_trainer.families.part import Tensors

Conditions = Mapping[str, Tensors]
"""The cache entry of each role. One that roles share is under the first of them."""

LAST_FRAME = "lastFrame"
CONTROL_VIDEO = "controlVideo"
CONTROL_MASK = "controlMask"
REFERENCE = "reference"
AUDIO = "audio"

MASK_WEIGHTS = "weights"
"""The name of a loss mask's tensor in its cache entry."""
TARGET = "target"
"""The name of what a noised condition is to be predicted as. It stays in fp32."""
TIMESTEP = "timestep"
"""The name of a noised condition's own timestep. It stays in fp32 too."""
LATENT = "picture"
"""The name of a first frame's or a reference's latent in its cache entry."""

_LEAST_MASKED_AREA = 0.02
"""A smaller mask counts as if it had this area, so that a few cells cannot outweigh a step's other clips."""


@dataclass(frozen=True, eq=False)
class Role:
    """One condition of a task. The scan, the cache, the encoders and the batches go by this alone."""

    name: str
    """Stored in run files."""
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
    joined_to: str | None = None
    """The role together with which it is encoded, into one entry."""
    listed_as: str | None = None
    """The kind of file that it takes, if that is not its name."""
    pipeline_keyword: str | None = None
    """The argument in which the stock pipeline takes it."""

    @property
    def kind(self) -> str:
        """`scanning/columns.py` has the columns that list the files of each kind."""
        return self.listed_as or self.name

    @property
    def is_reference(self) -> bool:
        return self.kind == REFERENCE

    @property
    def is_from_target(self) -> bool:
        return self.target_frames is not None or isinstance(self.encoder, AudioEncoder)


def reference_roles(encoder: ConditionEncoder, keyword: str, *, least: int, most: int) -> list[Role]:
    """A role for each reference picture, in the order in which an example lists them."""
    return [
        Role(
            f"{REFERENCE}{index + 1}",
            "reference picture",
            encoder,
            is_optional=index >= least,
            listed_as=REFERENCE,
            pipeline_keyword=keyword,
        )
        for index in range(most)
    ]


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

    def condition_keywords(self, frames: Mapping[Role, Sequence[Image.Image]]) -> dict[str, Any]:
        """The keywords that give the stock pipeline these conditions."""
        keywords: dict[str, list[Image.Image]] = {}
        for role, pictures in frames.items():
            keywords.setdefault(role.pipeline_keyword or "", []).extend(pictures)
        videos = {role.pipeline_keyword for role in frames if role.is_video}
        return {
            name: values if name in videos or len(values) > 1 else values[0]
            for name, values in keywords.items()
        }

    def augmented(self, conditions: Conditions, generator: torch.Generator) -> Conditions:
        """One example's conditions, varied as in training. The held-out loss has them as they are."""
        return conditions

    def clean(self, latent: torch.Tensor, conditions: Conditions) -> torch.Tensor:
        """What is noised and then predicted, given the target's latent."""
        return latent

    def completed(self, conditions: Conditions, clean: torch.Tensor) -> Conditions:
        """One example's conditions with the optional ones filled in, so that any examples make a batch."""
        mask = torch.ones_like(clean[:1])
        if LOSS_MASK in conditions:  # The target's frames are the last.
            weights = conditions[LOSS_MASK][MASK_WEIGHTS]
            mask[:, -weights.shape[1] :] = weights
        return {**conditions, LOSS_MASK: {MASK_WEIGHTS: mask}}

    def noised(self, conditions: Conditions, add_noise: Callable[[torch.Tensor], Noised]) -> Conditions:
        """One example's conditions, with noise on those that the denoiser is to predict too.

        `add_noise` takes tokens, and in training draws a noise level of their own.
        """
        return conditions

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        return DenoiserInput(inputs.noisy, inputs.timestep, inputs.text)

    def target_loss(
        self, squared_error: torch.Tensor, conditions: Conditions, *, mask_floor: float
    ) -> torch.Tensor:
        """Each example's mean error within its loss mask, so that it counts as much as one without."""
        weights = self.generated(conditions[LOSS_MASK][MASK_WEIGHTS]).float().clamp(min=mask_floor)
        area = weights.flatten(1).mean(dim=1).clamp(min=_LEAST_MASKED_AREA)
        return (self.generated(squared_error) * weights).flatten(1).mean(dim=1) / area

    def generated(self, latents: torch.Tensor) -> torch.Tensor:
        """The part of a batch of latents that the denoiser has to make, and that the loss covers."""
        return latents

    def further_loss(
        self, predictions: Sequence[torch.Tensor], conditions: Conditions
    ) -> torch.Tensor | float:
        """Each example's loss on what the denoiser predicts besides its target."""
        return 0

    def references(self, conditions: Conditions) -> list[torch.Tensor]:
        """The latents of the reference pictures that there are."""
        names = (role.name for role in self.roles if role.is_reference)
        return [conditions[name][LATENT] for name in names if name in conditions]
