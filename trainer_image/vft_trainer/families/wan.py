"""Wan 2.1 and 2.2, with TI2V-5B and either expert of A14B."""

import html
from typing import Any

import diffusers
import ftfy
import torch
from torch.nn.functional import pad

from vft import paths
from vft.errors import UserError
from vft.runfiles import Recipe
from vft.spec import Bucket, Precision
from vft.spec.model import Expert, TaskName
from vft.spec.resolved import Data
from vft_trainer.families.base import (
    Config,
    Defaults,
    Family,
    Geometry,
    Inputs,
    Shapes,
    Tensors,
    timestep_of_each_token,
)

_TOKENS = 512


class Wan(Family):
    name = "wan"
    pipelines = {"textToVideo": "WanPipeline", "imageToVideo": "WanImageToVideoPipeline"}
    denoiser_name = "WanTransformer3DModel"
    rotary_module = "rope"
    compiled_vae_modules = "RMS_norm"
    """Its residual blocks pass frames on in a list, on which Inductor fails once their sizes vary."""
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

    @classmethod
    def denoiser_folder(cls, pipeline: Config, expert: Expert | None) -> str:
        if pipeline.get("boundary_ratio") is None:
            return super().denoiser_folder(pipeline, expert)
        if expert is None:
            raise UserError("this model has two denoisers; set model.expert to highNoise or lowNoise")
        return "transformer" if expert == "highNoise" else "transformer_2"

    @property
    def denoisers(self) -> tuple[str, ...]:
        has_two = self.configs["pipeline"].get("boundary_ratio") is not None
        return ("transformer", "transformer_2") if has_two else ("transformer",)

    @property
    def _is_ti2v(self) -> bool:
        return bool(self.configs["pipeline"].get("expand_timesteps"))

    @property
    def tasks(self) -> list[TaskName]:
        if self._is_ti2v:
            return list(self.pipelines)
        return ["imageToVideo" if self.config["in_channels"] > self.geometry.channels else "textToVideo"]

    @property
    def video_components(self) -> tuple[str, ...]:
        return ("vae", "image_processor", "image_encoder") if self.config["image_dim"] else ("vae",)

    @property
    def defaults(self) -> Defaults:
        if self._is_ti2v:
            return Defaults(Bucket(frames=121, height=704, width=1280), 24, _TOKENS, vae_precision="fp32")
        return Defaults(Bucket(frames=81, height=480, width=832), 16, _TOKENS, vae_precision="fp32")

    @property
    def geometry(self) -> Geometry:
        vae, (frames, side, _) = self.configs["vae"], self.config["patch_size"]
        return Geometry(
            vae["z_dim"], vae["scale_factor_spatial"], vae["scale_factor_temporal"], (frames, side)
        )

    def refusal(self, data: Data) -> str | None:
        if self.config["pos_embed_seq_len"]:
            return "it is the variant that takes a first and a last frame"
        if self.config["image_dim"] and data.text_tokens != _TOKENS:
            return f"data.textTokens must be {_TOKENS}, by which its attention tells text from picture"
        return None

    def warning(self, bucket: Bucket) -> str | None:
        most = self.defaults.bucket.frames
        return f"at most {most} frames" if bucket.frames > most else None

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        return super().count_tokens(pipeline, html.unescape(html.unescape(ftfy.fix_text(caption))))

    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, _ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        return [{"embeddings": each[: each.any(dim=1).sum()]} for each in embeddings]  # The rest is zeros.

    def text_shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config["text_dim"])}

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.latents_mean, 1 / torch.tensor(vae.config.latents_std)

    def vae_activation(self, bucket: Bucket) -> int:
        vae = self.configs["vae"]
        return int(
            min(bucket.frames, 4)
            * bucket.height
            * bucket.width
            * vae["base_dim"]
            // (vae["patch_size"] or 1) ** 2
        )

    @property
    def keeps_first_frame(self) -> bool:
        return self.takes_pictures and self._is_ti2v

    def encode_picture(self, pipeline: Any, pixels: torch.Tensor, bucket: Bucket) -> Tensors:
        if self._is_ti2v:
            return super().encode_picture(pipeline, pixels, bucket)
        # A whole clip of the picture and then grey, which does not encode to zeros.
        tensors = super().encode_picture(pipeline, pad(pixels, (0, 0, 0, 0, 0, bucket.frames - 1)), bucket)
        if self.config["image_dim"]:
            picture = ((pixels[0, :, 0].float() + 1) * 127.5).round().byte().permute(1, 2, 0).cpu().numpy()
            tensors["features"] = pipeline.encode_image(diffusers.utils.numpy_to_pil(picture / 255)[0])[0]
        return tensors

    def picture_shapes(self, bucket: Bucket) -> Shapes:
        if self._is_ti2v:
            return super().picture_shapes(bucket)
        features: Shapes = {"features": (257, self.config["image_dim"])} if self.config["image_dim"] else {}
        return {"picture": self.geometry.latent(bucket)} | features

    def shift(self, bucket: Bucket) -> float:
        return 3

    @property
    def noise_levels(self) -> tuple[float, float]:
        boundary = self.configs["pipeline"].get("boundary_ratio") or 0
        return (boundary, 1) if self.denoiser == "transformer" else (0, boundary)

    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        latents, timestep, text = inputs.noisy, inputs.timestep, inputs.given["embeddings"]
        batch, _, frames, height, width = latents.shape
        if self.keeps_first_frame:
            timestep = timestep_of_each_token(inputs, height * width // self.geometry.patch[1] ** 2)
        elif self.takes_pictures:
            mask = pad(
                latents.new_ones(batch, self.geometry.stride, 1, height, width), (0, 0, 0, 0, 0, frames - 1)
            )
            latents = torch.cat([latents, mask, inputs.given["picture"]], dim=1)
        return {
            "hidden_states": latents,
            "timestep": timestep,
            "encoder_hidden_states": pad(text, (0, 0, 0, data.text_tokens - text.shape[1])),
            "encoder_hidden_states_image": inputs.given.get("features"),
        }

    def decoding_precision(self, recipe: Recipe) -> Precision:
        return recipe.vae_precision

    def lora_lines(self, rank: int) -> list[str]:
        which = "" if self.denoiser == "transformer" else ", load_into_transformer_2=True"
        return [f'pipeline.load_lora_weights(export, weight_name="{paths.LORA_WEIGHTS}"{which})']
