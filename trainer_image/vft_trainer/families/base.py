"""What the stages need to know of a model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch

from vft.spec import Bucket, Precision
from vft.spec.resolved import Data
from vft_trainer.training.objectives import Objective

Tensors = dict[str, torch.Tensor]
Folders = Callable[[str], Path]
"""Gives a component's folder, fetching it on first use."""


@dataclass(frozen=True)
class Defaults:
    bucket: Bucket
    fps: float
    text_tokens: int
    encoder_precision: Precision
    lora_targets: tuple[str, ...]


@dataclass(frozen=True)
class Posterior:
    """A clip's latent distribution, normalised as the denoiser expects it, with channels first."""

    mean: torch.Tensor
    std: torch.Tensor


class Family(ABC):
    name: ClassVar[str]
    recipe: ClassVar[int]
    """Part of every cache key. Raise it when either encoder below would give other tensors."""

    text_components: ClassVar[tuple[str, ...]] = ("tokenizer", "text_encoder")
    video_components: ClassVar[tuple[str, ...]] = ("vae",)
    denoiser: ClassVar[str] = "transformer"
    weighted_components: ClassVar[tuple[str, ...]] = ("text_encoder", "vae", "transformer")

    def __init__(self, configs: Mapping[str, Mapping[str, Any]]) -> None:
        self.configs = configs

    @classmethod
    def components(cls) -> tuple[str, ...]:
        return (*cls.text_components, *cls.video_components, cls.denoiser, "scheduler")

    @property
    @abstractmethod
    def defaults(self) -> Defaults: ...

    takes_pictures = False
    """Whether a clip is conditioned on a picture."""

    def refusal(self, data: Data) -> str | None:
        """Why the model cannot take these settings, buckets apart."""
        return None

    def warning(self, bucket: Bucket) -> str | None:
        """What the model was trained on, if this valid bucket lies outside it."""
        return None

    @abstractmethod
    def token_counter(self, folders: Folders) -> Callable[[str], int]:
        """How many of `data.textTokens` a caption would need."""

    @abstractmethod
    def latent_values(self, bucket: Bucket) -> int:
        """How many numbers a clip's cache entry holds."""

    @abstractmethod
    def text_values(self, tokens: int) -> int:
        """How many numbers a caption's cache entry holds at most."""

    @abstractmethod
    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        """The bucket itself, if the model can take it."""

    @abstractmethod
    def text_encoder(
        self, folders: Folders, tokens: int, dtype: torch.dtype, device: torch.device
    ) -> Callable[[str], Tensors]:
        """From a caption to the tensors that `denoiser_arguments` gets, without a batch axis."""

    @abstractmethod
    def video_encoder(
        self, folders: Folders, dtype: torch.dtype, device: torch.device
    ) -> Callable[[torch.Tensor], Posterior]:
        """From pixels in [-1, 1], as channels, frames, height and width."""

    @abstractmethod
    def denoiser_class(self) -> Any: ...

    @abstractmethod
    def objective(self, folders: Folders) -> Objective: ...

    @abstractmethod
    def arrange(self, latent: torch.Tensor) -> torch.Tensor:
        """One clean latent, in the layout in which it is noised and the denoiser takes it."""

    @abstractmethod
    def denoiser_arguments(
        self, denoiser: Any, noisy: torch.Tensor, timestep: torch.Tensor, text: Tensors
    ) -> dict[str, Any]:
        """The keywords that the stock pipeline would pass for this batch."""


def nearest(value: int, *, multiple: int, plus: int = 0) -> int:
    """The closest number of the form n * multiple + plus that is above zero."""
    return max(round((value - plus) / multiple) * multiple + plus, plus or multiple)
