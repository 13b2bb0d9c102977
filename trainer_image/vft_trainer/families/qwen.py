"""Qwen-Image."""

from typing import Any

import torch

from vft.spec import Bucket
from vft.spec.resolved import Data
from vft_trainer.families.base import Defaults, Geometry, Inputs, Shapes, Tensors
from vft_trainer.families.pictures import PictureFamily

_MOST_TOKENS = 1024


class QwenImage(PictureFamily):
    name = "qwen-image"
    pipelines = {"textToImage": "QwenImagePipeline"}
    denoiser_name = "QwenImageTransformer2DModel"
    has_ragged_text = True
    compiled_vae_modules = "RMS_norm"
    """Its VAE is built as Wan's is."""

    @property
    def defaults(self) -> Defaults:
        return Defaults(Bucket(frames=1, height=1024, width=1024), fps=1, text_tokens=512)

    @property
    def geometry(self) -> Geometry:
        vae = self.configs["vae"]
        return Geometry(vae["z_dim"], 1 << len(vae["temperal_downsample"]), patch=(1, 2))

    def refusal(self, data: Data) -> str | None:
        if self.config["guidance_embeds"]:
            return "it is distilled for guidance"
        return f"data.textTokens must be at most {_MOST_TOKENS}" if data.text_tokens > _MOST_TOKENS else None

    def count_tokens(self, pipeline: Any, caption: str) -> int:
        templated = super().count_tokens(pipeline, pipeline.prompt_template_encode.format(caption))
        return int(templated - pipeline.prompt_template_encode_start_idx)

    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, masks = pipeline.encode_prompt(captions, max_sequence_length=tokens)
        if masks is not None:
            embeddings = [each[mask.bool()] for each, mask in zip(embeddings, masks, strict=True)]
        return [{"embeddings": each, "mask": torch.ones(len(each), dtype=torch.bool)} for each in embeddings]

    def text_shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config["joint_attention_dim"]), "mask": (tokens,)}

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return vae.config.latents_mean, 1 / torch.tensor(vae.config.latents_std)

    def vae_activation(self, bucket: Bucket) -> int:
        return int(bucket.height * bucket.width * self.configs["vae"]["base_dim"])

    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        batch, _, _, height, width = inputs.noisy.shape
        return {
            "hidden_states": self.packed(inputs.noisy),
            "timestep": inputs.timestep / 1000,
            "encoder_hidden_states": inputs.given["embeddings"],
            # One caption has no padding, and attention is faster without a mask.
            "encoder_hidden_states_mask": inputs.given["mask"] if batch > 1 else None,
            "img_shapes": [[(1, height // 2, width // 2)]] * batch,
        }
