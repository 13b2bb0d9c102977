"""HunyuanVideo 1.5."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from diffusers.models.attention_dispatch import dispatch_attention_fn
from diffusers.models.embeddings import apply_rotary_emb
from diffusers.models.modeling_outputs import Transformer2DModelOutput
from torch.nn.functional import pad

from vft.runs.cache_scheme import FIRST_FRAME
from vft.runs.distilled_base import DistilledBase
from vft.spec import Bucket
from vft.spec.rendering import Rendering
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts, StandIn
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, Vae, as_picture
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import ATTENTION, TEXT_ATTENTION, Defaults, Distilled, Limits, feed_forward
from vft_trainer.families.naming import FLUX_STYLE, Naming
from vft_trainer.families.objectives import NoiseSchedule
from vft_trainer.families.part import Geometry, Shapes, Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.image_to_video import ConcatenatedImageToVideo, PictureEncoder
from vft_trainer.families.tasks.text_to_video import TextToVideo
from vft_trainer.runtime.cudnn import without_cudnn

_TOKENS = 1000
_GLYPH_TOKENS = 256
_SIGLIP_TOKENS = 729


class HunyuanTextEncoder(TextEncoder):
    """Qwen2.5-VL reads the caption, and ByT5 whatever it has in quotation marks. Padding is left out."""

    components = ("tokenizer", "text_encoder", "tokenizer_2", "text_encoder_2")
    is_ragged = True

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        entries = []
        for words, mask, glyphs, glyph_mask in zip(
            *pipeline.encode_prompt(captions, batch_size=len(captions)), strict=True
        ):
            words, glyphs = words[mask.bool()], glyphs[glyph_mask.bool()]
            mask, glyph_mask = (torch.ones(len(tokens), dtype=torch.bool) for tokens in (words, glyphs))
            entries.append({"embeddings": words, "mask": mask, "glyphs": glyphs, "glyph_mask": glyph_mask})
        return entries

    def shapes(self, tokens: int) -> Shapes:
        config = self.config.denoiser
        return {
            "embeddings": (tokens, config["text_embed_dim"]),
            "mask": (tokens,),
            "glyphs": (_GLYPH_TOKENS, config["text_embed_2_dim"]),
            "glyph_mask": (_GLYPH_TOKENS,),
        }


class HunyuanVae(Vae):
    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """One clip at a time: the mask of the stock VAE's attention has the wrong shape for a batch."""
        means, stds = zip(*(Vae.posterior(self, vae, clip) for clip in pixels.split(1)), strict=True)
        return torch.cat(means), torch.cat(stds)

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return 0, vae.config.scaling_factor

    def largest_activation(self, bucket: Bucket) -> int:
        return int(bucket.frames * bucket.height * bucket.width * self.config.vae["block_out_channels"][0])


class HunyuanFirstFrameEncoder(PictureEncoder):
    components = ("feature_extractor", "image_encoder")

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        pixels = inputs[FIRST_FRAME]
        (features,) = pipeline.encode_image(as_picture(pixels), 1, pixels.device, pixels.dtype)
        return super().encode(pipeline, inputs, bucket) | {"features": features}

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        features = (_SIGLIP_TOKENS, self.vae.config.denoiser["image_embed_dim"])
        return super().shapes(bucket, fps) | {"features": features}


class _JointAttention:
    """The stock attention's result, with a mask of keys alone or none.

    The stock one builds a mask of all pairs of tokens in each block: 2.5 GB at 480p, and no flash kernel.
    """

    def __call__(
        self,
        attn: Any,
        hidden_states: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        image_rotary_emb: Any = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        def heads(layer: Any, states: torch.Tensor) -> Any:
            return layer(states).unflatten(2, (attn.heads, -1))

        def joined(for_text: Any, text_norm: Any, for_video: Any, video_norm: Any) -> torch.Tensor:
            video = apply_rotary_emb(
                video_norm(heads(for_video, hidden_states)), image_rotary_emb, sequence_dim=1
            )
            return torch.cat([text_norm(heads(for_text, encoder_hidden_states)), video], dim=1)

        query = joined(attn.add_q_proj, attn.norm_added_q, attn.to_q, attn.norm_q)
        key = joined(attn.add_k_proj, attn.norm_added_k, attn.to_k, attn.norm_k)
        value = torch.cat(
            [heads(attn.add_v_proj, encoder_hidden_states), heads(attn.to_v, hidden_states)], dim=1
        )
        if attention_mask is not None:
            attention_mask = pad(attention_mask, (0, hidden_states.shape[1]), value=True)[:, None, None]
        output = dispatch_attention_fn(query, key, value, attn_mask=attention_mask).flatten(2)
        text, video = output.split([encoder_hidden_states.shape[1], hidden_states.shape[1]], dim=1)
        return attn.to_out[0](video), attn.to_add_out(text)


def _forward(
    module: Any,
    *,
    hidden_states: torch.Tensor,
    timestep: torch.Tensor,
    encoder_hidden_states: torch.Tensor,
    encoder_attention_mask: torch.Tensor,
    encoder_hidden_states_2: torch.Tensor,
    encoder_attention_mask_2: torch.Tensor,
    image_embeds: torch.Tensor,
    length_multiple: int | None = None,
    return_dict: bool = True,
) -> Any:
    """The stock pass's result, without the branches on values for which the host would wait.

    The stock one moves all padding to the end, which changes nothing, since these tokens have no positions.
    """
    size, _, *grid = hidden_states.shape
    time = module.time_embed.timestep_embedder(module.time_embed.time_proj(timestep).to(hidden_states.dtype))
    with without_cudnn():  # The refiner attends within the caption, which has any length.
        words = module.context_embedder(encoder_hidden_states, timestep, encoder_attention_mask)
    contexts = [
        words,
        module.context_embedder_2(encoder_hidden_states_2),
        module.image_embedder(image_embeds),
    ]
    kinds = module.cond_type_embed(torch.arange(len(contexts), device=time.device))
    context = torch.cat([states + kind for states, kind in zip(contexts, kinds, strict=True)], dim=1)
    mask = torch.cat([encoder_attention_mask, encoder_attention_mask_2], dim=1).bool()
    mask = pad(mask, (0, image_embeds.shape[1]), value=True)
    tables = module.rope(hidden_states)
    states = module.x_embedder(hidden_states)
    if length_multiple:
        padding = -(states.shape[1] + context.shape[1]) % length_multiple
        context, mask = pad(context, (0, 0, 0, padding)), pad(mask, (0, padding))
    has_padding = size > 1 or length_multiple
    for block in module.transformer_blocks:
        states, context = block(states, context, time, mask if has_padding else None, tables)
    sample = module.proj_out(module.norm_out(states, time)).transpose(1, 2).unflatten(2, grid)
    return Transformer2DModelOutput(sample=sample) if return_dict else (sample,)


class HunyuanDenoiser(Denoiser):
    class_name = "HunyuanVideo15Transformer3DModel"
    switches = ("task_type",)
    rotary_module = "rope"
    self_attention = "attn"
    has_joint_text = True

    def blocks(self, module: Any) -> list[Any]:
        return list(module.transformer_blocks)

    def prepare(self, module: Any) -> None:
        module.forward = partial(_forward, module)
        for block in self.blocks(module):
            block.attn.set_processor(_JointAttention())

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        """Without a first frame, its channels are zeros and its features have no tokens."""
        config = self.config.denoiser
        latents = batch.latents
        return {
            "hidden_states": pad(latents, (0, 0, 0, 0, 0, 0, 0, config["in_channels"] - latents.shape[1])),
            "timestep": batch.timestep,
            "encoder_hidden_states": batch.text["embeddings"],
            "encoder_attention_mask": batch.text["mask"],
            "encoder_hidden_states_2": batch.text["glyphs"],
            "encoder_attention_mask_2": batch.text["glyph_mask"],
            "image_embeds": latents.new_zeros(len(latents), 0, config["image_embed_dim"]),
        } | ({"length_multiple": batch.length_multiple} if batch.length_multiple else {})

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        mask = arguments["attention_mask"]
        return {
            "freqs_cis": tuple(table[share.video] for table in arguments["freqs_cis"]),
            "attention_mask": None if mask is None else mask[:, share.text],
        }


class HunyuanLimits(Limits):
    @property
    def defaults(self) -> Defaults:
        height, width = (720, 1280) if self.config.denoiser["target_size"] > 640 else (480, 848)
        modulation = ("norm1.linear", "norm1_context.linear")
        layers = ATTENTION + TEXT_ATTENTION + feed_forward("ff", "ff_context") + modulation
        targets = tuple(f"transformer_blocks.*.{name}" for name in layers)
        return Defaults(Bucket(frames=121, height=height, width=width), 24, _TOKENS, lora_targets=targets)

    def refusal(self, data: Data) -> str | None:
        config = self.config.denoiser
        if config["use_meanflow"]:
            return (
                "it is distilled by MeanFlow, and predicts the mean velocity between two noise levels, for"
                " which no method here has a target; train the model that it was distilled from"
            )
        if not config["patch_size"] == config["patch_size_t"] == 1:
            return "its transformer has patches, which no released HunyuanVideo 1.5 has"
        return self._unless_default_tokens(data, "as in its pipeline")

    def distilled(self) -> Distilled | None:
        is_unguided = self.config.others["guider"]["guidance_scale"] == 1
        return Distilled("its guider has a guidance_scale of 1", DistilledBase()) if is_unguided else None


class HunyuanNoise(NoiseSchedule):
    def shift(self, bucket: Bucket) -> float:
        """The shift of the makers' trainer, though they sample with 5 to 9."""
        return 3


_REFINER = "refiner_blocks.*"
_OUTSIDE_THE_BLOCKS = {
    "^x_embedder": "img_in",
    "^cond_type_embed": "cond_type_embedding",
    "^context_embedder.proj_in": "txt_in.input_embedder",
    "^context_embedder.token_refiner": "txt_in.individual_token_refiner",
    "refiner_blocks": "blocks",
    f"{_REFINER}.norm_out.linear": "blocks.*.adaLN_modulation.1",
    "^context_embedder_2.norm": "byt5_in.layernorm",
    **{f"^context_embedder_2.linear_{n}": f"byt5_in.fc{n}" for n in "123"},
    **{
        f"^image_embedder.{name}": f"vision_in.proj.{place}"
        for name, place in {"norm_in": 0, "linear_1": 1, "linear_2": 3, "norm_out": 4}.items()
    },
}
_COMFYUI = (
    FLUX_STYLE
    | _OUTSIDE_THE_BLOCKS
    | {f"{_REFINER}.attn.to_{letter}": f"blocks.*.self_attn.qkv#{n}" for n, letter in enumerate("qkv")}
    | {
        f"^context_embedder.time_text_embed.{ours}_embedder.linear_{n}": f"txt_in.{theirs}_embedder.{layer}"
        for ours, theirs in {"timestep": "t", "text": "c"}.items()
        for n, layer in {1: "in_layer", 2: "out_layer"}.items()
    }
    | {
        f"{_REFINER}.attn.to_out.0": "blocks.*.self_attn.proj",
        f"{_REFINER}.ff.net.0.proj": "blocks.*.mlp.0",
        f"{_REFINER}.ff.net.2": "blocks.*.mlp.2",
    }
)
_MAKERS_SPELLINGS = {
    "mlp.0": "mlp.fc1",
    "mlp.2": "mlp.fc2",
    "_mod.lin": "_mod.linear",
    ".norm.query_norm": "_q_norm",
    ".norm.key_norm": "_k_norm",
    "c_embedder.in_layer": "c_embedder.linear_1",
    "c_embedder.out_layer": "c_embedder.linear_2",
    "in_layer": "mlp.0",
    "out_layer": "mlp.2",
}
_MAKERS_PROJECTIONS = {
    f"{stream}_attn.qkv#{n}": f"{stream}_attn_{letter}"
    for stream in ("img", "txt")
    for n, letter in enumerate("qkv")
}


def _respelled(names: Mapping[str, str], spellings: Mapping[str, str]) -> dict[str, str]:
    def respelled(name: str) -> str:
        return next((name.replace(old, new) for old, new in spellings.items() if old in name), name)

    return {ours: respelled(theirs) for ours, theirs in names.items()}


class HunyuanExport(ExportFormat):
    lora_loader = "transformer.load_lora_adapter"
    comfyui = Naming(_COMFYUI)
    other_namings = (
        Naming(_respelled(_COMFYUI, _MAKERS_SPELLINGS | _MAKERS_PROJECTIONS)),
        Naming(_respelled(_COMFYUI, _MAKERS_SPELLINGS)),  # ComfyUI's own files fuse the projections.
    )

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        """From a picture it renders at the model's own area, in the picture's shape."""
        return {"num_frames": bucket.frames} if self.task.roles else self.task.size_keywords(bucket)

    def guide(self, pipeline: Any, rendering: Rendering) -> dict[str, Any]:
        if rendering.guidance_scale:
            pipeline.guider = pipeline.guider.new(guidance_scale=rendering.guidance_scale)
        return {"negative_prompt": rendering.negative_prompt or None}

    def distilled_lines(self, sigmas: list[float] | None) -> list[str]:
        """None of the distilled models that can be trained has steps of its own."""
        return ["pipeline.guider = pipeline.guider.new(guidance_scale=1)"]


class HunyuanVideo15(Family):
    name = "hunyuan-video-1.5"
    pipelines = ("HunyuanVideo15Pipeline", "HunyuanVideo15ImageToVideoPipeline")
    parts = Parts(HunyuanTextEncoder, HunyuanVae, HunyuanDenoiser, HunyuanLimits, HunyuanNoise, HunyuanExport)
    configured_components = ("guider",)
    sampling_components = ("scheduler", "guider")

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        return Geometry(
            vae["latent_channels"], vae["spatial_compression_ratio"], vae["temporal_compression_ratio"]
        )

    def _tasks(self) -> list[TrainingTask]:
        if (pipeline := self.config.pipeline["_class_name"]) == "HunyuanVideo15Pipeline":
            return [TextToVideo(pipeline)]
        encoder = HunyuanFirstFrameEncoder(self.vae)
        return [
            ConcatenatedImageToVideo(
                pipeline, encoder, mask_channels=(0, 1), keywords={"features": "image_embeds"}
            )
        ]

    def _stand_ins(self) -> dict[str, StandIn]:
        return {"vae": StandIn(**self.config.vae, config=StandIn(**self.config.vae))}
