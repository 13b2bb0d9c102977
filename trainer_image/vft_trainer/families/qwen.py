"""Qwen-Image, and Qwen-Image-Edit with its later versions, which diffusers calls Plus."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from PIL import Image
from torch.nn.functional import pad

from vft.spec import Bucket
from vft.spec.rendering import Rendering
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, VisionTextEncoder
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import ATTENTION, TEXT_ATTENTION, Defaults, Limits, feed_forward
from vft_trainer.families.naming import DIFFUSERS
from vft_trainer.families.packing import PackedDenoiser
from vft_trainer.families.part import Geometry, ModelConfig, Shapes, Tensors
from vft_trainer.families.qwen_vl import cut_to, restore_positions
from vft_trainer.families.tasks.base import LATENT, TrainingTask
from vft_trainer.families.tasks.image_edit import ImageEdit
from vft_trainer.families.tasks.image_to_video import PictureEncoder
from vft_trainer.families.tasks.text_to_image import TextToImage
from vft_trainer.families.wan import WanVae

_MOST_TOKENS = 1024
_MOST_REFERENCES = 8
_PIXELS_IN_A_VISION_TOKEN = 28 * 28
_TOKENS_AROUND_A_PICTURE = 8


def _is_plus(config: ModelConfig) -> bool:
    return bool(config.pipeline["_class_name"] == "QwenImageEditPlusPipeline")


def _plus() -> Any:
    """The stock pipeline's module, imported late since it brings the language model's code with it."""
    from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus

    return pipeline_qwenimage_edit_plus


def _unpadded_entry(embeddings: torch.Tensor) -> Tensors:
    return {"embeddings": embeddings, "mask": torch.ones(len(embeddings), dtype=torch.bool)}


class QwenTextEncoder(TextEncoder):
    is_ragged = True

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        templated = super().count_tokens(pipeline, pipeline.prompt_template_encode.format(caption))
        return int(templated - pipeline.prompt_template_encode_start_idx)

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, masks = pipeline.encode_prompt(captions, max_sequence_length=tokens)
        if masks is not None:
            embeddings = [embedding[mask.bool()] for embedding, mask in zip(embeddings, masks, strict=True)]
        return list(map(_unpadded_entry, embeddings))

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["joint_attention_dim"]), "mask": (tokens,)}


class QwenEditTextEncoder(VisionTextEncoder, QwenTextEncoder):
    components = ("tokenizer", "text_encoder", "processor")

    @property
    def variant(self) -> str | None:
        """The two pipelines word their prompts differently."""
        return str(self.config.pipeline["_class_name"])

    def prepare(self, pipeline: Any) -> None:
        restore_positions(pipeline)

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        return TextEncoder.count_tokens(self, pipeline, caption)

    def encode_with(
        self, pipeline: Any, caption: str, pictures: list[Image.Image], tokens: int
    ) -> list[Tensors]:
        def smaller(picture: Image.Image) -> Any:
            stock = _plus()
            width, height = stock.calculate_dimensions(
                stock.CONDITION_IMAGE_SIZE, picture.width / picture.height
            )
            return pipeline.image_processor.resize(picture, height, width)

        shown = list(map(smaller, pictures)) if _is_plus(self.config) else pictures[0]
        (embeddings,), _ = pipeline.encode_prompt(cut_to(tokens, pipeline.tokenizer, caption), shown)
        return [_unpadded_entry(embeddings)]

    def picture_tokens(self, bucket: Bucket) -> int:
        pixels = _plus().CONDITION_IMAGE_SIZE if _is_plus(self.config) else _plus().VAE_IMAGE_SIZE
        return int(pixels // _PIXELS_IN_A_VISION_TOKEN + _TOKENS_AROUND_A_PICTURE)


class QwenReferenceEncoder(PictureEncoder):
    """Both pipelines give a reference a megapixel, whatever size they are asked for."""

    def size(self, bucket: Bucket, aspect: float) -> tuple[int, int]:
        """The nearest in shape of the sizes that the pipelines leave as they are. A third are not."""
        size_for = partial(_plus().calculate_dimensions, _plus().VAE_IMAGE_SIZE)
        nearby = (min(max(aspect * 1.01**n, 1 / 8), 8) for n in sorted(range(-210, 211), key=abs))
        return next((h, w) for w, h in map(size_for, nearby) if size_for(w / h) == (w, h))

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        height, width = self.size(bucket, bucket.width / bucket.height)
        return {LATENT: self.vae.geometry.latent(bucket.but(height=height, width=width))}


class QwenVae(WanVae):
    """Qwen's VAE is built as Wan's is, and gets one frame."""

    def largest_activation(self, bucket: Bucket) -> int:
        return int(bucket.height * bucket.width * self.config.vae["base_dim"])


class QwenDenoiser(PackedDenoiser):
    class_name = "QwenImageTransformer2DModel"
    switches = ("zero_cond_t",)
    self_attention = "attn"
    has_joint_text = True

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        size = len(batch.latents)
        grids = [
            (1, latent.shape[3] // 2, latent.shape[4] // 2) for latent in (batch.latents, *batch.references)
        ]
        states = self.packed(batch)
        text, mask = batch.text["embeddings"], batch.text["mask"]
        if batch.length_multiple:
            padding = -(states.shape[1] + text.shape[1]) % batch.length_multiple
            text, mask = pad(text, (0, 0, 0, padding)), pad(mask, (0, padding))
        return {
            "hidden_states": states,
            "timestep": batch.timestep / 1000,
            "encoder_hidden_states": text,
            # One caption needs no padding, and attention is faster without a mask.
            "encoder_hidden_states_mask": mask if size > 1 or batch.length_multiple else None,
            "img_shapes": [grids] * size,
        }

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        video, text = arguments["image_rotary_emb"]
        mask = arguments["encoder_hidden_states_mask"]
        is_clean = arguments["modulate_index"]
        return {
            "image_rotary_emb": (video[share.video], text[share.text]),
            "encoder_hidden_states_mask": None if mask is None else mask[:, share.text],
            "modulate_index": None if is_clean is None else is_clean[:, share.video],
        }


class QwenLimits(Limits):
    defaults = Defaults(
        Bucket(frames=1, height=1024, width=1024),
        fps=1,
        text_tokens=512,
        lora_targets=ATTENTION + TEXT_ATTENTION + feed_forward("img_mlp", "txt_mlp"),
    )

    def refusal(self, data: Data) -> str | None:
        if self.config.denoiser["guidance_embeds"]:
            return (
                "it is distilled to take its guidance as an input, for which diffusers' Qwen-Image has no"
                " layer; train the model that it was distilled from"
            )
        return f"data.textTokens must be at most {_MOST_TOKENS}" if data.text_tokens > _MOST_TOKENS else None


class QwenExport(ExportFormat):
    comfyui = DIFFUSERS

    def adjustments(self) -> list[Callable[[Any], None]]:
        return [restore_positions] if self.task.roles else []

    def shift_for_few_steps(self) -> float | None:
        """The stock scheduler stretches the last level to 0.02. Qwen-Image-Lightning's makers use this."""
        return 3

    def guide(self, pipeline: Any, rendering: Rendering) -> dict[str, Any]:
        """Without a negative prompt it would turn guidance off."""
        return {
            "true_cfg_scale": rendering.guidance_scale,
            "negative_prompt": rendering.negative_prompt or " ",
        }


class QwenImage(Family):
    name = "qwen-image"
    pipelines: ClassVar[tuple[str, ...]] = ("QwenImagePipeline",)
    parts = Parts(QwenTextEncoder, QwenVae, QwenDenoiser, QwenLimits, export=QwenExport)

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        return Geometry(vae["z_dim"], 1 << len(vae["temperal_downsample"]), patch=(1, 2))

    def _tasks(self) -> list[TrainingTask]:
        return [TextToImage("QwenImagePipeline")]


class QwenImageEdit(QwenImage):
    name = "qwen-image-edit"
    encoders_of = QwenImage.name
    pipelines = ("QwenImageEditPipeline", "QwenImageEditPlusPipeline")
    parts = replace(QwenImage.parts, text_encoder=QwenEditTextEncoder)

    def _tasks(self) -> list[TrainingTask]:
        most = _MOST_REFERENCES if _is_plus(self.config) else 1
        return [ImageEdit(self.config.pipeline["_class_name"], QwenReferenceEncoder(self.vae), most=most)]
