"""Wan 2.1 and 2.2, with FLF2V, TI2V-5B and the two experts of A14B."""

import html
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import ftfy
import torch
from torch.nn.functional import pad

from vft.runs.cache_scheme import FIRST_FRAME
from vft.runs.manifests import Recipe
from vft.spec import Bucket, Precision
from vft.spec.model import Expert
from vft.spec.resolved_data import Data
from vft_trainer.families.base import ExpertError, Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import ConditionEncoder, TrainableTextEncoder, Vae, as_picture
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import ATTENTION, Defaults, Limits, feed_forward
from vft_trainer.families.naming import Naming
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Config, Geometry, ModelConfig, Shapes, Tensors
from vft_trainer.families.tasks.base import LAST_FRAME, LATENT, TrainingTask
from vft_trainer.families.tasks.image_to_video import (
    ConcatenatedImageToVideo,
    FirstLastFrameToVideo,
    InPlaceImageToVideo,
)
from vft_trainer.families.tasks.text_to_video import TextToVideo

_TOKENS = 512
_CLIP_TOKENS = 257
_EXPERTS = ("transformer", "transformer_2")
_OF_CLIP = re.compile(r"[._](k_img|v_img)\.|(^|[._])img_emb[._]")
_MOST_SHIFT = 5
"""FLF2V samples with 16, at which training would see hardly any detail."""
_HIGH_NOISE_SHIFT = 12
"""The makers sample A14B with this. diffusers' copies say 3, at which the high-noise expert would hardly
train above the level 0.98, where nearly a third of its sampling steps are."""


def _is_ti2v(config: ModelConfig) -> bool:
    return bool(config.pipeline.get("expand_timesteps"))


def _repaired(caption: str) -> str:
    return " ".join(html.unescape(html.unescape(ftfy.fix_text(caption))).split())


class WanTextEncoder(TrainableTextEncoder):
    comfyui_name = "umt5xxl"

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        return super().count_tokens(pipeline, _repaired(caption))

    def tokenized(self, tokenizer: Any, caption: str, tokens: int) -> Tensors:
        return super().tokenized(tokenizer, _repaired(caption), tokens)

    def embeddings(self, module: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.masked_states(module, ids, mask) * mask[..., None]

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, _ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        # The rows after a caption's last token are zeros, and are not stored.
        return [{"embeddings": embedding[: embedding.any(dim=1).sum()]} for embedding in embeddings]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["text_dim"])}


class WanVae(Vae):
    compiled_modules = "RMS_norm"
    """Only the norms are compiled. The residual blocks pass frames on in a list, on which Inductor fails
    once their sizes vary."""

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.latents_mean, 1 / torch.tensor(vae.config.latents_std)

    def largest_activation(self, bucket: Bucket) -> int:
        pixels = min(bucket.frames, 4) * bucket.height * bucket.width
        return int(pixels * self.config.vae["base_dim"] // (self.config.vae["patch_size"] or 1) ** 2)


class WanFramesEncoder(ConditionEncoder):
    """Encodes a whole clip, grey but for the given frames, which does not give zeros. Wan 2.1 adds CLIP's."""

    def __init__(self, vae: Vae, clip_width: int | None, *, frames: int) -> None:
        super().__init__(vae)
        self._clip_width = clip_width
        self._frames = frames
        self.components = ("image_processor", "image_encoder") if clip_width else ()

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        first, *last = given = [inputs[name] for name in (FIRST_FRAME, LAST_FRAME)[: self._frames]]
        clip = torch.cat([pad(first, (0, 0, 0, 0, 0, bucket.frames - len(given))), *last], dim=2)
        tensors = {LATENT: self.latent(pipeline, clip)}
        if self._clip_width:
            tensors["features"] = pipeline.encode_image(list(map(as_picture, given))).flatten(0, 1)
        return tensors

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        tokens = self.vae.config.denoiser["pos_embed_seq_len"] or _CLIP_TOKENS
        features: Shapes = {"features": (tokens, self._clip_width)} if self._clip_width else {}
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
        bucket, fps = Bucket(frames=81, height=480, width=832), 16
        if _is_ti2v(self.config):
            bucket, fps = Bucket(frames=121, height=704, width=1280), 24
        targets = ATTENTION + feed_forward("ffn")
        return Defaults(bucket, fps, _TOKENS, vae_precision="fp32", lora_targets=targets)

    def refusal(self, data: Data) -> str | None:
        if self.config.denoiser["image_dim"]:
            return self._unless_default_tokens(data, "by which its attention tells text from first frame")
        return None

    def warning(self, bucket: Bucket) -> str | None:
        most = self.defaults.bucket.frames
        return f"at most {most} frames" if bucket.frames > most else None


class WanNoise(NoiseSchedule):
    def shift(self, bucket: Bucket) -> float:
        """The shift that the checkpoint samples with."""
        if self.levels[0] > 0:
            return _HIGH_NOISE_SHIFT
        scheduler = self.config.scheduler
        stated = scheduler.get("flow_shift") or scheduler.get("shift") or 3
        return min(float(stated), _MOST_SHIFT)

    @property
    def levels(self) -> tuple[float, float]:
        boundary = self.config.pipeline.get("boundary_ratio") or 0
        return (boundary, 1) if self.config.denoiser_folder == "transformer" else (0, boundary)


class WanExport(ExportFormat):
    comfyui = Naming(
        {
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
            "condition_embedder.image_embedder.norm1": "img_emb.proj.0",
            "condition_embedder.image_embedder.norm2": "img_emb.proj.4",
            "condition_embedder.image_embedder.pos_embed": "img_emb.emb_pos",
            "norm2": "norm3",
            "norm_added_k": "norm_k_img",
            "scale_shift_table": "modulation",
            "^scale_shift_table": "head.modulation",
            "^proj_out": "head.head",
            "vace_blocks.*.proj_in": "vace_blocks.*.before_proj",
            "vace_blocks.*.proj_out": "vace_blocks.*.after_proj",
        }
    )

    def decoding_precision(self, recipe: Recipe) -> Precision:
        return recipe.vae_precision

    def lora_options(self) -> dict[str, str | bool]:
        options = super().lora_options()
        if len(self.config.trained_folders) > 1:
            options["adapter_name"] = self.denoiser_folder
        if self.denoiser_folder == "transformer_2":
            options["load_into_transformer_2"] = True
        return options

    def shift_for_few_steps(self) -> float | None:
        """UniPC has the makers' levels. Some copies name the Euler scheduler, which shifts them twice."""
        return self.config.scheduler.get("shift")

    def is_leftover(self, key: str) -> bool:
        """lightx2v's low-noise LoRA for A14B has the layers with which Wan 2.1 reads CLIP's features."""
        denoiser = self.config.denoiser
        has_first_frame = denoiser["in_channels"] > self.config.vae["z_dim"]
        return has_first_frame and not denoiser["image_dim"] and bool(_OF_CLIP.search(key))


class Wan(Family):
    name = "wan"
    pipelines: ClassVar[tuple[str, ...]] = ("WanPipeline", "WanImageToVideoPipeline")
    parts = Parts(WanTextEncoder, WanVae, WanDenoiser, WanLimits, WanNoise, WanExport)

    @classmethod
    def trained_folders(cls, pipeline: Config, expert: Expert | None) -> tuple[str, ...]:
        if pipeline.get("boundary_ratio") is None:
            return super().trained_folders(pipeline, expert)
        if expert is None:
            raise ExpertError("this model has two denoisers; set model.expert to highNoise, lowNoise or both")
        return {"highNoise": _EXPERTS[:1], "lowNoise": _EXPERTS[1:], "both": _EXPERTS}[expert]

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
        keywords = {"features": "encoder_hidden_states_image"} if clip_width else None
        pipeline = "WanImageToVideoPipeline"
        first, both = (WanFramesEncoder(self.vae, clip_width, frames=count) for count in (1, 2))
        from_first = ConcatenatedImageToVideo(
            pipeline, first, mask_channels=(self.geometry.stride, 0), keywords=keywords
        )
        from_both = FirstLastFrameToVideo(pipeline, both, keywords=keywords)
        if not clip_width:  # Without CLIP's features, nothing ties the model to a number of frames.
            return [from_first, from_both]
        return [from_both if self.config.denoiser["pos_embed_seq_len"] else from_first]

    def _denoiser_folders(self) -> tuple[str, ...]:
        has_two = self.config.pipeline.get("boundary_ratio") is not None
        return _EXPERTS if has_two else _EXPERTS[:1]
