"""Image-to-video: a clip from its caption, its first frame and perhaps its last."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch.nn.functional import pad

from vft.runs.cache_scheme import FIRST_FRAME
from vft.spec import Bucket
from vft.spec.model import TaskName
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder, Vae
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import (
    LAST_FRAME,
    LATENT,
    Conditioner,
    Conditions,
    Inputs,
    Role,
    TrainingTask,
    with_clean_references,
)

NOISED_FIRST_FRAME = "noisedFirstFrame"


class PictureEncoder(ConditionEncoder):
    """Encodes one picture as a clip of its own."""

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        (pixels,) = inputs.values()
        return {LATENT: self.latent(pipeline, pixels)}

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        return {LATENT: self.vae.geometry.latent(bucket.but(frames=1))}


def _first_frame(encoder: ConditionEncoder) -> Role:
    return Role(FIRST_FRAME, "first frame", encoder, pipeline_keyword="image")


class ImageToVideo(TrainingTask):
    name: ClassVar[TaskName] = "imageToVideo"

    def nearest_frames(self, frames: int, multiple: int) -> int:
        return max(super().nearest_frames(frames, multiple), multiple + 1)


class ConcatenatedImageToVideo(ImageToVideo):
    """The first frame's latent, padded with zeros, joins the noisy one as further channels."""

    def __init__(
        self,
        pipeline: str,
        encoder: ConditionEncoder,
        *,
        mask_channels: tuple[int, int] = (0, 0),
        keywords: Mapping[str, str] | None = None,
        noised: ConditionEncoder | None = None,
    ) -> None:
        """`mask_channels` mark the first frame: so many before its latent, and so many after.

        `keywords` names the denoiser's argument for each further tensor of the encoder's. `noised` gives
        several noisy latents of the frame, as its frames, of which training draws one.
        """
        first_frame = replace(_first_frame(encoder), target_frames=slice(1))
        super().__init__(pipeline, first_frame)
        if noised:
            unprompted = replace(first_frame, listed_as=FIRST_FRAME, pipeline_keyword=None)
            self.roles += (replace(unprompted, name=NOISED_FIRST_FRAME, encoder=noised),)
        self._mask_channels = mask_channels
        self._keywords = keywords or {}

    def augmented(self, conditions: Conditions, generator: torch.Generator) -> Conditions:
        if NOISED_FIRST_FRAME not in conditions:
            return conditions
        draws = conditions[NOISED_FIRST_FRAME][LATENT]
        drawn = draws[:, torch.randint(draws.shape[1], (1,), generator=generator)]
        return {**conditions, FIRST_FRAME: {LATENT: drawn}}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        entry = inputs.conditions[FIRST_FRAME]
        before, after = (self._mask(inputs.noisy, channels) for channels in self._mask_channels)
        latent = pad(entry[LATENT], (0, 0, 0, 0, 0, inputs.noisy.shape[2] - entry[LATENT].shape[2]))
        keywords = {keyword: entry[name] for name, keyword in self._keywords.items()}
        latents = torch.cat([inputs.noisy, before, latent, after], dim=1)
        return DenoiserInput(latents, inputs.timestep, inputs.text, keywords)

    def _mask(self, noisy: torch.Tensor, channels: int) -> torch.Tensor:
        mask = noisy.new_zeros(len(noisy), channels, *noisy.shape[2:])
        mask[:, :, 0] = 1
        return mask


class FirstLastFrameToVideo(ConcatenatedImageToVideo):
    """The encoder gets both frames, and gives a latent as long as the target's."""

    name = "firstLastFrameToVideo"

    def __init__(
        self, pipeline: str, encoder: ConditionEncoder, *, keywords: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(pipeline, encoder, mask_channels=(encoder.vae.geometry.stride, 0), keywords=keywords)
        last_frame = Role(
            LAST_FRAME, "last frame", encoder, joined_to=FIRST_FRAME, pipeline_keyword="last_image"
        )
        self.roles += (replace(last_frame, target_frames=slice(-1, None)),)

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        """The two frames' features go as a batch of twice the size."""
        batch = super().denoiser_input(inputs)
        paired = {name: value.unflatten(1, (2, -1)).flatten(0, 1) for name, value in batch.keywords.items()}
        return replace(batch, keywords=paired)

    def _mask(self, noisy: torch.Tensor, channels: int) -> torch.Tensor:
        """Each channel stands for one of the frames in a latent frame."""
        mask = super()._mask(noisy, channels)
        mask[:, -1:, -1] = 1
        return mask


class InPlaceImageToVideo(ImageToVideo):
    """The first frame's latent takes the first latent frame's place, at timestep 0 and outside the loss."""

    def __init__(self, pipeline: str, vae: Vae) -> None:
        super().__init__(pipeline, replace(_first_frame(PictureEncoder(vae)), is_optional=True))
        self._cells_a_token = vae.geometry.patch[1] ** 2

    def completed(self, conditions: Conditions, clean: torch.Tensor) -> Conditions:
        """Adds the target's own first latent frame. These VAEs are causal, so it needs no cache entry."""
        latent = conditions[FIRST_FRAME][LATENT].float() if FIRST_FRAME in conditions else clean[:, :1]
        return {**super().completed(conditions, clean), FIRST_FRAME: {LATENT: latent}}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        frames, height, width = inputs.noisy.shape[2:]
        tokens_a_frame = height * width // self._cells_a_token
        timestep = inputs.timestep[:, None].repeat(1, frames * tokens_a_frame)
        timestep[:, :tokens_a_frame] = 0
        latents = torch.cat([inputs.conditions[FIRST_FRAME][LATENT], inputs.noisy[:, :, 1:]], dim=2)
        return DenoiserInput(latents, timestep, inputs.text)

    def generated(self, latents: torch.Tensor) -> torch.Tensor:
        return latents[:, :, 1:]


class KeyframesToVideo(InPlaceImageToVideo):
    """The last frame is a clip of its own, whose clean tokens lie beside the target's.

    It cannot take the last latent frame's place, which stands for several frames.
    """

    name = "firstLastFrameToVideo"

    def __init__(self, pipeline: str, vae: Vae, conditioner: Conditioner) -> None:
        super().__init__(pipeline, vae)
        self.conditioner = partial(conditioner)
        last_frame = Role(LAST_FRAME, "last frame", PictureEncoder(vae), pipeline_keyword="conditions")
        self.roles += (replace(last_frame, target_frames=slice(-1, None)),)

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        return with_clean_references(super().denoiser_input(inputs), [inputs.conditions[LAST_FRAME][LATENT]])
