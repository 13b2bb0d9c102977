"""CogVideoX 1.0 (2B and 5B) and 1.5."""

from typing import Any

import diffusers
import torch

from vft.spec import Bucket
from vft.spec.model import TaskName
from vft.spec.resolved import Data
from vft_trainer.families.base import Defaults, Family, Geometry, Inputs, Shapes, Tensors
from vft_trainer.training.objectives import DiscreteDiffusion, Objective


class CogVideoX(Family):
    name = "cogvideox"
    pipelines = {"textToVideo": "CogVideoXPipeline", "imageToVideo": "CogVideoXImageToVideoPipeline"}
    denoiser_name = "CogVideoXTransformer3DModel"
    frame_multiple = 8
    """The VAE also encodes 4n+1 frames, but decodes them to another number."""

    @property
    def tasks(self) -> list[TaskName]:
        return ["imageToVideo" if self.config["in_channels"] > self.geometry.channels else "textToVideo"]

    @property
    def geometry(self) -> Geometry:
        vae, patch = self.configs["vae"], (self.config["patch_size_t"] or 1, self.config["patch_size"])
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1), 4, patch)

    @property
    def _is_1_5(self) -> bool:
        return self.config["patch_size_t"] is not None

    @property
    def _sample_size(self) -> tuple[int, int]:
        return self.config["sample_height"] * self.geometry.cell, self.config[
            "sample_width"
        ] * self.geometry.cell

    @property
    def defaults(self) -> Defaults:
        # Some copies of 1.5 give 2400x2400 as their size, only to make their rotary tables large enough.
        height, width = map(min, self._sample_size, (768, 1360))
        bucket = Bucket(frames=self.config["sample_frames"], height=height, width=width)
        return Defaults(
            bucket, 16 if self._is_1_5 else 8, self.config["max_text_seq_length"], timesteps="uniform"
        )

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        if self.config["use_learned_positional_embeddings"]:  # At another length it silently drops its table.
            return self.defaults.bucket
        valid = super().nearest_bucket(bucket)
        if not self._is_1_5:
            return valid
        height, width = map(min, (valid.height, valid.width), self._sample_size)  # Its tables end there.
        return valid.but(height=height, width=width)

    def refusal(self, data: Data) -> str | None:
        has_table = self.config["use_learned_positional_embeddings"] or not self._is_rotary
        if has_table and data.text_tokens != self.defaults.text_tokens:
            return f"data.textTokens must be {self.defaults.text_tokens}, to fit its table of positions"
        return None

    def warning(self, bucket: Bucket) -> str | None:
        native = self.defaults.bucket
        if self._is_1_5:
            return (
                f"a short side of {native.height}"
                if min(bucket.height, bucket.width) < native.height
                else None
            )
        same = (bucket.height, bucket.width) == (native.height, native.width)
        return None if same else f"{native.height}x{native.width} alone"

    def encode_texts(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, _ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        return [{"embeddings": each} for each in embeddings]  # Padding and all: the denoiser attends to it.

    def text_shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config["text_embed_dim"])}

    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return 0, vae.config.scaling_factor

    def vae_activation(self, bucket: Bucket) -> int:
        return int(
            min(bucket.frames, 9)
            * bucket.height
            * bucket.width
            * self.configs["vae"]["block_out_channels"][0]
        )

    def encode_picture(self, pipeline: Any, pixels: torch.Tensor, bucket: Bucket) -> Tensors:
        config, ((mean,), _) = pipeline.vae.config, self.posterior(pipeline.vae, pixels)
        return {"picture": mean.float() * config.scaling_factor ** (-1 if config.invert_scale_latents else 1)}

    def blocks(self, denoiser: Any) -> list[Any]:
        return list(denoiser.transformer_blocks)

    def objective(self) -> Objective:
        # The DPM scheduler that some checkpoints name has the same table.
        return DiscreteDiffusion(
            diffusers.CogVideoXDDIMScheduler.from_config(dict(self.configs["scheduler"]))
        )

    def shift(self, bucket: Bucket) -> float:
        return 1

    def padded(self, latent: torch.Tensor) -> torch.Tensor:
        """The pipeline discards padding from the front before it decodes."""
        return torch.cat([latent[:, :1]] * (-latent.shape[1] % self.geometry.patch[0]) + [latent], dim=1)

    def denoiser_arguments(self, denoiser: Any, inputs: Inputs, data: Data) -> dict[str, Any]:
        latents, (frames, height, width) = inputs.noisy, inputs.noisy.shape[2:]
        arguments = {"encoder_hidden_states": inputs.given["embeddings"], "timestep": inputs.timestep}
        if self.takes_pictures:
            picture = torch.nn.functional.pad(inputs.given["picture"], (0, 0, 0, 0, 0, frames - 1))
            latents = torch.cat([latents, picture], dim=1)

        def tables() -> Any:
            pipeline = diffusers.CogVideoXPipeline(None, None, None, denoiser, None)
            cell = pipeline.vae_scale_factor_spatial
            return pipeline._prepare_rotary_positional_embeddings(
                height * cell, width * cell, frames, latents.device
            )

        rotary = self.constant((frames, height, width, latents.device), tables) if self._is_rotary else None
        offset = latents.new_full((1,), 2.0) if self.config["ofs_embed_dim"] else None
        return arguments | {
            "hidden_states": latents.transpose(1, 2),
            "image_rotary_emb": rotary,
            "ofs": offset,
        }

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return prediction.transpose(1, 2)

    @property
    def _is_rotary(self) -> bool:
        return bool(self.config["use_rotary_positional_embeddings"])
