"""What the stages need to know of a model family. docs/families.md says how to add one.

A latent is channels, frames, height and width, and normalised, everywhere but inside the denoiser.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import diffusers
import torch

from vft import paths
from vft.errors import UserError
from vft.runfiles import Recipe
from vft.spec import Bucket, Precision
from vft.spec.model import Expert, TaskName
from vft.spec.resolved import Data
from vft_trainer.training.objectives import Objective, RectifiedFlow

Tensors = dict[str, torch.Tensor]
Shapes = dict[str, tuple[int, ...]]
Config = Mapping[str, Any]


@dataclass(frozen=True)
class Defaults:
    bucket: Bucket
    fps: float
    text_tokens: int
    vae_precision: Precision = "bf16"
    timesteps: str = "logitNormal"
    lora_targets: tuple[str, ...] = ("to_q", "to_k", "to_v", "to_out.0")


@dataclass(frozen=True)
class Geometry:
    channels: int
    cell: int
    """The pixels along one side of a latent cell."""
    stride: int = 1
    """The frames in each latent frame after the first."""
    patch: tuple[int, int] = (1, 1)
    """The latent frames in a token, and the cells along its side."""

    def latent(self, bucket: Bucket) -> tuple[int, int, int, int]:
        frames = (bucket.frames - 1) // self.stride + 1
        return self.channels, frames, bucket.height // self.cell, bucket.width // self.cell

    def tokens(self, bucket: Bucket) -> int:
        _, frames, height, width = self.latent(bucket)
        return math.ceil(frames / self.patch[0]) * height * width // self.patch[1] ** 2


@dataclass(frozen=True)
class Inputs:
    """One batch. `given` has what the cache holds for its captions and pictures."""

    noisy: torch.Tensor
    timestep: torch.Tensor
    given: Tensors


class Family(ABC):
    name: ClassVar[str]
    recipe: ClassVar[int] = 1
    """Part of every cache key. Raise it when an encoder would give other tensors."""
    pipelines: ClassVar[dict[TaskName, str]]
    other_pipelines: ClassVar[tuple[str, ...]] = ()
    """Others that a checkpoint of this family may name."""
    denoiser_name: ClassVar[str]
    rotary_module: ClassVar[str | None] = None
    """A part of the denoiser whose output depends on nothing but the shape of the latents."""
    comfyui_names: ClassVar[dict[str, str] | None] = None
    """Parts of the names of linear layers that ComfyUI spells differently. None if it gets no file."""
    has_ragged_text: ClassVar[bool] = False
    """Whether captions keep their own lengths, in the text encoder and the denoiser, and are not padded."""
    compiled_vae_modules: ClassVar[str] = "Res"
    """Part of the class names of the VAE's modules that are compiled."""
    unused_components: ClassVar[tuple[str, ...]] = ()
    text_components: ClassVar[tuple[str, ...]] = ("tokenizer", "text_encoder")

    def __init__(self, configs: Mapping[str, Config], task: TaskName | None, denoiser: str) -> None:
        """`configs` has the `pipeline`, `vae`, `scheduler` and `denoiser`, which is in that folder."""
        self.configs, self.config, self.denoiser = configs, configs["denoiser"], denoiser
        self.task = task or self.tasks[0]
        self.takes_pictures = self.task == "imageToVideo"
        self._constants: dict[Hashable, Any] = {}

    def constant(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """For tables that depend only on a shape and a device, and would else be built in every step."""
        if key not in self._constants:
            self._constants[key] = build()
        return self._constants[key]

    # The model and its limits

    @classmethod
    def denoiser_folder(cls, pipeline: Config, expert: Expert | None) -> str:
        if expert:
            raise UserError("model.expert applies only to a model with two denoisers, such as Wan 2.2 A14B")
        return "transformer"

    @property
    def denoisers(self) -> tuple[str, ...]:
        """All that the pipeline needs, trained or not."""
        return (self.denoiser,)

    @property
    def tasks(self) -> list[TaskName]:
        """What this checkpoint can be trained for, its default first."""
        return list(self.pipelines)

    @property
    def video_components(self) -> tuple[str, ...]:
        return ("vae",)

    @property
    def components(self) -> tuple[str, ...]:
        return (*self.text_components, *self.video_components, *self.denoisers, "scheduler")

    @property
    @abstractmethod
    def defaults(self) -> Defaults: ...

    @property
    @abstractmethod
    def geometry(self) -> Geometry: ...

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        """The bucket itself, if the model can take it."""
        side, stride = self.geometry.cell * self.geometry.patch[1], self.frame_multiple
        frames = max(round((bucket.frames - 1) / stride), self.takes_pictures) * stride + 1
        height, width = (max(round(pixels / side), 1) * side for pixels in (bucket.height, bucket.width))
        return Bucket(frames=1 if self.task == "textToImage" else frames, height=height, width=width)

    @property
    def frame_multiple(self) -> int:
        return self.geometry.stride

    def refusal(self, data: Data) -> str | None:
        """Why this checkpoint cannot be trained, or not with these settings, buckets apart."""
        return None

    def warning(self, bucket: Bucket) -> str | None:
        """What the model was trained on, if this valid bucket lies outside it."""
        return None

    # Encoding. `pipeline` is the stock one, with the text or the video components.

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        """How many of `data.textTokens` a caption needs. Only the tokenizer is loaded."""
        return len(pipeline.tokenizer(caption, verbose=False).input_ids)

    @abstractmethod
    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        """Each as it would be alone. Tensors of different lengths are padded with zeros to make a batch."""

    @abstractmethod
    def text_shapes(self, tokens: int) -> Shapes:
        """The largest that `encode_texts` gives."""

    @abstractmethod
    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        """The latent is (z - the first) * the second. Each is a number, or has one for each channel."""

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The VAE's own mean and standard deviation, for a batch of pixels in [-1, 1]."""
        found = vae.encode(pixels).latent_dist
        return found.mean, found.std

    def encode_clips(self, vae: Any, pixels: torch.Tensor) -> list[Tensors]:
        means, stds = self.posterior(vae, pixels)
        shift, scale = (
            torch.as_tensor(each).float().to(means.device).view(-1, 1, 1, 1)
            for each in self.normalisation(vae)
        )
        pairs = zip(means.float(), stds.float(), strict=True)
        return [{"mean": (mean - shift) * scale, "std": std * scale} for mean, std in pairs]

    @abstractmethod
    def vae_activation(self, bucket: Bucket) -> int:
        """How many numbers the VAE's largest activation has, without tiling."""

    @property
    def keeps_first_frame(self) -> bool:
        """Whether the picture takes the place of the first latent frame, which is then not noised."""
        return False

    def encode_picture(self, pipeline: Any, pixels: torch.Tensor, bucket: Bucket) -> Tensors:
        """`pixels` is a batch of one clip of one frame."""
        return {"picture": self.encode_clips(pipeline.vae, pixels)[0]["mean"]}

    def picture_shapes(self, bucket: Bucket) -> Shapes:
        return {"picture": self.geometry.latent(bucket.but(frames=1))}

    # Training

    def denoiser_class(self) -> Any:
        return getattr(diffusers, self.denoiser_name)

    def blocks(self, denoiser: Any) -> list[Any]:
        """The units of recomputation and compilation."""
        return [module for module in denoiser.modules() if type(module).__name__ in denoiser._repeated_blocks]

    def objective(self) -> Objective:
        return RectifiedFlow()

    def shift(self, bucket: Bucket) -> float:
        """By default the sampler's, which grows with the tokens, but no further than its `max_shift`."""
        config = self.configs["scheduler"]
        if not config["use_dynamic_shifting"]:
            return float(config["shift"])
        least, most = config["base_image_seq_len"], config["max_image_seq_len"]
        along = min((self.geometry.tokens(bucket) - least) / (most - least), 1)
        return math.exp(config["base_shift"] + along * (config["max_shift"] - config["base_shift"]))

    @property
    def noise_levels(self) -> tuple[float, float]:
        """The part of 0 to 1 that this denoiser serves."""
        return 0, 1

    def padded(self, latent: torch.Tensor) -> torch.Tensor:
        """One clean latent, with any frames that the pipeline adds."""
        return latent

    @abstractmethod
    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        """The keywords that the stock pipeline would pass."""

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """From the denoiser's layout to ours."""
        return prediction

    # Using an export

    def decoding_precision(self, recipe: Recipe) -> Precision:
        """The VAE's. Most pipelines hand it the denoiser's output as it is."""
        return recipe.precision

    def lora_lines(self, rank: int) -> list[str]:
        """Python that loads the LoRA in the folder `export` into `pipeline`."""
        return [f'pipeline.load_lora_weights(export, weight_name="{paths.LORA_WEIGHTS}")']

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        """The keywords with which the pipeline draws what was trained."""
        frames = {} if self.task == "textToImage" else {"num_frames": bucket.frames}
        return frames | {"height": bucket.height, "width": bucket.width, "max_sequence_length": tokens}


def timestep_of_each_token(inputs: Inputs, tokens_a_frame: int) -> torch.Tensor:
    """Zero in the first frame, which is the picture."""
    each = inputs.timestep[:, None].repeat(1, inputs.noisy.shape[2] * tokens_a_frame)
    each[:, :tokens_a_frame] = 0
    return each
