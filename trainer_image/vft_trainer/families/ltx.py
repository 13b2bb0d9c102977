"""LTX-Video, whose every model serves both video tasks."""

from collections.abc import Mapping
from typing import Any

import torch

from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.part import Geometry, Shapes, Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.image_to_video import (
    InPlaceImageToVideo,
)
from vft_trainer.families.tasks.text_to_video import TextToVideo


class LtxTextEncoder(TextEncoder):
    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, masks, *_ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        return [{"embeddings": each, "mask": mask} for each, mask in zip(embeddings, masks, strict=True)]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["caption_channels"]), "mask": (tokens,)}


class LtxVae(Vae):
    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.latents_mean, vae.config.scaling_factor / vae.latents_std.float()

    def largest_activation(self, bucket: Bucket) -> int:
        pixels = bucket.frames * bucket.height * bucket.width
        return int(pixels * self.config.vae["block_out_channels"][0] // self.config.vae["patch_size"] ** 2)


class LtxDenoiser(Denoiser):
    class_name = "LTXVideoTransformer3DModel"
    rotary_module = "rope"
    self_attention = "attn1"

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        frames, height, width = batch.latents.shape[2:]
        cell = self.geometry.cell
        return {
            "hidden_states": batch.latents.flatten(2).transpose(1, 2),
            "encoder_hidden_states": batch.text["embeddings"],
            "encoder_attention_mask": batch.text["mask"],
            "timestep": batch.timestep,
            "num_frames": frames,
            "height": height,
            "width": width,
            "rope_interpolation_scale": (self.geometry.stride / data.fps, cell, cell),
        }

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return prediction.transpose(1, 2).reshape(shape)

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        return {"image_rotary_emb": tuple(table[:, share.video] for table in arguments["image_rotary_emb"])}


class LtxLimits(Limits):
    defaults = Defaults(Bucket(frames=161, height=512, width=704), fps=25, text_tokens=128)

    def refusal(self, data: Data) -> str | None:
        if self.config.denoiser["patch_size"] == self.config.denoiser["patch_size_t"] == 1:
            return None
        return "its transformer has patches, which no released LTX-Video has"


class LtxExport(ExportFormat):
    comfyui_names = {"proj_in": "patchify_proj", "time_embed": "adaln_single"}

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return super().call_settings(bucket, fps, tokens) | {"frame_rate": fps}


class Ltx(Family):
    name = "ltx"
    pipelines = ("LTXPipeline", "LTXImageToVideoPipeline", "LTXConditionPipeline")
    parts = Parts(LtxTextEncoder, LtxVae, LtxDenoiser, LtxLimits, export=LtxExport)

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        factor = 2 ** sum(vae["spatio_temporal_scaling"])
        cell = vae["spatial_compression_ratio"] or vae["patch_size"] * factor
        stride = vae["temporal_compression_ratio"] or vae["patch_size_t"] * factor
        return Geometry(vae["latent_channels"], cell, stride)

    def _tasks(self) -> list[TrainingTask]:
        tasks = [TextToVideo("LTXPipeline"), InPlaceImageToVideo("LTXImageToVideoPipeline", self.vae)]
        return sorted(tasks, key=lambda task: task.pipeline != self.config.pipeline["_class_name"])
