"""MiniMax-H3, whose text, first frame, sound and video are one sequence. diffusers has it only as modular.

diffusers' blocks for it are imported late, since that is slow. Their use was checked against diffusers 0.43.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle, silu

from vft.runs.cache_scheme import FIRST_FRAME
from vft.runs.distilled_base import DistilledBase
from vft.spec import Bucket
from vft.spec.methods.guided_target import GuidedTarget
from vft.spec.rendering import Rendering
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import AudioEncoder, Vae, VisionTextEncoder
from vft_trainer.families.export import SelfScheduledFormat
from vft_trainer.families.limits import ATTENTION, Defaults, Distilled, Limits, feed_forward
from vft_trainer.families.modular_pipeline import ModularPipeline
from vft_trainer.families.naming import Naming
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Geometry, Shapes, Tensors
from vft_trainer.families.qwen_vl import cut_to
from vft_trainer.families.tasks.base import AUDIO, LATENT, TIMESTEP, Conditions, Inputs, Role, TrainingTask
from vft_trainer.families.tasks.image_to_video import ImageToVideo, PictureEncoder
from vft_trainer.families.tasks.with_audio import TextToVideoWithAudio, WithAudio
from vft_trainer.runtime.cudnn import without_cudnn

_PIPELINE = "MiniMaxH3ModularPipeline"
_FPS = 24
_STEREO = 2
_PIXEL_MEAN, _PIXEL_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, by which the VAE's pixels are normalised."""
_VAE_TILE = 256
_PIXELS_A_PICTURE_TOKEN = 32 * 32
_FIRST_FRAME_LEVEL = 0.001
"""The model was trained with so much noise on a given frame."""
_VIDEO, _TEXT, _SOUND = _TAGS = range(3)
"""Each block has a modulation for each of these tags at each timestep."""
_AT_VIDEO_TIME, _AT_SOUND_TIME, _AT_FIRST_FRAME_TIME = _TIMES = range(3)
"""The places of an example's three timesteps. The caption has the video's."""


def drop_unread_layers(pipeline: Any) -> None:
    """The denoiser reads Qwen3-VL's 50th layer. Without the later ones it has 52 GB, and not 67."""
    import torch

    language_model = pipeline.text_encoder.model.language_model
    del language_model.layers[pipeline.text_encoder_layer :]
    language_model.norm = pipeline.text_encoder.lm_head = torch.nn.Identity()


def allow_any_length(pipeline: Any) -> None:
    """The pipeline renders only 5 to 15 seconds, and a fine-tune may have been trained on other lengths."""
    limits = {"min_duration": 0, "max_duration": float("inf")}
    pipeline.__class__ = type(type(pipeline).__name__, (type(pipeline),), limits)


class H3TextEncoder(VisionTextEncoder):
    components = ("tokenizer", "processor", "text_encoder")
    is_ragged = True
    shown_kind = FIRST_FRAME

    def prepare(self, pipeline: Any) -> None:
        drop_unread_layers(pipeline)

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        return [entry for caption in captions for entry in self.encode_with(pipeline, caption, [], tokens)]

    def encode_with(
        self, pipeline: Any, caption: str, pictures: list[Image.Image], tokens: int
    ) -> list[Tensors]:
        """A prompt has no special tokens, so an empty one would have none at all. One space stands for it."""
        from diffusers.modular_pipelines import PipelineState
        from diffusers.modular_pipelines.minimax_h3.encoders import MiniMaxH3FL2VATextEncoderStep

        state = PipelineState()
        state.set("prompt", cut_to(tokens, pipeline.tokenizer, caption) or " ")
        state.set("keyframes", pictures)
        MiniMaxH3FL2VATextEncoderStep()(pipeline, state)
        (embeddings,), tags = state.get("prompt_embeds"), state.get("text_token_tags")
        return [{"embeddings": embeddings, "mask": torch.ones_like(tags).bool(), "word_mask": tags == _TEXT}]

    def picture_tokens(self, bucket: Bucket) -> int:
        return bucket.height * bucket.width // _PIXELS_A_PICTURE_TOKEN

    def shapes(self, tokens: int) -> Shapes:
        width = self.config.denoiser["text_dim"]
        return {"embeddings": (tokens, width), "mask": (tokens,), "word_mask": (tokens,)}


class H3Vae(Vae):
    is_always_tiled = True

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.latents_mean, [1 / std for std in vae.config.latents_std]

    def largest_activation(self, bucket: Bucket) -> int:
        """It works on one tile of one chunk at a time, beside copies of the whole clip."""
        config = self.config.vae
        of_a_tile: int = config["block_out_channels"][0] * config["clip_length"] * _VAE_TILE**2
        return max(of_a_tile, 3 * math.prod(bucket.shape))

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, std = (
            torch.tensor(values).to(pixels.device).view(-1, 1, 1, 1) for values in (_PIXEL_MEAN, _PIXEL_STD)
        )
        return super().posterior(vae, ((pixels.float() + 1) / 2 - mean) / std)


class H3FirstFrameEncoder(PictureEncoder):
    def latent(self, pipeline: Any, pixels: torch.Tensor) -> torch.Tensor:
        """Not the posterior's mean: the makers take one draw from it, with a fixed seed."""
        from diffusers.modular_pipelines.minimax_h3.encoders import encode_vae_condition

        in_bytes = ((pixels.float() + 1) * 127.5).round()
        latents: torch.Tensor = encode_vae_condition(pipeline.vae, in_bytes, _PIXEL_MEAN, _PIXEL_STD)
        return latents[0]


class H3AudioEncoder(AudioEncoder):
    """The VAE takes one channel at a time. All of the left channel's tokens come before the right's."""

    components = ("audio_vae",)

    def __init__(self, vae: Vae) -> None:
        super().__init__(vae)
        self._config = vae.config.others["audio_vae"]
        self.rate = self._config["sampling_rate"]
        self._samples_a_token: int = math.prod(self._config["encoder_rates"])

    def samples(self, bucket: Bucket, fps: float) -> int:
        return round(bucket.frames / fps * (self.rate / self._samples_a_token)) * self._samples_a_token

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        tokens = _STEREO * self.samples(bucket, fps) // self._samples_a_token
        return {"clean": (tokens, self._config["latent_channels"]), "is_heard": (1,)}

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        (waveform,) = inputs[AUDIO]
        tokens = pipeline.audio_vae.encode(waveform[:, None]).latent_dist.mode().transpose(1, 2).flatten(0, 1)
        mean, std = (tokens.new_tensor(self._config[name]) for name in ("latents_mean", "latents_std"))
        return {"clean": (tokens - mean) / std, "is_heard": self.is_heard(waveform)}


class H3ImageToVideo(WithAudio, ImageToVideo):
    """The first frame's tokens stand beside the target's, all of which are noised and in the loss."""

    def __init__(self, vae: Vae, audio: AudioEncoder) -> None:
        encoder = H3FirstFrameEncoder(vae)
        first = Role(FIRST_FRAME, "first frame", encoder, target_frames=slice(1), pipeline_keyword="image")
        super().__init__(_PIPELINE, first)
        self._add_audio(audio)

    def augmented(self, conditions: Conditions, generator: torch.Generator) -> Conditions:
        latent = conditions[FIRST_FRAME][LATENT].float()
        noise = torch.randn(latent.shape, generator=generator)
        return {**conditions, FIRST_FRAME: {LATENT: latent.lerp(noise, _FIRST_FRAME_LEVEL)}}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        return replace(super().denoiser_input(inputs), references=[inputs.conditions[FIRST_FRAME][LATENT]])


class _Block(torch.nn.Module):
    """A stock block whose examples each have timesteps of their own.

    The stock one looks up each token's modulation by an index, and its backward pass then sums all tokens'
    gradients in 16 bits. A product with one-hot rows gives the same values, and sums in 32.
    """

    def forward(
        self: Any,
        hidden_states: torch.Tensor,
        times: torch.Tensor,
        kinds: torch.Tensor,
        rotary: tuple[torch.Tensor, torch.Tensor],
        mask: torch.Tensor | None,
    ) -> Any:
        tables = [table.unflatten(0, (len(kinds), -1)) for table in self.adaln_proj(times)]
        attend = partial(self.attn, rotary_emb=rotary, attention_mask=mask)
        for norm, layer, (shift, scale, gate) in (
            (self.norm1, attend, tables[:3]),
            (self.norm2, self.ff, tables[3:]),
        ):
            modulated = norm(hidden_states) * (kinds @ (1 + scale)) + kinds @ shift
            hidden_states = hidden_states + (kinds @ gate) * layer(modulated)
        return hidden_states


def _forward(
    module: Any,
    *,
    video: torch.Tensor,
    sound: torch.Tensor,
    text: torch.Tensor,
    first_frame_tokens: int,
    timesteps: torch.Tensor,
    kinds: torch.Tensor,
    positions: torch.Tensor,
    mask: torch.Tensor | None,
    return_dict: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The stock pass for a batch whose captions and timesteps differ, without the first frame's prediction.

    The model predicts the way from the noise to the clip. This gives the opposite, as other flow models do.
    """
    words = module.context_embedder(text)
    word_mask = None if mask is None else mask[..., : text.shape[1]]
    with without_cudnn():  # The refiner attends within the caption, which has any length.
        for block in module.token_refiner.refiner_blocks:
            words = words + block.attn(block.norm1(words), None, word_mask)
            words = words + block.ff(block.norm2(words))
    pictures, sounds = _in_own_type(module.proj_in, video), _in_own_type(module.audio_proj_in, sound)
    parts = (pictures[:, :first_frame_tokens], sounds, pictures[:, first_frame_tokens:])
    states = torch.cat([module.token_refiner.final_norm(words), *(part.to(words) for part in parts)], dim=1)
    times = _in_own_type(module.time_embedder, module.time_proj(timesteps.flatten()))
    rotary = module.rope(positions)
    for block in module.transformer_blocks:
        states = block(states, times, kinds, rotary, mask)
    states = module.norm_out.norm(states)
    modulations = module.norm_out.linear(silu(times).to(states)).unflatten(0, timesteps.shape)

    def velocity(head: Any, time: int) -> torch.Tensor:
        shift, scale = modulations[:, time, None].chunk(2, dim=-1)
        return -_in_own_type(head, states * (1 + scale) + shift)

    sound_start = text.shape[1] + first_frame_tokens
    video_start = sound_start + sound.shape[1]
    return (
        velocity(module.proj_out, _AT_VIDEO_TIME)[:, video_start:],
        velocity(module.audio_proj_out, _AT_SOUND_TIME)[:, sound_start:video_start],
    )


def _in_own_type(layer: Any, states: torch.Tensor) -> torch.Tensor:
    """Calls one of the layers that stay in fp32."""
    output: torch.Tensor = layer(states.to(next(layer.parameters()).dtype))
    return output


def _padded_in_front(text: Tensors, length: int) -> Tensors:
    """Moves each caption to the end of so many tokens.

    The other tokens' positions go on from a caption's last, and attention sees only their differences. So
    captions that end together can share one table of positions.
    """
    places = torch.arange(-length, 0, device=text["mask"].device) + text["mask"].sum(dim=1, keepdim=True)
    examples = torch.arange(len(places), device=places.device)[:, None]
    return {name: values[examples, places.clamp(min=0)] for name, values in text.items()} | {
        "mask": places >= 0
    }


class H3Denoiser(Denoiser):
    class_name = "MiniMaxH3Transformer3DModel"
    self_attention = "attn"
    output_layers = ("proj_out", "audio_proj_out")

    def prepare(self, module: Any) -> None:
        for block in self.blocks(module):
            block.__class__ = _Block
        module.forward = partial(_forward, module)

    def blocks(self, module: Any) -> list[Any]:
        return list(module.transformer_blocks)

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        latents, sound = batch.latents, batch.audio["noisy"]
        layout = (*latents.shape[2:], sound.shape[1] // _STEREO, len(batch.references))
        device = latents.device
        positions, kinds = self.constant(
            (layout, device), lambda: [table.to(device) for table in self._layout(*layout)]
        )
        size, longest = batch.text["mask"].shape
        padding = -(longest + len(kinds)) % (batch.length_multiple or 1)
        text = _padded_in_front(batch.text, longest + padding)
        # Positions have a time, a row and a column. A caption's tokens have only a time.
        times = torch.cat([torch.arange(-padding, longest, device=device), longest + positions[:, 0]])
        kinds = torch.cat([torch.where(text["word_mask"], _TEXT, _VIDEO), kinds.expand(size, -1)], dim=1)
        video_level, sound_level = batch.timestep / 1000, batch.audio[TIMESTEP][:, 0] / 1000
        levels = [video_level, sound_level, video_level.clamp(max=_FIRST_FRAME_LEVEL)]
        tokens = [self._tokens(latent) for latent in (*batch.references, latents)]
        is_present = pad(text["mask"], (0, len(positions)), value=True)
        return {
            "video": torch.cat(tokens, dim=1),
            "sound": sound,
            "text": text["embeddings"],
            "first_frame_tokens": sum(part.shape[1] for part in tokens[:-1]),
            "timesteps": 1 - torch.stack(levels, dim=1),
            "kinds": (kinds[..., None] == torch.arange(len(_TIMES) * len(_TAGS), device=device)).to(latents),
            "positions": torch.cat([times[:, None], pad(positions[:, 1:], (0, 0, longest + padding, 0))], 1),
            "mask": is_present[:, None, None] if size > 1 or batch.length_multiple else None,
        }

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        side = self.geometry.patch[1]
        squares = prediction.unflatten(1, (shape[2], shape[3] // side, -1)).permute(0, 1, 4, 2, 3)
        return pixel_shuffle(squares, side).transpose(1, 2)

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        """Ranks split the whole sequence as they would a video's tokens."""
        mask = arguments["mask"]
        return {
            "kinds": arguments["kinds"][:, share.video],
            "rotary": tuple(table[share.video] for table in arguments["rotary"]),
            "mask": None if mask is None else mask[..., share.video],
        }

    def _tokens(self, latents: torch.Tensor) -> torch.Tensor:
        squares = pixel_unshuffle(latents.transpose(1, 2), self.geometry.patch[1])
        return squares.permute(0, 1, 3, 4, 2).flatten(1, 3)

    def _layout(
        self, frames: int, height: int, width: int, sound_length: int, first_frames: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For each token after the caption: its position from the caption's end, and its modulation's row."""
        from diffusers.modular_pipelines.minimax_h3.before_denoise import MiniMaxH3PrepareLayoutStep

        positions, tags, _, sound_tokens, _, given, _ = MiniMaxH3PrepareLayoutStep.build_packed_sequence(
            torch.empty(0),
            *(frames, height, width, sound_length),
            patch_size=self.config.denoiser["patch_size"],
            audio_channels=_STEREO,
            audio_tag=_SOUND,
            video_tag=_VIDEO,
            keyframe_anchors=("first",) * first_frames,
        )
        times = torch.full_like(tags, _AT_VIDEO_TIME)
        times[sound_tokens] = _AT_SOUND_TIME
        times[:given] = _AT_FIRST_FRAME_TIME
        return positions.float(), times * len(_TAGS) + tags


class H3Noise(NoiseSchedule):
    draws_sound_level = False

    def shift(self, bucket: Bucket) -> float:
        return float(self.config.scheduler["shift"])

    def sound_level(self, level: float) -> float:
        """The two schedulers take their steps together, and differ only in their shifts."""
        shift: float = self.config.others["audio_scheduler"]["shift"] / self.config.scheduler["shift"]
        return shift * level / (1 + (shift - 1) * level)


class H3Limits(Limits):
    defaults = Defaults(
        Bucket(frames=124, height=768, width=1344),
        fps=_FPS,
        text_tokens=1024,
        vae_precision="fp32",
        timesteps="uniform",
        lora_targets=tuple(f"transformer_blocks.*.{layer}" for layer in (*ATTENTION, *feed_forward("ff"))),
        # musubi-tuner's advice of 0.15, under the video's shift of 12.
        guided_target=GuidedTarget(minLevel=0.68),
    )

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        is_a_still = bucket.frames == 1 and self._task.name == "textToVideo"
        frames = 1 if is_a_still else _nearest_frames(bucket.frames, self.config.vae)
        return super().nearest_bucket(bucket).but(frames=frames)

    def refusal(self, data: Data) -> str | None:
        if data.fps != _FPS:
            return f"data.fps must be {_FPS}, at which its frames and its sound have their positions"
        if data.vae_tiling == "never":
            return "data.vaeTiling is never, and its makers always run its VAE in tiles"
        return None

    def distilled(self) -> Distilled:
        return Distilled("its makers release it only with its guidance distilled", DistilledBase())

    def warning(self, bucket: Bucket) -> str | None:
        is_usual = bucket.frames == 1 or 4 * _FPS <= bucket.frames <= 15 * _FPS
        return None if is_usual else "4 to 15 seconds"


def _nearest_frames(frames: int, vae: Mapping[str, Any]) -> int:
    """A clip is whole chunks and the start of another: 17n + 5 frames. The decoder needs one whole chunk."""
    chunk: int = vae["clip_length"]
    rest = math.ceil(chunk / math.prod(vae["temporal_downsample_factors"]))
    return max(round((frames - rest) / chunk), 1) * chunk + int(rest)


class H3Export(SelfScheduledFormat):
    comfyui = Naming(
        {
            "^transformer_blocks": "blocks",
            "refiner_blocks": "blocks",
            **{f"to_{letter}": f"qkv_proj#{piece}" for piece, letter in enumerate("qkv")},
            "to_out.0": "out_proj",
            "norm_q": "q_norm",
            "norm_k": "k_norm",
            "ff.net.0.proj": "mlp.fc1#swap",
            "ff.net.2": "mlp.fc2",
            "^proj_in": "video_patch_proj",
            "^audio_proj_in": "audio_patch_proj",
            "^context_embedder": "condition_proj",
            "^time_embedder.linear_1": "time_embedder.proj_in",
            "^time_embedder.linear_2": "time_embedder.proj_out",
            "^norm_out.norm": "final_layer.norm",
            "^norm_out.linear": "final_layer.adaln_proj.linear",
            "^proj_out": "final_layer.video_out",
            "^audio_proj_out": "final_layer.audio_out",
        }
    )
    licence_note = (
        "It is the [MiniMax H3 Community License Agreement]"
        "(https://huggingface.co/MiniMaxAI/MiniMax-H3/blob/main/LICENSE), which has terms on the countries in"
        " which the model, what is made from it and its outputs may be used. Read it before you use or share"
        " this."
    )

    def adjustments(self) -> list[Callable[[Any], None]]:
        return [drop_unread_layers, allow_any_length]

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        """The pipeline makes no stills, so a still is the first frame of its shortest clip."""
        return self.task.size_keywords(bucket.but(frames=_nearest_frames(bucket.frames, self.config.vae)))

    def guide(self, pipeline: Any, rendering: Rendering) -> dict[str, Any]:
        return {}

    def rendering_refusal(self, rendering: Rendering) -> str | None:
        if rendering.negative_prompt or (rendering.guidance_scale or 1) != 1:
            return "has its guidance distilled, and takes no guidanceScale above 1 and no negativePrompt"
        return "has no unipc sampler; use euler or lcm" if rendering.sampler == "unipc" else None

    def lora_refusal(self, keys: Collection[str]) -> str | None:
        """Only this spelling tells DiffSynth's files from the others, whose shapes they have."""
        if any("qkv_proj.lora_B.default" in key for key in keys):
            return (
                "is DiffSynth-Studio's, which orders the rows of qkv_proj by head; load it with diffusers'"
                " load_lora_weights, and save it again"
            )
        return None

    def schedule(self, pipeline: Any, rendering: Rendering, levels: Sequence[float]) -> int | None:
        """The sound's levels follow the video's, as in training."""
        usual = pipeline.scheduler.config.shift
        shift = 1 if levels else rendering.shift or usual
        options = {"stochastic_sampling": rendering.sampler == "lcm"} if rendering.sampler else {}
        for name in ("scheduler", "audio_scheduler"):
            stock = getattr(pipeline, name)
            scheduler = stock.from_config(
                stock.config, shift=stock.config.shift * shift / usual, shift_provided_sigmas=True, **options
            )
            if levels:
                scheduler.set_timesteps = partial(scheduler.set_timesteps, sigmas=[*levels, 0])
            setattr(pipeline, name, scheduler)
        # The pipeline counts the level 0, at which the last step ends, as a step.
        return rendering.steps and rendering.steps + 1


class MiniMaxH3(Family):
    name = "minimax-h3"
    pipelines = (_PIPELINE,)
    parts = Parts(H3TextEncoder, H3Vae, H3Denoiser, H3Limits, H3Noise, H3Export, ModularPipeline)
    configured_components = ("audio_vae", "audio_scheduler")
    sampling_components = ("scheduler", "audio_scheduler")

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        frames, side, _ = self.config.denoiser["patch_size"]
        cell, stride = (math.prod(vae[f"{axis}_downsample_factors"]) for axis in ("spatial", "temporal"))
        return Geometry(vae["latent_channels"], cell, stride, (frames, side), chunk=vae["clip_length"])

    def _tasks(self) -> list[TrainingTask]:
        audio = H3AudioEncoder(self.vae)
        return [TextToVideoWithAudio(_PIPELINE, audio), H3ImageToVideo(self.vae, audio)]
