"""LongCat-Image."""

from typing import Any

import torch

from vft import paths
from vft.spec import Bucket
from vft.spec.resolved import Data
from vft_trainer.families.base import Defaults, Geometry, Inputs, Shapes, Tensors
from vft_trainer.families.pictures import PictureFamily

_TOKENS = 512


def _stock() -> Any:
    """Imported late, since it brings the language model's code with it."""
    from diffusers.pipelines.longcat_image import pipeline_longcat_image

    return pipeline_longcat_image


class LongCatImage(PictureFamily):
    name = "longcat-image"
    pipelines = {"textToImage": "LongCatImagePipeline"}
    denoiser_name = "LongCatImageTransformer2DModel"
    rotary_module = "pos_embed"
    unused_components = ("text_processor",)
    """It only rewrites prompts, and needs torchvision."""

    @property
    def defaults(self) -> Defaults:
        return Defaults(Bucket(frames=1, height=1024, width=1024), fps=1, text_tokens=_TOKENS)

    @property
    def geometry(self) -> Geometry:
        vae = self.configs["vae"]
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1), patch=(1, 2))

    def refusal(self, data: Data) -> str | None:
        return (
            None if data.text_tokens == _TOKENS else f"data.textTokens must be {_TOKENS}, as in its pipeline"
        )

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        """What is in quotation marks is spelled out."""
        parts = (list(text) if quoted else [text] for text, quoted in _stock().split_quotation(caption))
        return sum(len(pipeline.tokenizer.tokenize(piece)) for part in parts for piece in part)

    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        return [{"embeddings": each} for each in pipeline.encode_prompt(captions)[0]]

    def text_shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config["joint_attention_dim"])}

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.shift_factor, vae.config.scaling_factor

    def posterior(self, vae: Any, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, std = super().posterior(vae, pixels[:, :, 0])
        return mean[:, :, None], std[:, :, None]

    def vae_activation(self, bucket: Bucket) -> int:
        return int(bucket.height * bucket.width * self.configs["vae"]["block_out_channels"][0])

    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        (height, width), device = inputs.noisy.shape[3:], inputs.noisy.device

        def ids() -> Tensors:
            positions = _stock().prepare_pos_ids
            cells = positions(1, "image", (_TOKENS, _TOKENS), height=height // 2, width=width // 2)
            return {
                "txt_ids": positions(0, "text", num_token=_TOKENS).to(device),
                "img_ids": cells.to(device),
            }

        return {
            "hidden_states": self.packed(inputs.noisy),
            "timestep": inputs.timestep / 1000,
            "encoder_hidden_states": inputs.given["embeddings"],
            **self.constant((height, width, device), ids),
        }

    def lora_lines(self, rank: int) -> list[str]:
        """Its pipeline has no methods for LoRAs."""
        return [f'pipeline.transformer.load_lora_adapter(export, weight_name="{paths.LORA_WEIGHTS}")']

    def call_settings(self, bucket: Bucket, fps: float, tokens: int) -> dict[str, Any]:
        return {"height": bucket.height, "width": bucket.width, "enable_prompt_rewrite": False}
