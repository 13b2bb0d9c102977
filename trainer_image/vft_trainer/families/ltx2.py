"""LTX-2, 2.3 and 2.5, which make a video together with its sound."""

import math
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from transformers.audio_utils import mel_filter_bank

from vft.runs.distilled_base import DistilledBase
from vft.spec import Bucket
from vft.spec.rendering import Rendering
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput
from vft_trainer.families.encoders import AudioEncoder, TextEncoder, Vae
from vft_trainer.families.limits import ATTENTION, Defaults, Distilled, feed_forward
from vft_trainer.families.ltx import (
    LtxExport,
    LtxLimits,
    LtxNoise,
    LtxVae,
    as_tokens,
    ltx_geometry,
    task_setting,
)
from vft_trainer.families.naming import Naming
from vft_trainer.families.part import Geometry, ModelConfig, Shapes, Tensors
from vft_trainer.families.tasks.base import AUDIO, TIMESTEP, TrainingTask
from vft_trainer.families.tasks.video_completion import cells_made_anew
from vft_trainer.families.tasks.with_audio import (
    ImageToVideoWithAudio,
    KeyframesToVideoWithAudio,
    TextToVideoWithAudio,
    VideoExtensionWithAudio,
    VideoInpaintingWithAudio,
    VideoToVideoWithAudio,
)

_FFT_SIZE = 1024
_QUIETEST_MEL = 1e-5
_MELS_IN_A_LATENT = 4
"""In time and in frequency."""
_HAS_KEYFRAME_EMBEDDING = "use_keyframes_abs_pos_embedding"
_FULL_DENOISER = "transformer_full"
"""LTX-2.5 has the denoiser that is meant for training in this folder, and a distilled one in transformer/."""


class Ltx2TextEncoder(TextEncoder):
    """Caches what the frozen connectors give, which is a 25th of Gemma's hidden states and needs no mask."""

    components = ("tokenizer", "text_encoder", "connectors")

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        states, mask, *_ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        for_video, for_audio, _ = pipeline.connectors(
            states, mask, padding_side=pipeline.tokenizer.padding_side
        )
        return [
            {"embeddings": video, "audio_embeddings": audio}
            for video, audio in zip(for_video, for_audio, strict=True)
        ]

    def shapes(self, tokens: int) -> Shapes:
        config = self.config.denoiser
        names = ("cross_attention_dim", "audio_cross_attention_dim")
        video, audio = (
            config["caption_channels" if config["use_prompt_embeddings"] else name] for name in names
        )
        return {"embeddings": (tokens, video), "audio_embeddings": (tokens, audio)}


class Ltx2AudioEncoder(AudioEncoder):
    components = ("audio_vae",)

    def __init__(self, vae: Vae) -> None:
        super().__init__(vae)
        self._config = vae.config.others["audio_vae"]
        self.rate = self._config["sample_rate"]
        self._samples_a_token: int = self._config["mel_hop_length"] * _MELS_IN_A_LATENT

    def samples(self, bucket: Bucket, fps: float) -> int:
        return (
            max(round(bucket.frames / fps * (self.rate / self._samples_a_token)), 1) * self._samples_a_token
        )

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        tokens = self.samples(bucket, fps) // self._samples_a_token
        return {"clean": (tokens, self.vae.config.denoiser["audio_in_channels"]), "is_heard": (1,)}

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        (waveform,) = inputs[AUDIO]
        vae = pipeline.audio_vae.float()
        (mean,) = vae.encode(self.log_mel(waveform)[None]).latent_dist.mean
        tokens = mean.transpose(0, 1).flatten(1)[: waveform.shape[1] // self._samples_a_token]
        clean = (tokens - vae.latents_mean) / vae.latents_std
        return {"clean": clean, "is_heard": self.is_heard(waveform)}

    def log_mel(self, waveform: torch.Tensor) -> torch.Tensor:
        """The log-mel spectrogram of magnitudes by channel, time and band, as the makers compute it."""
        bands = mel_filter_bank(
            _FFT_SIZE // 2 + 1, self._config["mel_bins"], 0, self.rate / 2, self.rate, "slaney", "slaney"
        )
        window = torch.hann_window(_FFT_SIZE, device=waveform.device)
        spectrum = torch.stft(
            waveform, _FFT_SIZE, self._config["mel_hop_length"], window=window, return_complex=True
        )
        return (
            (spectrum.abs().transpose(1, 2) @ torch.from_numpy(bands).to(waveform)).clamp(_QUIETEST_MEL).log()
        )


class _AudioGate:
    """Keeps the audio from the video of each example that has no sound.

    The model's own switch skips layers for a whole batch, and under ZeRO all ranks must run the same.
    """

    is_heard: torch.Tensor
    """Which examples of the current batch have sound. It holds through the batch's backward pass too."""

    def __call__(self, layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        return output * self.is_heard[:, None]


def modulate_by_own_timesteps(pipeline: Any) -> None:
    """Where video and sound attend to each other, the makers scale and shift each token by its own timestep.

    diffusers takes the other modality's, which differs for tokens that are given.
    """
    model = pipeline.transformer
    timesteps: dict[Any, Any] = {}
    for embedding, modulation in (
        (model.time_embed, model.av_cross_attn_video_scale_shift),
        (model.audio_time_embed, model.av_cross_attn_audio_scale_shift),
    ):
        embedding.register_forward_pre_hook(timesteps.__setitem__)
        modulation.register_forward_pre_hook(lambda *_, own=embedding: timesteps.pop(own))


def mark_first_frame(pipeline: Any) -> None:
    """LTX-2.5's makers add its keyframe embedding to every video's first frame. diffusers does not."""

    def marked(model: Any, arguments: Any, keywords: Any) -> Any:
        mask = torch.zeros_like(keywords["hidden_states"][..., :1])
        mask[:, : keywords["height"] * keywords["width"]] = 1
        return arguments, keywords | {"video_keyframes_mask": mask}

    pipeline.transformer.register_forward_pre_hook(marked, with_kwargs=True)


def pad_on_the_left(pipeline: Any) -> None:
    """The pipeline always pads prompts there, but tells its connectors the side in the tokenizer's file."""
    pipeline.tokenizer_padding_side = "left"


def shift_by_size(pipeline: Any) -> None:
    """The model's scheduler is set up for its distilled denoiser, which brings noise levels of its own."""
    scheduler = pipeline.scheduler
    pipeline.scheduler = scheduler.from_config(
        scheduler.config, use_dynamic_shifting=True, shift_terminal=0.1
    )


def keyframes(settings: Any, first_frame: Any, last_frame: Any) -> dict[str, Any]:
    """The index counts latent frames of 8 frames each, and -1 would put the last frame 7 frames too early."""
    from diffusers.pipelines.ltx2.pipeline_ltx2_condition import LTX2VideoCondition

    end: Any = (settings["num_frames"] - 2) / 8 + 1
    last = LTX2VideoCondition(last_frame, index=end, crf=0)
    return {"conditions": [LTX2VideoCondition(first_frame, crf=0), last]}


def in_context(settings: Any, control_video: Any) -> dict[str, Any]:
    """The reference is a list of pictures, at the frame rate that `settings` has."""
    from diffusers.pipelines.ltx2.pipeline_ltx2_ic_lora import LTX2ReferenceCondition

    return {"reference_conditions": [LTX2ReferenceCondition(control_video)]}


def continuing(settings: Any, video: Any, given_frames: int) -> dict[str, Any]:
    """The result starts with the last frames of the video, which is a list of pictures."""
    from diffusers.pipelines.ltx2.pipeline_ltx2_condition import LTX2VideoCondition

    return {"conditions": [LTX2VideoCondition(video[-given_frames:], crf=0)]}


def painting_in(settings: Any, video: Any, control_mask: Any, cell: int, stride: int) -> dict[str, Any]:
    """The video and its mask are lists of pictures, of the length and the size that `settings` has."""
    from diffusers.pipelines.ltx2.pipeline_ltx2_condition import LTX2VideoCondition

    is_kept = ~cells_made_anew(control_mask, cell, stride)
    return {"conditions": [LTX2VideoCondition(video, strength=is_kept.view(-1, 1).float(), crf=0)]}


def _has_distilled_scheduler(config: ModelConfig) -> bool:
    """diffusers gives a distilled LTX-2 the family's shifts, and turns them off."""
    return not config.scheduler["use_dynamic_shifting"] and config.scheduler["max_shift"] == 2.05


class Ltx2Denoiser(Denoiser):
    class_name = "LTX2VideoTransformer3DModel"
    switches = (
        *("rope_type", "rope_double_precision"),
        *("gated_attn", "audio_gated_attn", "cross_attn_mod", "audio_cross_attn_mod"),
        *("use_prompt_embeddings", "use_prompt_adaln_single", "perturbed_attn"),
        *("ff_bias", "audio_ff_bias", _HAS_KEYFRAME_EMBEDDING),
    )
    variant = "own timesteps"

    def prepare(self, module: Any) -> None:
        modulate_by_own_timesteps(SimpleNamespace(transformer=module))
        module.audio_gate = _AudioGate()
        for block in self.blocks(module):
            block.audio_to_video_attn.register_forward_hook(module.audio_gate)

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        # Late, since it is slow to import.
        from diffusers.pipelines.ltx2.utils import conditioning_frame_rate

        module.audio_gate.is_heard = batch.audio["is_heard"]
        frames, height, width = batch.latents.shape[2:]
        level = batch.timestep if batch.timestep.dim() == 1 else batch.timestep.amax(dim=1)
        fps = conditioning_frame_rate(data.fps, 1.0)
        tokens = as_tokens(batch.latents, *batch.references)
        arguments = {
            "hidden_states": tokens,
            "audio_hidden_states": batch.audio["noisy"],
            "encoder_hidden_states": batch.text["embeddings"],
            "audio_encoder_hidden_states": batch.text["audio_embeddings"],
            "timestep": batch.timestep,
            "sigma": level,
            "audio_timestep": batch.audio[TIMESTEP][:, 0],
            "audio_sigma": batch.audio[TIMESTEP][:, 0],
            "num_frames": frames,
            "height": height,
            "width": width,
            "fps": fps,
            "audio_num_frames": batch.audio["noisy"].shape[1],
            "use_cross_timestep": True,
        }
        if batch.references:
            arguments["video_coords"] = self._coordinates(module, batch, fps)
        if self.config.denoiser.get(_HAS_KEYFRAME_EMBEDDING):
            arguments["video_keyframes_mask"] = mask = torch.zeros_like(tokens[..., :1])
            mask[:, : height * width] = 1
        return arguments

    def _coordinates(self, module: Any, batch: DenoiserInput, fps: float) -> torch.Tensor:
        """Where each token starts and ends, in seconds and pixels: the target's, and then its reference's.

        A reference of the target's length covers the whole target. A shorter one is the last frame.
        """
        (reference,) = batch.references
        size, _, frames, height, _ = batch.latents.shape
        own, further = (
            module.rope.prepare_video_coords(size, *latent.shape[2:], latent.device, fps=fps)
            for latent in (batch.latents, reference)
        )
        further[:, 1:] *= height // reference.shape[3]
        if reference.shape[2] < frames:
            further[:, 0] += (frames - 1) * self.geometry.stride / fps
        return torch.cat([own, further], dim=2)

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return prediction[:, : math.prod(shape[2:])].transpose(1, 2).reshape(shape)


class Ltx2Limits(LtxLimits):
    @property
    def defaults(self) -> Defaults:
        """The makers adapt the video's feed-forward layers only in their recipe for in-context video."""
        return Defaults(
            Bucket(frames=121, height=512, width=768),
            fps=24,
            text_tokens=1024,
            timesteps="stretchedLogitNormal",
            lora_targets=ATTENTION + (feed_forward("ff") if self._task.name == "videoToVideo" else ()),
        )

    def refusal(self, data: Data) -> str | None:
        connectors = self.config.others["connectors"]
        for kind in ("video", "audio"):
            if not (registers := connectors[f"{kind}_connector_num_learnable_registers"]):
                return "its connectors have no registers, which every released LTX-2 has"
            if data.text_tokens % registers:
                return f"data.textTokens must be a multiple of {registers}, which its connectors pad with"
        return super().refusal(data)

    def distilled(self) -> Distilled | None:
        if self.config.subfolders or not _has_distilled_scheduler(self.config):
            return None
        # Late, since it is slow to import.
        from diffusers.pipelines.ltx2.utils import DISTILLED_SIGMA_VALUES

        sign = f"its scheduler is that of a distilled model, and it is not loaded from {_FULL_DENOISER}/"
        sampling = DistilledBase(sigmas=DISTILLED_SIGMA_VALUES, omitted_adjustments=[shift_by_size.__name__])
        return Distilled(sign, sampling, may_have_other_weights=True)


class Ltx2Export(LtxExport):
    comfyui = Naming(
        {
            **LtxExport.comfyui.renamed,
            "audio_proj_in": "audio_patchify_proj",
            "audio_time_embed": "audio_adaln_single",
            "prompt_adaln": "prompt_adaln_single",
            "audio_prompt_adaln": "audio_prompt_adaln_single",
            "av_cross_attn_video_scale_shift": "av_ca_video_scale_shift_adaln_single",
            "av_cross_attn_audio_scale_shift": "av_ca_audio_scale_shift_adaln_single",
            "av_cross_attn_video_a2v_gate": "av_ca_a2v_gate_adaln_single",
            "av_cross_attn_audio_v2a_gate": "av_ca_v2a_gate_adaln_single",
            "video_a2v_cross_attn_scale_shift_table": "scale_shift_table_a2v_ca_video",
            "audio_a2v_cross_attn_scale_shift_table": "scale_shift_table_a2v_ca_audio",
        }
    )

    def adjustments(self) -> list[Callable[[Any], None]]:
        """From text alone, all of a sample's tokens have the same timestep."""
        adjustments: list[Callable[[Any], None]] = []
        if self.task.name != "textToVideo":
            adjustments.append(modulate_by_own_timesteps)
        if self.config.denoiser.get(_HAS_KEYFRAME_EMBEDDING):
            adjustments.append(mark_first_frame)
        if self.task.conditioner and not self.config.others["connectors"].get("per_modality_projections"):
            adjustments.append(pad_on_the_left)
        if not self.config.scheduler["use_dynamic_shifting"]:
            adjustments.append(shift_by_size)
        return adjustments

    def guide(self, pipeline: Any, rendering: Rendering) -> dict[str, Any]:
        """It has three kinds of guidance for each of video and audio, and a scale of 1 turns off all."""
        off = {"guidance_scale": 1, "stg_scale": 0, "modality_scale": 1, "guidance_rescale": 0}
        off |= {f"audio_{name}": value for name, value in off.items()}
        return super().guide(pipeline, rendering) | (off if rendering.guidance_scale == 1 else {})


class Ltx2(Family):
    name = "ltx-2"
    pipelines = ("LTX2Pipeline", "LTX2ImageToVideoPipeline")
    parts = Parts(Ltx2TextEncoder, LtxVae, Ltx2Denoiser, Ltx2Limits, LtxNoise, Ltx2Export)
    configured_components = ("audio_vae", "connectors")
    sampling_components = ("scheduler", "vocoder")

    @classmethod
    def choose_subfolders(cls, folders: Collection[str]) -> dict[str, str]:
        return {"transformer": _FULL_DENOISER} if _FULL_DENOISER in folders else {}

    def _geometry(self) -> Geometry:
        return ltx_geometry(self.config.vae)

    def _tasks(self) -> list[TrainingTask]:
        audio = Ltx2AudioEncoder(self.vae)
        vae, config, stock = self.vae, self.config, "LTX2ConditionPipeline"
        conditioned = (
            KeyframesToVideoWithAudio(stock, vae, keyframes),
            VideoToVideoWithAudio(
                "LTX2InContextPipeline", vae, in_context, **task_setting(config, "reference_downscale")
            ),
            VideoExtensionWithAudio(stock, vae, continuing, **task_setting(config, "given_frames")),
            VideoInpaintingWithAudio(stock, vae, painting_in),
        )
        tasks = [
            TextToVideoWithAudio("LTX2Pipeline", audio),
            ImageToVideoWithAudio("LTX2ImageToVideoPipeline", vae, audio),
            *(task.with_audio(audio) for task in conditioned),
        ]
        return sorted(tasks, key=lambda task: task.pipeline != self.config.pipeline["_class_name"])
