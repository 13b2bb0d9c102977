"""What a training task is, and the roles in which it takes conditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from PIL import Image
from pydantic.alias_generators import to_snake
from torch.nn.functional import pad

from vft.runs.cache_scheme import FIRST_FRAME, LOSS_MASK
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
GIVEN_VIDEO = "video"
"""The video that is continued or painted in. In training it is the target itself."""

TASK_SETTINGS = "task"
"""Among a pinned model's configurations, the name of `Model.task_settings`."""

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
    downscale: int = 1
    """Its height and width are the target's divided by this."""
    last_frames: int | None = None
    """If it is set, a prompt's video gives only so many frames, from its end."""
    must_differ: bool = False
    """Whether an example is rejected if this file is a copy of its target."""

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

    @property
    def is_needed_by_prompts(self) -> bool:
        """An example may lack a file for which its target stands in, but a prompt has no target."""
        has_stand_in = self.kind in {FIRST_FRAME, GIVEN_VIDEO}
        return bool(self.pipeline_keyword) and (has_stand_in or not self.is_optional)

    @property
    def marks_what_is_learned(self) -> bool:
        """Whether it is a mask outside which there is no loss: a loss mask, or that of inpainting."""
        return self.name == LOSS_MASK or (self.is_mask and not self.is_optional)

    def shape_beside(self, target: Bucket) -> Bucket:
        """The frames and the size at which its file is read. A reference picture has a size of its own."""
        return Bucket(
            frames=(self.last_frames or target.frames) if self.is_video else 1,
            height=target.height // self.downscale,
            width=target.width // self.downscale,
        )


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


Conditioner = Callable[..., dict[str, Any]]
"""Makes the keywords of a stock pipeline that takes its conditions as objects.

It is given the call's `settings`, and then the pictures of each role. The model card has its source.
"""


class TrainingTask:
    """What the denoiser is trained to do. The defaults are those of a task without conditions."""

    name: ClassVar[TaskName]
    conditioner: partial[dict[str, Any]] | None = None
    """The task's `Conditioner`, with any of the task's own values that it takes."""
    conditioner_helpers: tuple[Callable[..., Any], ...] = ()
    """The functions that the conditioner calls, whose source the model card needs too."""
    size_rule = ""
    """What a message adds to the nearest valid size, where the task's settings decide that."""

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

    def header_fields(self) -> dict[str, int]:
        """What other programs need to know of the task, and read from an export's header."""
        return {}

    def stock_conditions(
        self, frames: Mapping[Role, Sequence[Image.Image]], bucket: Bucket
    ) -> dict[str, Any]:
        """The keywords that give the stock pipeline these conditions, for a sample of this size."""
        if not self.conditioner:
            return self.condition_keywords(frames)
        given = {to_snake(role.kind): own if role.is_video else own[0] for role, own in frames.items()}
        return self.conditioner(self.size_keywords(bucket), **given)

    def condition_keywords(self, frames: Mapping[Role, Sequence[Image.Image]]) -> dict[str, Any]:
        """The keywords of a stock pipeline that takes these conditions as plain pictures."""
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
        weights = self.loss_weights(conditions, mask_floor)
        area = weights.flatten(1).mean(dim=1).clamp(min=_LEAST_MASKED_AREA)
        return (self.generated(squared_error) * weights).flatten(1).mean(dim=1) / area

    def loss_weights(self, conditions: Conditions, mask_floor: float) -> torch.Tensor:
        """The weight of each cell that is `generated`."""
        return self.generated(conditions[LOSS_MASK][MASK_WEIGHTS]).float().clamp(min=mask_floor)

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


def with_clean_references(batch: DenoiserInput, references: Sequence[torch.Tensor]) -> DenoiserInput:
    """The batch with further tokens at timestep 0, for a denoiser whose tokens are single cells."""
    timestep = batch.timestep.view(len(batch.latents), -1).expand(-1, batch.latents[0, 0].numel())
    further = sum(latent[0, 0].numel() for latent in references)
    return replace(batch, timestep=pad(timestep, (0, further)), references=references)
