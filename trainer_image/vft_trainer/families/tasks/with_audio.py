"""Video with its sound, which is noised and predicted beside it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import torch

from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import AudioEncoder, Vae
from vft_trainer.families.objectives import Noised
from vft_trainer.families.tasks.base import AUDIO, TARGET, TIMESTEP, Conditions, Inputs, Role, TrainingTask
from vft_trainer.families.tasks.image_to_video import InPlaceImageToVideo, KeyframesToVideo
from vft_trainer.families.tasks.text_to_video import TextToVideo
from vft_trainer.families.tasks.video_completion import VideoExtension, VideoInpainting
from vft_trainer.families.tasks.video_to_video import VideoToVideo


class WithAudio(TrainingTask):
    """The entry of the role AUDIO has the `clean` latent, and whether the clip `is_heard` at all."""

    def _add_audio(self, encoder: AudioEncoder) -> None:
        self.roles += (Role(AUDIO, "sound track", encoder, is_video=True),)

    def with_audio(self, encoder: AudioEncoder) -> Self:
        """Gives the task the role of its sound."""
        self._add_audio(encoder)
        return self

    def noised(self, conditions: Conditions, add_noise: Callable[[torch.Tensor], Noised]) -> Conditions:
        entry = conditions[AUDIO]
        audio = add_noise(entry["clean"].float())
        noised = {"noisy": audio.latent, TARGET: audio.target, TIMESTEP: audio.timestep[None]}
        return {**conditions, AUDIO: noised | {"is_heard": entry["is_heard"]}}

    def further_loss(self, predictions: Sequence[torch.Tensor], conditions: Conditions) -> torch.Tensor:
        """It counts as much as the video's, as with the makers."""
        audio = conditions[AUDIO]
        return (predictions[0].float() - audio[TARGET]).square().mean(dim=(1, 2)) * audio["is_heard"][:, 0]

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        return replace(super().denoiser_input(inputs), audio=inputs.conditions[AUDIO])


class TextToVideoWithAudio(WithAudio, TextToVideo):
    def __init__(self, pipeline: str, encoder: AudioEncoder) -> None:
        super().__init__(pipeline)
        self._add_audio(encoder)


class ImageToVideoWithAudio(WithAudio, InPlaceImageToVideo):
    def __init__(self, pipeline: str, vae: Vae, encoder: AudioEncoder) -> None:
        super().__init__(pipeline, vae)
        self._add_audio(encoder)


class KeyframesToVideoWithAudio(WithAudio, KeyframesToVideo):
    pass


class VideoToVideoWithAudio(WithAudio, VideoToVideo):
    """The reference's own sound is not used."""


class VideoExtensionWithAudio(WithAudio, VideoExtension):
    """All of the sound is generated, also that of the given frames, as in the makers' recipe."""


class VideoInpaintingWithAudio(WithAudio, VideoInpainting):
    """All of the sound is generated."""
