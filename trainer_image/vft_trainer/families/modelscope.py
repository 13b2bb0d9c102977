"""ModelScope text-to-video 1.7B, a UNet whose VAE takes each frame alone."""

from typing import Any

import diffusers
import torch

from vft import paths
from vft.spec import Bucket
from vft.spec.model import Expert
from vft.spec.resolved import Data
from vft_trainer.families.base import Config, Defaults, Family, Geometry, Inputs, Shapes, Tensors
from vft_trainer.training.objectives import DiscreteDiffusion, Objective

_TOKENS = 77
_FRAMES_AT_ONCE = 8


class ModelScope(Family):
    name = "modelscope"
    pipelines = {"textToVideo": "TextToVideoSDPipeline"}
    denoiser_name = "UNet3DConditionModel"

    @classmethod
    def denoiser_folder(cls, pipeline: Config, expert: Expert | None) -> str:
        super().denoiser_folder(pipeline, expert)
        return "unet"

    @property
    def defaults(self) -> Defaults:
        return Defaults(
            Bucket(frames=16, height=256, width=256), 8, _TOKENS, vae_precision="fp32", timesteps="uniform"
        )

    @property
    def geometry(self) -> Geometry:
        vae = self.configs["vae"]
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1))

    def refusal(self, data: Data) -> str | None:
        return (
            None
            if data.text_tokens == _TOKENS
            else f"data.textTokens must be {_TOKENS}, which is CLIP's length"
        )

    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        return [
            {"embeddings": each} for each in pipeline.encode_prompt(captions, pipeline.device, 1, False)[0]
        ]

    def text_shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config["cross_attention_dim"])}

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return 0, vae.config.scaling_factor

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        frames = pixels.transpose(1, 2).flatten(0, 1)
        slices = [vae.encode(some).latent_dist for some in frames.split(_FRAMES_AT_ONCE * len(pixels))]
        mean, std = (
            torch.cat([getattr(each, name) for each in slices])
            .unflatten(0, (len(pixels), -1))
            .transpose(1, 2)
            for name in ("mean", "std")
        )
        return mean, std

    def vae_activation(self, bucket: Bucket) -> int:
        pixels = min(bucket.frames, _FRAMES_AT_ONCE) * bucket.height * bucket.width
        return int(pixels * self.configs["vae"]["block_out_channels"][0])

    def blocks(self, denoiser: Any) -> list[Any]:
        return [denoiser.transformer_in, *denoiser.down_blocks, denoiser.mid_block, *denoiser.up_blocks]

    def objective(self) -> Objective:
        return DiscreteDiffusion(diffusers.DDPMScheduler.from_config(dict(self.configs["scheduler"])))

    def shift(self, bucket: Bucket) -> float:
        return 1

    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        text = inputs.given["embeddings"]
        return {"sample": inputs.noisy, "timestep": inputs.timestep, "encoder_hidden_states": text}

    def lora_lines(self, rank: int) -> list[str]:
        """The pipeline's `load_lora_weights` calls a method that this UNet lacks."""
        return [
            "import peft",
            "from safetensors.torch import load_file",
            "",
            f'stored = load_file(f"{{export}}/{paths.LORA_WEIGHTS}")',
            'lora = {name.removeprefix("unet."): tensor for name, tensor in stored.items()}',
            'layers = sorted({name.rpartition(".lora_")[0] for name in lora})',
            f"config = peft.LoraConfig(r={rank}, lora_alpha={rank}, target_modules=layers)",
            "peft.set_peft_model_state_dict(peft.inject_adapter_in_model(config, pipeline.unet), lora)",
        ]

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return {"num_frames": bucket.frames, "height": bucket.height, "width": bucket.width}
