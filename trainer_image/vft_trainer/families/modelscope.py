"""ModelScope text-to-video 1.7B, a UNet whose VAE takes each frame alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import diffusers
import torch

from vft.runs import paths
from vft.spec import Bucket
from vft.spec.model import Expert
from vft.spec.rendering import SamplerName
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput
from vft_trainer.families.encoders import TrainableTextEncoder, Vae
from vft_trainer.families.export import ExportFormat, source_lines
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.objectives import DiscreteDiffusion, NoiseSchedule, Objective
from vft_trainer.families.part import Config, Geometry, Shapes, Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.text_to_video import TextToVideo

_TOKENS = 77
_FRAMES_AT_ONCE = 8


class ModelScopeTextEncoder(TrainableTextEncoder):
    lora_targets = ("q_proj", "k_proj", "v_proj", "out_proj")
    comfyui_name = None

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, _ = pipeline.encode_prompt(captions, pipeline.device, 1, False)
        return [{"embeddings": embedding} for embedding in embeddings]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["cross_attention_dim"])}


class ModelScopeVae(Vae):
    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return 0, vae.config.scaling_factor

    def largest_activation(self, bucket: Bucket) -> int:
        pixels = min(bucket.frames, _FRAMES_AT_ONCE) * bucket.height * bucket.width
        return int(pixels * self.config.vae["block_out_channels"][0])

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        def as_clips(parts: list[torch.Tensor]) -> torch.Tensor:
            return torch.unflatten(torch.cat(parts), 0, (len(pixels), -1)).transpose(1, 2)

        frames = pixels.transpose(1, 2).flatten(0, 1)
        found = [vae.encode(some).latent_dist for some in frames.split(_FRAMES_AT_ONCE * len(pixels))]
        return as_clips([part.mean for part in found]), as_clips([part.std for part in found])


class ModelScopeDenoiser(Denoiser):
    class_name = "UNet3DConditionModel"

    def blocks(self, module: Any) -> list[Any]:
        return [module.transformer_in, *module.down_blocks, module.mid_block, *module.up_blocks]

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        text = batch.text["embeddings"]
        return {"sample": batch.latents, "timestep": batch.timestep, "encoder_hidden_states": text}


class ModelScopeLimits(Limits):
    defaults = Defaults(
        Bucket(frames=16, height=256, width=256), 8, _TOKENS, vae_precision="fp32", timesteps="uniform"
    )

    def refusal(self, data: Data) -> str | None:
        return self._unless_default_tokens(data, "which is CLIP's length")


class ModelScopeNoise(NoiseSchedule):
    def objective(self) -> Objective:
        return DiscreteDiffusion(diffusers.DDPMScheduler.from_config(dict(self.config.scheduler)))

    def shift(self, bucket: Bucket) -> float:
        return 1


def load_unet_lora(unet: object, file: str, rank: int) -> None:
    """Loads a LoRA with peft, since `load_lora_weights` calls a method that this UNet lacks."""
    import peft
    from safetensors.torch import load_file

    lora = {name.removeprefix("unet."): tensor for name, tensor in load_file(file).items()}
    layers = sorted({name.rpartition(".lora_")[0] for name in lora})
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=layers)
    peft.set_peft_model_state_dict(peft.inject_adapter_in_model(config, unet), lora)


class ModelScopeExport(ExportFormat):
    diffusion_samplers: ClassVar[Mapping[SamplerName, str]] = {
        "euler": "EulerDiscreteScheduler",
        "unipc": "UniPCMultistepScheduler",
        "lcm": "LCMScheduler",
    }

    def load_lora(self, pipeline: Any, export: Path, rank: int) -> None:
        load_unet_lora(pipeline.unet, str(export / paths.LORA_WEIGHTS), rank)

    def lora_lines(self, rank: int) -> list[str]:
        call = f'load_unet_lora(pipeline.unet, f"{{export}}/{paths.LORA_WEIGHTS}", rank={rank})'
        return ["", *source_lines(load_unet_lora), "", call]

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return self.task.size_keywords(bucket)


class ModelScope(Family):
    name = "modelscope"
    pipelines = ("TextToVideoSDPipeline",)
    parts = Parts(
        ModelScopeTextEncoder,
        ModelScopeVae,
        ModelScopeDenoiser,
        ModelScopeLimits,
        ModelScopeNoise,
        ModelScopeExport,
    )

    @classmethod
    def trained_folders(cls, pipeline: Config, expert: Expert | None) -> tuple[str, ...]:
        super().trained_folders(pipeline, expert)
        return ("unet",)

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1))

    def _tasks(self) -> list[TrainingTask]:
        return [TextToVideo("TextToVideoSDPipeline")]
