"""LTX-Video. Every model starts from text or a picture, and those from 0.9.5 also from keyframes or video."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import diffusers
import torch

from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import TrainableTextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.naming import Naming
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Config, Geometry, ModelConfig, Shapes, Tensors
from vft_trainer.families.tasks.base import TASK_SETTINGS, TrainingTask
from vft_trainer.families.tasks.image_to_video import InPlaceImageToVideo, KeyframesToVideo
from vft_trainer.families.tasks.text_to_video import TextToVideo
from vft_trainer.families.tasks.video_completion import VideoExtension, VideoInpainting, cells_made_anew

_MOST_TOKENS_THAT_SHIFT = 8192
"""The makers' line has no end. Beyond this it hardly changes their stretched distribution, and would leave
the other distributions nothing but noise."""


def _has_condition_pipeline(config: ModelConfig) -> bool:
    """From 0.9.5, whose scheduler has no shift because that pipeline brings a schedule of its own."""
    is_named = config.pipeline["_class_name"] == "LTXConditionPipeline"
    return not config.has_plain_captions and (is_named or not config.scheduler["use_dynamic_shifting"])


def _makers_shift(tokens: int) -> float:
    """The makers train with this shift whatever the scheduler's file says."""
    return math.exp(0.95 + 1.1 * (min(tokens, _MOST_TOKENS_THAT_SHIFT) - 1024) / 3072)


def ltx_geometry(vae: Config) -> Geometry:
    factor = 2 ** sum(vae["spatio_temporal_scaling"])
    cell = vae["spatial_compression_ratio"] or vae["patch_size"] * factor
    stride = vae["temporal_compression_ratio"] or vae["patch_size_t"] * factor
    return Geometry(vae["latent_channels"], cell, stride)


def task_setting(config: ModelConfig, name: str) -> dict[str, int]:
    """One of the run's `Model.task_settings`, as a keyword. A run of another task does not have it."""
    return {key: value for key, value in config.others.get(TASK_SETTINGS, {}).items() if key == name}


def as_tokens(*latents: torch.Tensor) -> torch.Tensor:
    """The tokens of batches of latents, one latent's after another's."""
    tokens = [latent.flatten(2).transpose(1, 2) for latent in latents]
    return torch.cat(tokens, dim=1) if len(tokens) > 1 else tokens[0]


def keyframes(settings: Any, first_frame: Any, last_frame: Any) -> dict[str, Any]:
    from diffusers.pipelines.ltx.pipeline_ltx_condition import LTXVideoCondition

    last = LTXVideoCondition(image=last_frame, frame_index=settings["num_frames"] - 1)
    return {"conditions": [LTXVideoCondition(image=first_frame), last]}


def continuing(settings: Any, video: Any, given_frames: int) -> dict[str, Any]:
    """The result starts with the last frames of the video, which is a list of pictures."""
    from diffusers.pipelines.ltx.pipeline_ltx_condition import LTXVideoCondition

    return {"conditions": [LTXVideoCondition(video=video[-given_frames:])]}


def painting_in(settings: Any, video: Any, control_mask: Any, cell: int, stride: int) -> dict[str, Any]:
    """The video and its mask are lists of pictures, of the length and the size that `settings` has."""
    from diffusers.pipelines.ltx.pipeline_ltx_condition import LTXVideoCondition

    is_kept = ~cells_made_anew(control_mask, cell, stride)
    return {"conditions": [LTXVideoCondition(video=video, strength=is_kept.view(-1, 1).float())]}


def take_a_strength_for_each_token(pipeline: Any) -> None:
    """The stock pipeline keeps or denoises each token by itself, but takes only one strength for a video."""
    prepare_latents = pipeline.prepare_latents

    def prepare_by_token(videos: Any, strengths: Any, starts: Any, **settings: Any) -> Any:
        noise, *_ = prepare_latents([], [], [], **settings)
        given, _, coordinates, further_tokens = prepare_latents(videos, [1.0], starts, **settings)
        kept = strengths[0].to(given)
        return noise.lerp(given, kept), kept.T.expand(len(given), -1), coordinates, further_tokens

    pipeline.prepare_latents = prepare_by_token


class LtxTextEncoder(TrainableTextEncoder):
    @property
    def variant(self) -> str | None:
        """Only that pipeline hides the padding from T5."""
        return "masked" if _has_condition_pipeline(self.config) else None

    def embeddings(self, module: Any, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return (self.masked_states if self.variant else super().embeddings)(module, ids, mask)

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, masks, *_ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        return [
            {"embeddings": embedding, "mask": mask} for embedding, mask in zip(embeddings, masks, strict=True)
        ]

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
        """A reference is the last frame. The stock pipeline puts its tokens first, to the same effect."""
        arguments = {
            "hidden_states": as_tokens(batch.latents, *batch.references),
            "encoder_hidden_states": batch.text["embeddings"],
            "encoder_attention_mask": batch.text["mask"],
            "timestep": batch.timestep,
        }
        size, _, frames, height, width = batch.latents.shape
        cell = self.geometry.cell
        stride = self.geometry.stride
        device = batch.latents.device
        if not _has_condition_pipeline(self.config):
            scales = (stride / data.fps, cell, cell)
            return arguments | {
                "num_frames": frames,
                "height": height,
                "width": width,
                "rope_interpolation_scale": scales,
            }

        def coordinates() -> Any:
            """In seconds and pixels. These count the first latent frame as one frame, as the VAE does."""
            stock = diffusers.LTXConditionPipeline
            pixels = stock._scale_video_ids(
                stock._prepare_video_ids(size, frames, height, width), cell, stride
            )
            if batch.references:
                last_frame = stock._prepare_video_ids(size, 1, height, width)
                last_frame = stock._scale_video_ids(last_frame, cell, stride, (frames - 1) * stride)
                pixels = torch.cat([pixels, last_frame], dim=2)
            return (pixels * torch.tensor([1 / data.fps, 1, 1])[:, None]).to(device)

        return arguments | {"video_coords": self.constant((batch.latents.shape, device), coordinates)}

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return prediction[:, : math.prod(shape[2:])].transpose(1, 2).reshape(shape)

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        return {"image_rotary_emb": tuple(table[:, share.video] for table in arguments["image_rotary_emb"])}


class LtxLimits(Limits):
    @property
    def defaults(self) -> Defaults:
        tokens = 256 if _has_condition_pipeline(self.config) else 128
        return Defaults(
            Bucket(frames=161, height=512, width=704),
            fps=25,
            text_tokens=tokens,
            timesteps="stretchedLogitNormal",
        )

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        """A reference of reduced size must have whole cells too."""
        side = self.geometry.cell * max((role.downscale for role in self._task.roles), default=1)
        height, width = (max(round(pixels / side), 1) * side for pixels in (bucket.height, bucket.width))
        return super().nearest_bucket(bucket.but(height=height, width=width))

    def refusal(self, data: Data) -> str | None:
        stride = self.geometry.stride
        for given in filter(None, (role.last_frames for role in self._task.roles)):
            if (given - 1) % stride:
                return (
                    f"model.givenFrames is {given}, and must be one more than a multiple of {stride},"
                    f" such as {given - (given - 1) % stride}"
                )
        if self.config.denoiser["patch_size"] == self.config.denoiser["patch_size_t"] == 1:
            return None
        return "its transformer has patches, which no released LTX-Video has"


class LtxNoise(NoiseSchedule):
    def shift(self, bucket: Bucket) -> float:
        return _makers_shift(self.geometry.tokens(bucket))

    def sound_shift(self, tokens: int) -> float:
        return _makers_shift(tokens)


class LtxExport(ExportFormat):
    comfyui: ClassVar[Naming] = Naming(
        {"proj_in": "patchify_proj", "time_embed": "adaln_single", "norm_q": "q_norm", "norm_k": "k_norm"}
    )

    def adjustments(self) -> list[Callable[[Any], None]]:
        return [take_a_strength_for_each_token] if self.task.name == "videoInpainting" else []

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        settings = super().call_settings(bucket, fps, tokens) | {"frame_rate": fps}
        if self.config.vae["timestep_conditioning"]:  # Such a decoder takes the last step of denoising.
            settings |= {"decode_timestep": 0.05, "decode_noise_scale": 0.025}
        if self.task.pipeline == "LTXConditionPipeline" and self.task.roles:
            settings["image_cond_noise_scale"] = 0  # Training has none.
        return settings


class Ltx(Family):
    name = "ltx"
    pipelines = ("LTXPipeline", "LTXImageToVideoPipeline", "LTXConditionPipeline")
    parts = Parts(LtxTextEncoder, LtxVae, LtxDenoiser, LtxLimits, LtxNoise, LtxExport)

    def _geometry(self) -> Geometry:
        return ltx_geometry(self.config.vae)

    def _tasks(self) -> list[TrainingTask]:
        for_text, for_pictures = (
            self.pipelines[2:] * 2 if _has_condition_pipeline(self.config) else self.pipelines[:2]
        )
        tasks = [TextToVideo(for_text), InPlaceImageToVideo(for_pictures, self.vae)]
        if self.config.pipeline["_class_name"] == "LTXImageToVideoPipeline":
            tasks.reverse()
        if not _has_condition_pipeline(self.config):
            return tasks
        return [
            *tasks,
            KeyframesToVideo(for_pictures, self.vae, keyframes),
            VideoExtension(for_pictures, self.vae, continuing, **task_setting(self.config, "given_frames")),
            VideoInpainting(for_pictures, self.vae, painting_in),
        ]
