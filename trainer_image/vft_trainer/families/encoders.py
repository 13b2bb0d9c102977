"""The parts of a family that fill the cache. `pipeline` is the stock one, with the part's components."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch

from vft.spec import Bucket
from vft_trainer.families.part import Part, Shapes, Tensors


class TextEncoder(Part, ABC):
    components: ClassVar[tuple[str, ...]] = ("tokenizer", "text_encoder")
    is_ragged: ClassVar[bool] = False
    """Whether captions keep their own lengths, here and in the denoiser, and are not padded."""

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        """How many of `data.textTokens` a caption needs. Only the tokenizer is loaded."""
        return len(pipeline.tokenizer(caption, verbose=False).input_ids)

    @abstractmethod
    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        """Encodes each caption as it would be alone. A batch pads tensors of different lengths with zeros."""

    @abstractmethod
    def shapes(self, tokens: int) -> Shapes:
        """The largest shapes that `encode` gives."""


class Vae(Part, ABC):
    """`vae` is the diffusers module, and `pixels` are a batch of clips in [-1, 1]."""

    compiled_modules: ClassVar[str] = "Res"
    """Part of the class names of the modules that are compiled."""

    @abstractmethod
    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        """A shift and a scale, for all channels or for each: the latent is (z - shift) * scale."""

    @abstractmethod
    def largest_activation(self, bucket: Bucket) -> int:
        """How many numbers it has, without tiling."""

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The VAE's own mean and standard deviation."""
        found = vae.encode(pixels).latent_dist
        return found.mean, found.std

    def encode(self, vae: Any, pixels: torch.Tensor) -> list[Tensors]:
        """The normalised `mean` and `std` of each clip."""
        means, stds = self.posterior(vae, pixels)
        shift, scale = (
            torch.as_tensor(each).float().to(means.device).view(-1, 1, 1, 1)
            for each in self.normalisation(vae)
        )
        pairs = zip(means.float(), stds.float(), strict=True)
        return [{"mean": (mean - shift) * scale, "std": std * scale} for mean, std in pairs]


class ConditionEncoder(ABC):
    """Turns a condition's pixels into its cache entry. `bucket` is its target's."""

    components: tuple[str, ...] = ()
    """Those that it needs besides the VAE."""

    def __init__(self, vae: Vae) -> None:
        self.vae = vae

    @abstractmethod
    def encode(self, pipeline: Any, pixels: torch.Tensor, bucket: Bucket) -> Tensors:
        """`pixels` is a batch of one clip."""

    @abstractmethod
    def shapes(self, bucket: Bucket) -> Shapes:
        """The shapes that `encode` gives."""
