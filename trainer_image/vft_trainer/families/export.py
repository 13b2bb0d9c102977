"""The part of a family that knows how its exports are loaded and used."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

from vft.runs import paths
from vft.runs.manifests import Recipe
from vft.spec import Bucket, Precision
from vft.spec.rendering import Rendering, SamplerName
from vft_trainer.families.naming import DIFFUSERS, Naming
from vft_trainer.families.part import ModelConfig
from vft_trainer.families.tasks.base import TrainingTask


class ExportFormat:
    comfyui: ClassVar[Naming | None] = None
    """None if ComfyUI does not run the model, and so gets no file."""
    other_namings: ClassVar[tuple[Naming, ...]] = ()
    """The namings that are only read, such as the makers' where ComfyUI's differs."""
    lora_loader: ClassVar[str] = "load_lora_weights"
    """The pipeline's method that loads a LoRA, or the denoiser's if diffusers gave the pipeline none."""
    unused_components: ClassVar[tuple[str, ...]] = ()
    """The components that the pipeline is loaded without."""
    diffusion_samplers: ClassVar[Mapping[SamplerName, str]] = {}
    """For a model that is no flow model, the diffusers scheduler of each sampler that suits it."""
    licence_note: ClassVar[str | None] = None
    """Markdown for the model card that points to the base model's licence, if that is an unusual one."""

    def __init__(self, config: ModelConfig, task: TrainingTask) -> None:
        self.config = config
        self.denoiser_folder = config.denoiser_folder
        self.task = task

    @property
    def namings(self) -> list[Naming]:
        """All that other people's files may have."""
        return [DIFFUSERS, *filter(None, [self.comfyui]), *self.other_namings]

    def file_name(self, file: str) -> str:
        """The name of this denoiser's LoRA file, given the usual name for diffusers or for ComfyUI."""
        return paths.for_expert(file, self.denoiser_folder) if len(self.config.trained_folders) > 1 else file

    def decoding_precision(self, recipe: Recipe) -> Precision:
        """The VAE's precision in sampling. Most pipelines hand it the denoiser's output as it is."""
        return recipe.precision

    def lora_options(self) -> dict[str, str | bool]:
        """The keywords with which diffusers loads this denoiser's LoRA from an export's folder."""
        return {"weight_name": self.file_name(paths.LORA_WEIGHTS)}

    def load_lora(self, pipeline: Any, export: Path, rank: int) -> None:
        """Loads this denoiser's LoRA from an export into the stock pipeline."""
        attrgetter(self.lora_loader)(pipeline)(str(export), **self.lora_options())

    def lora_lines(self, rank: int) -> list[str]:
        """Python for the model card that does what `load_lora` does, given `pipeline` and `export`."""
        options = ", ".join(f"{name}={value!r}" for name, value in self.lora_options().items())
        return [f"pipeline.{self.lora_loader}(export, {options})".replace("'", '"')]

    def adjustments(self) -> list[Callable[[Any], None]]:
        """What a loaded pipeline needs to run as it was trained. The model card has their source."""
        return []

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        """The keywords with which the pipeline renders what was trained."""
        return self.task.size_keywords(bucket) | {"max_sequence_length": tokens}

    def shift_for_few_steps(self) -> float | None:
        """The shift for a speed LoRA's steps, if the stock scheduler would waste the last near level 0."""
        return None

    def is_leftover(self, key: str) -> bool:
        """Whether a key is one that speed LoRAs for this model keep from another model, to no effect."""
        return False

    def lora_refusal(self, keys: Collection[str]) -> str | None:
        """Why a LoRA with these keys would be misread, though its names and shapes fit."""
        return None

    def rendering_refusal(self, rendering: Rendering) -> str | None:
        """Why the pipeline cannot render with these settings, as words that follow the family's name."""
        return None

    def guide(self, pipeline: Any, rendering: Rendering) -> dict[str, Any]:
        """Sets up guidance, and gives the call's keywords for it. None leaves the pipeline's own value."""
        return {
            "guidance_scale": rendering.guidance_scale,
            "negative_prompt": rendering.negative_prompt or None,
        }

    def distilled_lines(self, sigmas: list[float] | None) -> list[str]:
        """Python for the model card that turns guidance off and sets any noise levels, given `settings`."""
        own = self.guide(None, Rendering(guidanceScale=1)) | {"negative_prompt": None}
        if sigmas:
            own |= {"num_inference_steps": len(sigmas), "sigmas": sigmas}
        given = {name: value for name, value in own.items() if value is not None}
        return [f"settings |= {given!r}"] if given else []


class SelfScheduledFormat(ExportFormat, ABC):
    """That of a flow model whose pipeline has schedulers for which the usual one cannot stand in."""

    @abstractmethod
    def schedule(self, pipeline: Any, rendering: Rendering, levels: Sequence[float]) -> int | None:
        """Sets the schedulers for one sample, and gives its `num_inference_steps`. `levels` may be empty."""


def source_lines(definition: Any) -> list[str]:
    """A function's or class's source, for a model card. It may use only `Any`, and what it imports itself."""
    return inspect.getsource(definition).splitlines()
