"""Qwen-Image."""

from collections.abc import Mapping
from typing import Any

import torch

from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, Vae
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.packing import PackedDenoiser
from vft_trainer.families.part import Geometry, Shapes, Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.text_to_image import TextToImage

_MOST_TOKENS = 1024


class QwenTextEncoder(TextEncoder):
    is_ragged = True

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        templated = super().count_tokens(pipeline, pipeline.prompt_template_encode.format(caption))
        return int(templated - pipeline.prompt_template_encode_start_idx)

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, masks = pipeline.encode_prompt(captions, max_sequence_length=tokens)
        if masks is not None:
            embeddings = [each[mask.bool()] for each, mask in zip(embeddings, masks, strict=True)]
        return [{"embeddings": each, "mask": torch.ones(len(each), dtype=torch.bool)} for each in embeddings]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["joint_attention_dim"]), "mask": (tokens,)}


class QwenVae(Vae):
    compiled_modules = "RMS_norm"
    """It is built as Wan's is."""

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.latents_mean, 1 / torch.tensor(vae.config.latents_std)

    def largest_activation(self, bucket: Bucket) -> int:
        return int(bucket.height * bucket.width * self.config.vae["base_dim"])


class QwenDenoiser(PackedDenoiser):
    class_name = "QwenImageTransformer2DModel"
    self_attention = "attn"
    has_joint_text = True

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        size, _, _, height, width = batch.latents.shape
        return {
            "hidden_states": self.packed(batch.latents),
            "timestep": batch.timestep / 1000,
            "encoder_hidden_states": batch.text["embeddings"],
            # One caption has no padding, and attention is faster without a mask.
            "encoder_hidden_states_mask": batch.text["mask"] if size > 1 else None,
            "img_shapes": [[(1, height // 2, width // 2)]] * size,
        }

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        video, text = arguments["image_rotary_emb"]
        mask = arguments["encoder_hidden_states_mask"]
        return {
            "image_rotary_emb": (video[share.video], text[share.text]),
            "encoder_hidden_states_mask": None if mask is None else mask[:, share.text],
        }


class QwenLimits(Limits):
    defaults = Defaults(Bucket(frames=1, height=1024, width=1024), fps=1, text_tokens=512)

    def refusal(self, data: Data) -> str | None:
        if self.config.denoiser["guidance_embeds"]:
            return "it is distilled for guidance"
        return f"data.textTokens must be at most {_MOST_TOKENS}" if data.text_tokens > _MOST_TOKENS else None


class QwenImage(Family):
    name = "qwen-image"
    pipelines = ("QwenImagePipeline",)
    parts = Parts(QwenTextEncoder, QwenVae, QwenDenoiser, QwenLimits)

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        return Geometry(vae["z_dim"], 1 << len(vae["temperal_downsample"]), patch=(1, 2))

    def _tasks(self) -> list[TrainingTask]:
        return [TextToImage("QwenImagePipeline")]
