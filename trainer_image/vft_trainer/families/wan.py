"""Wan 2.1 and 2.2, with TI2V-5B and either expert of A14B."""

import html
from collections.abc import Mapping
from typing import Any

import diffusers
import ftfy
import torch
from torch.nn.functional import pad

from vft import paths
from vft.errors import UserError
from vft.runfiles import Recipe
from vft.spec import Bucket, Precision
from vft.spec.model import Expert
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Config, Geometry, ModelConfig, Shapes, Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.image_to_video import (
    LATENT,
    ConcatenatedImageToVideo,
    FirstFrameEncoder,
    InPlaceImageToVideo,
)
from vft_trainer.families.tasks.text_to_video import TextToVideo

_TOKENS = 512


def _is_ti2v(config: ModelConfig) -> bool:
    return bool(config.pipeline.get("expand_timesteps"))


class WanTextEncoder(TextEncoder):
    def count_tokens(self, pipeline: Any, caption: str) -> int:
        return super().count_tokens(pipeline, html.unescape(html.unescape(ftfy.fix_text(caption))))

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, _ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        return [{"embeddings": each[: each.any(dim=1).sum()]} for each in embeddings]  # The rest is zeros.

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["text_dim"])}


class WanVae(Vae):
    compiled_modules = "RMS_norm"
    """Its residual blocks pass frames on in a list, on which Inductor fails once their sizes vary."""

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.latents_mean, 1 / torch.tensor(vae.config.latents_std)

    def largest_activation(self, bucket: Bucket) -> int:
        pixels = min(bucket.frames, 4) * bucket.height * bucket.width
        return int(pixels * self.config.vae["base_dim"] // (self.config.vae["patch_size"] or 1) ** 2)


class WanFirstFrameEncoder(FirstFrameEncoder):
    """Encodes a whole clip of the frame and then grey, which does not give zeros. Wan 2.1 adds CLIP's."""

    def __init__(self, vae: Vae, clip_width: int | None) -> None:
        super().__init__(vae)
        self._clip_width = clip_width
        self.components = ("image_processor", "image_encoder") if clip_width else ()

    def encode(self, pipeline: Any, pixels: torch.Tensor, bucket: Bucket) -> Tensors:
        tensors = super().encode(pipeline, pad(pixels, (0, 0, 0, 0, 0, bucket.frames - 1)), bucket)
        if self._clip_width:
            frame = ((pixels[0, :, 0].float() + 1) * 127.5).round().byte().permute(1, 2, 0).cpu().numpy()
            tensors["features"] = pipeline.encode_image(diffusers.utils.numpy_to_pil(frame / 255)[0])[0]
        return tensors

    def shapes(self, bucket: Bucket) -> Shapes:
        features: Shapes = {"features": (257, self._clip_width)} if self._clip_width else {}
        return {LATENT: self.vae.geometry.latent(bucket)} | features


class WanDenoiser(Denoiser):
    class_name = "WanTransformer3DModel"
    rotary_module = "rope"
    self_attention = "attn1"

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        text = batch.text["embeddings"]
        return {
            "hidden_states": batch.latents,
            "timestep": batch.timestep,
            "encoder_hidden_states": pad(text, (0, 0, 0, data.text_tokens - text.shape[1])),
        }

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        return {"rotary_emb": tuple(table[:, share.video] for table in arguments["rotary_emb"])}


class WanLimits(Limits):
    @property
    def defaults(self) -> Defaults:
        if _is_ti2v(self.config):
            return Defaults(Bucket(frames=121, height=704, width=1280), 24, _TOKENS, vae_precision="fp32")
        return Defaults(Bucket(frames=81, height=480, width=832), 16, _TOKENS, vae_precision="fp32")

    def refusal(self, data: Data) -> str | None:
        if self.config.denoiser["pos_embed_seq_len"]:
            return "it is the variant that takes a first and a last frame"
        if self.config.denoiser["image_dim"] and data.text_tokens != _TOKENS:
            return f"data.textTokens must be {_TOKENS}, by which its attention tells text from first frame"
        return None

    def warning(self, bucket: Bucket) -> str | None:
        most = self.defaults.bucket.frames
        return f"at most {most} frames" if bucket.frames > most else None


class WanNoise(NoiseSchedule):
    def shift(self, bucket: Bucket) -> float:
        return 3

    @property
    def levels(self) -> tuple[float, float]:
        boundary = self.config.pipeline.get("boundary_ratio") or 0
        return (boundary, 1) if self.config.denoiser_folder == "transformer" else (0, boundary)


class WanExport(ExportFormat):
    comfyui_names = {
        "attn1": "self_attn",
        "attn2": "cross_attn",
        **{f"to_{letter}": letter for letter in "qkv"},
        "to_out.0": "o",
        "add_k_proj": "k_img",
        "add_v_proj": "v_img",
        "ffn.net.0.proj": "ffn.0",
        "ffn.net.2": "ffn.2",
        "condition_embedder.time_embedder.linear_1": "time_embedding.0",
        "condition_embedder.time_embedder.linear_2": "time_embedding.2",
        "condition_embedder.text_embedder.linear_1": "text_embedding.0",
        "condition_embedder.text_embedder.linear_2": "text_embedding.2",
        "condition_embedder.image_embedder.ff.net.0.proj": "img_emb.proj.1",
        "condition_embedder.image_embedder.ff.net.2": "img_emb.proj.3",
        "condition_embedder.time_proj": "time_projection.1",
        "proj_out": "head.head",
    }

    def decoding_precision(self, recipe: Recipe) -> Precision:
        return recipe.vae_precision

    def lora_lines(self, rank: int) -> list[str]:
        which = "" if self.denoiser_folder == "transformer" else ", load_into_transformer_2=True"
        return [f'pipeline.load_lora_weights(export, weight_name="{paths.LORA_WEIGHTS}"{which})']


class Wan(Family):
    name = "wan"
    pipelines = ("WanPipeline", "WanImageToVideoPipeline")
    parts = Parts(WanTextEncoder, WanVae, WanDenoiser, WanLimits, WanNoise, WanExport)

    @classmethod
    def denoiser_folder(cls, pipeline: Config, expert: Expert | None) -> str:
        if pipeline.get("boundary_ratio") is None:
            return super().denoiser_folder(pipeline, expert)
        if expert is None:
            raise UserError("this model has two denoisers; set model.expert to highNoise or lowNoise")
        return "transformer" if expert == "highNoise" else "transformer_2"

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        frames, side, _ = self.config.denoiser["patch_size"]
        return Geometry(
            vae["z_dim"], vae["scale_factor_spatial"], vae["scale_factor_temporal"], (frames, side)
        )

    def _tasks(self) -> list[TrainingTask]:
        if _is_ti2v(self.config):
            return [TextToVideo("WanPipeline"), InPlaceImageToVideo("WanImageToVideoPipeline", self.vae)]
        if self.config.denoiser["in_channels"] <= self.geometry.channels:
            return [TextToVideo("WanPipeline")]
        clip_width = self.config.denoiser["image_dim"]
        task = ConcatenatedImageToVideo(
            "WanImageToVideoPipeline",
            WanFirstFrameEncoder(self.vae, clip_width),
            mask_channels=self.geometry.stride,
            keywords={"features": "encoder_hidden_states_image"} if clip_width else None,
        )
        return [task]

    def _denoiser_folders(self) -> tuple[str, ...]:
        has_two = self.config.pipeline.get("boundary_ratio") is not None
        return ("transformer", "transformer_2") if has_two else ("transformer",)
