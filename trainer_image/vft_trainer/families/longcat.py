"""LongCat-Image and LongCat-Image-Edit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from PIL import Image

from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts, StandIn
from vft_trainer.families.denoiser import DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, Vae, VisionTextEncoder
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import ATTENTION, TEXT_ATTENTION, Defaults, Limits, feed_forward
from vft_trainer.families.naming import FLUX_STYLE, Naming
from vft_trainer.families.packing import PackedDenoiser
from vft_trainer.families.part import Geometry, Shapes, Tensors
from vft_trainer.families.qwen_vl import cut_to, restore_positions
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.image_edit import ImageEdit
from vft_trainer.families.tasks.image_to_video import PictureEncoder
from vft_trainer.families.tasks.text_to_image import TextToImage


def _stock() -> Any:
    """The stock pipeline's module, imported late since it brings the language model's code with it."""
    from diffusers.pipelines.longcat_image import pipeline_longcat_image

    return pipeline_longcat_image


class LongCatTextEncoder(TextEncoder):
    """The denoiser attends to the padding too, so it matters which positions that had."""

    @property
    def variant(self) -> str | None:
        return None if self.config.has_plain_captions else "positions of transformers 4.57"

    def prepare(self, pipeline: Any) -> None:
        if self.variant:
            restore_positions(pipeline)

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        """Counts as the pipeline does, which spells out what is in quotation marks."""
        parts = (list(text) if quoted else [text] for text, quoted in _stock().split_quotation(caption))
        return sum(len(pipeline.tokenizer.tokenize(piece)) for part in parts for piece in part)

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        return [{"embeddings": embedding} for embedding in pipeline.encode_prompt(captions)[0]]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["joint_attention_dim"])}


class LongCatEditTextEncoder(VisionTextEncoder, LongCatTextEncoder):
    components = ("tokenizer", "text_encoder", "text_processor")

    def encode_with(
        self, pipeline: Any, caption: str, pictures: list[Image.Image], tokens: int
    ) -> list[Tensors]:
        while (excess := self.count_tokens(pipeline, caption) - tokens) > 0:  # Quoted letters count singly.
            words = TextEncoder.count_tokens(self, pipeline, caption)
            caption = cut_to(words - max(excess * words // (excess + tokens), 1), pipeline.tokenizer, caption)
        (picture,) = pictures
        halved = pipeline.image_processor.resize(picture, picture.height // 2, picture.width // 2)
        return [{"embeddings": embedding} for embedding in pipeline.encode_prompt(caption, halved)[0]]

    def picture_tokens(self, bucket: Bucket) -> int:
        return round(bucket.height / 56) * round(bucket.width / 56) + 2


class LongCatVae(Vae):
    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.shift_factor, vae.config.scaling_factor

    def largest_activation(self, bucket: Bucket) -> int:
        return int(bucket.height * bucket.width * self.config.vae["block_out_channels"][0])

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, std = super().posterior(vae, pixels[:, :, 0])
        return mean[:, :, None], std[:, :, None]


class LongCatDenoiser(PackedDenoiser):
    class_name = "LongCatImageTransformer2DModel"
    rotary_module = "pos_embed"
    self_attention = "attn"
    has_joint_text = True

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        height, width = batch.latents.shape[3:]
        device = batch.latents.device

        text = batch.text["embeddings"]
        tokens = text.shape[1]

        def ids() -> Tensors:
            """A reference has the target's size and places, and another number for its kind."""
            positions = _stock().prepare_pos_ids
            kinds = range(1, 2 + len(batch.references))
            cells = [
                positions(kind, "image", (tokens, tokens), None, height // 2, width // 2) for kind in kinds
            ]
            return {
                "txt_ids": positions(0, "text", num_token=tokens).to(device),
                "img_ids": torch.cat(cells).to(device),
            }

        return {
            "hidden_states": self.packed(batch),
            "timestep": batch.timestep / 1000,
            "encoder_hidden_states": text,
            **self.constant((height, width, tokens, device), ids),
        }

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        tables = arguments["image_rotary_emb"]
        joined = (torch.cat([table[share.text], table[share.text_tokens :][share.video]]) for table in tables)
        return {"image_rotary_emb": tuple(joined)}


class LongCatLimits(Limits):
    defaults = Defaults(
        Bucket(frames=1, height=1024, width=1024),
        fps=1,
        text_tokens=512,
        lora_targets=ATTENTION + TEXT_ATTENTION + feed_forward("ff", "ff_context"),
    )

    def refusal(self, data: Data) -> str | None:
        return self._unless_default_tokens(data, "as in its pipeline")


class LongCatExport(ExportFormat):
    lora_loader = "transformer.load_lora_adapter"
    unused_components: ClassVar[tuple[str, ...]] = ("text_processor",)
    """It only rewrites prompts."""
    comfyui = Naming(
        FLUX_STYLE
        | {"^x_embedder": "img_in", "^context_embedder": "txt_in"}
        | {
            f"single_transformer_blocks.*.{ours}": f"single_blocks.*.{theirs}"
            for ours, theirs in {
                **{f"attn.to_{letter}": f"linear1#{place}" for place, letter in enumerate("qkv")},
                "proj_mlp": "linear1#3",
                "proj_out": "linear2",
                "norm.linear": "modulation.lin",
                "attn.norm_q": "norm.query_norm",
                "attn.norm_k": "norm.key_norm",
            }.items()
        }
    )

    def adjustments(self) -> list[Callable[[Any], None]]:
        return [] if self.config.has_plain_captions else [restore_positions]

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return self.task.size_keywords(bucket) | {"enable_prompt_rewrite": False}


class LongCatEditExport(LongCatExport):
    unused_components = ()

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return {}


class LongCatImage(Family):
    name = "longcat-image"
    pipelines = ("LongCatImagePipeline",)
    parts = Parts(LongCatTextEncoder, LongCatVae, LongCatDenoiser, LongCatLimits, export=LongCatExport)

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1), patch=(1, 2))

    def _tasks(self) -> list[TrainingTask]:
        return [TextToImage("LongCatImagePipeline")]


class LongCatImageEdit(LongCatImage):
    """LongCat's editing task. As in its makers' training, a reference is cropped to its target's bucket."""

    name = "longcat-image-edit"
    encoders_of = LongCatImage.name
    pipelines = ("LongCatImageEditPipeline",)
    parts = replace(LongCatImage.parts, text_encoder=LongCatEditTextEncoder, export=LongCatEditExport)

    def _tasks(self) -> list[TrainingTask]:
        return [ImageEdit("LongCatImageEditPipeline", PictureEncoder(self.vae), most=1)]

    def _stand_ins(self) -> dict[str, StandIn]:
        return {"text_processor": StandIn(image_processor=None)}
