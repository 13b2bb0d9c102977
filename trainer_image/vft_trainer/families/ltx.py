"""LTX-Video, whose every checkpoint serves both tasks."""

from typing import Any

import torch

from vft.spec import Bucket
from vft.spec.model import TaskName
from vft.spec.resolved import Data
from vft_trainer.families.base import (
    Defaults,
    Family,
    Geometry,
    Inputs,
    Shapes,
    Tensors,
    timestep_of_each_token,
)


class Ltx(Family):
    name = "ltx"
    pipelines = {"textToVideo": "LTXPipeline", "imageToVideo": "LTXImageToVideoPipeline"}
    other_pipelines = ("LTXConditionPipeline",)
    denoiser_name = "LTXVideoTransformer3DModel"
    rotary_module = "rope"
    comfyui_names = {"proj_in": "patchify_proj", "time_embed": "adaln_single"}

    @property
    def tasks(self) -> list[TaskName]:
        named = self.configs["pipeline"]["_class_name"]
        return sorted(self.pipelines, key=lambda task: self.pipelines[task] != named)

    @property
    def defaults(self) -> Defaults:
        return Defaults(Bucket(frames=161, height=512, width=704), fps=25, text_tokens=128)

    @property
    def geometry(self) -> Geometry:
        vae = self.configs["vae"]
        factor = 2 ** sum(vae["spatio_temporal_scaling"])
        cell = vae["spatial_compression_ratio"] or vae["patch_size"] * factor
        return Geometry(
            vae["latent_channels"], cell, vae["temporal_compression_ratio"] or vae["patch_size_t"] * factor
        )

    def refusal(self, data: Data) -> str | None:
        plain = self.config["patch_size"] == self.config["patch_size_t"] == 1
        return None if plain else "its transformer has patches, which no released LTX-Video has"

    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, masks, *_ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        return [{"embeddings": each, "mask": mask} for each, mask in zip(embeddings, masks, strict=True)]

    def text_shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config["caption_channels"]), "mask": (tokens,)}

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.latents_mean, vae.config.scaling_factor / vae.latents_std.float()

    def vae_activation(self, bucket: Bucket) -> int:
        vae = self.configs["vae"]
        return int(
            bucket.frames
            * bucket.height
            * bucket.width
            * vae["block_out_channels"][0]
            // vae["patch_size"] ** 2
        )

    @property
    def keeps_first_frame(self) -> bool:
        return self.takes_pictures

    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        (frames, height, width), cell = inputs.noisy.shape[2:], self.geometry.cell
        return {
            "hidden_states": inputs.noisy.flatten(2).transpose(1, 2),
            "encoder_hidden_states": inputs.given["embeddings"],
            "encoder_attention_mask": inputs.given["mask"],
            "timestep": timestep_of_each_token(inputs, height * width)
            if self.takes_pictures
            else inputs.timestep,
            "num_frames": frames,
            "height": height,
            "width": width,
            "rope_interpolation_scale": (self.geometry.stride / data.fps, cell, cell),
        }

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return prediction.transpose(1, 2).reshape(shape)

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return super().call_settings(bucket, fps, tokens) | {"frame_rate": fps}
