"""The part of a family that knows how its exports are loaded and used."""

from typing import Any, ClassVar

from vft import paths
from vft.runfiles import Recipe
from vft.spec import Bucket, Precision
from vft_trainer.families.part import ModelConfig
from vft_trainer.families.tasks.base import TrainingTask


class ExportFormat:
    comfyui_names: ClassVar[dict[str, str] | None] = None
    """Parts of the names of linear layers that ComfyUI spells differently. None if it gets no file."""
    unused_components: ClassVar[tuple[str, ...]] = ()
    """Those that the pipeline is loaded without."""

    def __init__(self, config: ModelConfig, task: TrainingTask) -> None:
        self.denoiser_folder = config.denoiser_folder
        self.task = task

    def decoding_precision(self, recipe: Recipe) -> Precision:
        """The VAE's precision in sampling. Most pipelines hand it the denoiser's output as it is."""
        return recipe.precision

    def lora_lines(self, rank: int) -> list[str]:
        """Python that loads the LoRA in the folder `export` into `pipeline`."""
        return [f'pipeline.load_lora_weights(export, weight_name="{paths.LORA_WEIGHTS}")']

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        """The keywords with which the pipeline renders what was trained."""
        return self.task.size_keywords(bucket) | {"max_sequence_length": tokens}
