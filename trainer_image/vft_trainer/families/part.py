"""What each part of a family is made from.

A latent is channels, frames, height and width, and normalised, everywhere but inside the denoiser.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from vft.spec import Bucket

Tensors = dict[str, torch.Tensor]
Shapes = dict[str, tuple[int, ...]]
Config = Mapping[str, Any]


@dataclass(frozen=True)
class ModelConfig:
    """A model's configuration files, completed with their classes' defaults."""

    pipeline: Config
    vae: Config
    scheduler: Config
    denoiser: Config
    others: Mapping[str, Config]
    """The configurations of the family's `configured_components`."""
    denoiser_folder: str
    """The folder of the denoiser that this configuration trains."""
    trained_folders: tuple[str, ...]
    """The folders of all the denoisers that the run trains."""
    has_plain_captions: bool
    """Whether the run's cached captions lack the text encoder's `variant`, so that its prompts must too."""
    subfolders: Mapping[str, str]
    """The source's folder for each component that is not loaded from the folder of its own name."""


@dataclass(frozen=True)
class Geometry:
    """How pixels become latents, and latents tokens."""

    channels: int
    cell: int
    """The pixels along one side of a latent cell."""
    stride: int = 1
    """The frames in each latent frame after the first."""
    patch: tuple[int, int] = (1, 1)
    """The latent frames in a token, and the cells along its side."""
    chunk: int | None = None
    """If it is set, the VAE encodes so many frames at a time, and each chunk starts as a clip does."""

    def latent(self, bucket: Bucket) -> tuple[int, int, int, int]:
        chunks = math.ceil(bucket.frames / (self.chunk or bucket.frames))
        frames = (bucket.frames + chunks * (self.stride - 1)) // self.stride
        return self.channels, frames, bucket.height // self.cell, bucket.width // self.cell

    def frames_in_strides(self, frames: int) -> list[int]:
        """The frames' numbers, `stride` for each latent frame. A first frame has one to itself."""
        chunk = self.chunk or frames
        return [frame for frame in range(frames) for _ in range(1 if frame % chunk else self.stride)]

    def tokens(self, bucket: Bucket) -> int:
        _, frames, height, width = self.latent(bucket)
        return math.ceil(frames / self.patch[0]) * height * width // self.patch[1] ** 2

    def padded(self, latent: torch.Tensor) -> torch.Tensor:
        """Fills one latent up to whole tokens, at the front, where the pipeline discards the padding."""
        return torch.cat([latent[:, :1]] * (-latent.shape[1] % self.patch[0]) + [latent], dim=1)


class Part:
    def __init__(self, config: ModelConfig, geometry: Geometry) -> None:
        self.config = config
        self.geometry = geometry
