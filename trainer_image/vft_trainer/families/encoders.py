"""The parts of a family that fill the cache. `pipeline` is the stock one, with the part's components."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from PIL import Image

from vft.spec import Bucket
from vft_trainer.families.part import Part, Shapes, Tensors

_SILENCE = 1e-4
"""A track whose peak is below this, -80 dB, is what an editor writes for a clip without sound."""


class TextEncoder(Part, ABC):
    components: ClassVar[tuple[str, ...]] = ("tokenizer", "text_encoder")
    is_ragged: ClassVar[bool] = False
    """Whether captions keep their own lengths, here and in the denoiser, and are not padded."""
    shown_kind: ClassVar[str | None] = None
    """The kind of role whose pictures a `VisionTextEncoder` is shown, in a task that has any."""

    @property
    def variant(self) -> str | None:
        """Tells its cache entries from those that the same weights give in another way."""
        return None

    def prepare(self, pipeline: Any) -> None:
        """Is given the pipeline once, before it encodes."""

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        """How many of `data.textTokens` a caption needs. Only the tokenizer is loaded."""
        return len(pipeline.tokenizer(caption, verbose=False).input_ids)

    @abstractmethod
    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        """Encodes each caption as it would be alone. A batch pads tensors of different lengths with zeros."""

    @abstractmethod
    def shapes(self, tokens: int) -> Shapes:
        """The largest shapes that `encode` gives."""


class TrainableTextEncoder(TextEncoder, ABC):
    """A text encoder that training runs on tokens. The defaults are T5's, and `module` is transformers'."""

    lora_targets: ClassVar[tuple[str, ...]] = ("q", "k", "v", "o")
    comfyui_name: ClassVar[str | None] = "t5xxl"

    def tokenized(self, tokenizer: Any, caption: str, tokens: int) -> Tensors:
        """The caption's padded `ids`, and their `mask`."""
        found = tokenizer(
            caption, padding="max_length", max_length=tokens, truncation=True, return_tensors="pt"
        )
        return {"ids": found.input_ids[0], "mask": found.attention_mask[0].bool()}

    def embeddings(self, module: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """What the stock pipeline gives the denoiser for a batch of tokens."""
        states: torch.Tensor = module(ids)[0]
        return states

    @staticmethod
    def masked_states(module: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """With the mask in its final form, since transformers would read a plain one on the host."""
        bias = torch.where(mask, 0.0, torch.finfo(module.dtype).min).to(module.dtype)
        states: torch.Tensor = module(ids, bias[:, None, None])[0]
        return states


class VisionTextEncoder(TextEncoder, ABC):
    """A text encoder that is shown an example's pictures together with its caption."""

    shown_kind: ClassVar[str | None] = "reference"

    @abstractmethod
    def encode_with(
        self, pipeline: Any, caption: str, pictures: list[Image.Image], tokens: int
    ) -> list[Tensors]:
        """In place of `encode`, for one caption. The pictures have the sizes at which the VAE gets them."""

    @abstractmethod
    def picture_tokens(self, bucket: Bucket) -> int:
        """About how many tokens each picture adds to the caption's."""


class Vae(Part, ABC):
    """`vae` is the diffusers module, and `pixels` are a batch of clips in [-1, 1]."""

    compiled_modules: ClassVar[str] = "Res"
    """Part of the class names of the modules that are compiled."""
    is_always_tiled: ClassVar[bool] = False
    """Whether tiles are part of the model, so that it never encodes or decodes whole frames."""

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
            torch.as_tensor(values).float().to(means.device).view(-1, 1, 1, 1)
            for values in self.normalisation(vae)
        )
        pairs = zip(means.float(), stds.float(), strict=True)
        return [{"mean": (mean - shift) * scale, "std": std * scale} for mean, std in pairs]


class ConditionEncoder(ABC):
    """Turns a condition's pixels into its cache entry. `bucket` is its target's."""

    components: tuple[str, ...] = ()
    """The components that the encoder needs besides the VAE."""

    def __init__(self, vae: Vae) -> None:
        self.vae = vae

    @abstractmethod
    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        """`inputs` has a batch of one clip for each of the entry's roles that the example has."""

    @abstractmethod
    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        """The shapes that `encode` gives, or about those where they vary."""

    def size(self, bucket: Bucket, aspect: float) -> tuple[int, int]:
        """The height and width that a reference picture of this width over height is scaled to."""
        return bucket.height, bucket.width

    def latent(self, pipeline: Any, pixels: torch.Tensor) -> torch.Tensor:
        """Conditions are the posterior's mean, in training as in sampling."""
        return self.vae.encode(pipeline.vae, pixels)[0]["mean"]


class AudioEncoder(ConditionEncoder, ABC):
    """One whose input is a batch of one stereo waveform."""

    rate: int
    """Samples a second."""

    @abstractmethod
    def samples(self, bucket: Bucket, fps: float) -> int:
        """The length of the waveform that goes with a target."""

    @staticmethod
    def is_heard(waveform: torch.Tensor) -> torch.Tensor:
        return waveform.abs().max()[None] >= _SILENCE


def as_picture(pixels: torch.Tensor) -> Image.Image:
    """The first frame of a batch of one clip, for an image processor."""
    return Image.fromarray(
        ((pixels[0, :, 0].float() + 1) * 127.5).round().byte().permute(1, 2, 0).cpu().numpy()
    )
