"""LongCat-Image."""

from collections.abc import Mapping
from typing import Any

import torch

from vft import paths
from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import DenoiserInput, TokenShare
from vft_trainer.families.encoders import TextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.packing import PackedDenoiser
from vft_trainer.families.part import Geometry, Shapes, Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.text_to_image import TextToImage

_TOKENS = 512


def _stock() -> Any:
    """The stock pipeline's module, imported late since it brings the language model's code with it."""
    from diffusers.pipelines.longcat_image import pipeline_longcat_image

    return pipeline_longcat_image


class LongCatTextEncoder(TextEncoder):
    def count_tokens(self, pipeline: Any, caption: str) -> int:
        """Counts as the pipeline does, which spells out what is in quotation marks."""
        parts = (list(text) if quoted else [text] for text, quoted in _stock().split_quotation(caption))
        return sum(len(pipeline.tokenizer.tokenize(piece)) for part in parts for piece in part)

    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        return [{"embeddings": each} for each in pipeline.encode_prompt(captions)[0]]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["joint_attention_dim"])}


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

        def ids() -> Tensors:
            positions = _stock().prepare_pos_ids
            text = positions(0, "text", num_token=_TOKENS)
            cells = positions(1, "image", (_TOKENS, _TOKENS), height=height // 2, width=width // 2)
            return {"txt_ids": text.to(device), "img_ids": cells.to(device)}

        return {
            "hidden_states": self.packed(batch.latents),
            "timestep": batch.timestep / 1000,
            "encoder_hidden_states": batch.text["embeddings"],
            **self.constant((height, width, device), ids),
        }

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        tables = arguments["image_rotary_emb"]
        joined = (torch.cat([table[share.text], table[share.text_tokens :][share.video]]) for table in tables)
        return {"image_rotary_emb": tuple(joined)}


class LongCatLimits(Limits):
    defaults = Defaults(Bucket(frames=1, height=1024, width=1024), fps=1, text_tokens=_TOKENS)

    def refusal(self, data: Data) -> str | None:
        if data.text_tokens != _TOKENS:
            return f"data.textTokens must be {_TOKENS}, as in its pipeline"
        return None


class LongCatExport(ExportFormat):
    unused_components = ("text_processor",)
    """It only rewrites prompts, and needs torchvision."""

    def lora_lines(self, rank: int) -> list[str]:
        """Loads it into the denoiser, since the pipeline has no methods for LoRAs."""
        return [f'pipeline.transformer.load_lora_adapter(export, weight_name="{paths.LORA_WEIGHTS}")']

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return self.task.size_keywords(bucket) | {"enable_prompt_rewrite": False}


class LongCatImage(Family):
    name = "longcat-image"
    pipelines = ("LongCatImagePipeline",)
    parts = Parts(LongCatTextEncoder, LongCatVae, LongCatDenoiser, LongCatLimits, export=LongCatExport)

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1), patch=(1, 2))

    def _tasks(self) -> list[TrainingTask]:
        return [TextToImage("LongCatImagePipeline")]
