"""CogVideoX 1.0 (2B and 5B) and 1.5, text-to-video."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

from vft.spec import Bucket
from vft.spec.resolved import Data
from vft_trainer.families.base import Defaults, Family, Folders, Posterior, Tensors, nearest
from vft_trainer.training.objectives import DiscreteDiffusion, Objective


def _pipeline(**components: Any) -> Any:
    absent = dict.fromkeys(["tokenizer", "text_encoder", "vae", "transformer", "scheduler"])
    return diffusers.CogVideoXPipeline(**absent | components)


class CogVideoX(Family):
    name = "cogvideox"
    recipe = 1

    @property
    def _temporal_patch(self) -> int | None:
        """Set from 1.5 on."""
        return self.configs["transformer"].get("patch_size_t")

    @property
    def _cell(self) -> int:
        """The pixels along one side of a latent cell."""
        return 1 << (len(self.configs["vae"]["block_out_channels"]) - 1)

    @property
    def _sample_size(self) -> tuple[int, int]:
        config = self.configs["transformer"]
        return config["sample_height"] * self._cell, config["sample_width"] * self._cell

    @property
    def defaults(self) -> Defaults:
        # Some copies of 1.5 give 2400x2400 as their size, only to make their rotary tables large enough.
        height, width = map(min, self._sample_size, (768, 1360))
        return Defaults(
            bucket=Bucket(frames=self.configs["transformer"]["sample_frames"], height=height, width=width),
            fps=16 if self._temporal_patch else 8,
            text_tokens=self.configs["transformer"]["max_text_seq_length"],
            encoder_precision="bf16",
            lora_targets=("to_q", "to_k", "to_v", "to_out.0"),
        )

    def refusal(self, data: Data) -> str | None:
        fixed = not self.configs["transformer"].get("use_rotary_positional_embeddings")
        if fixed and data.text_tokens != self.defaults.text_tokens:
            return (
                f"data.textTokens must be {self.defaults.text_tokens}, which its position table is made for"
            )
        return None

    def warning(self, bucket: Bucket) -> str | None:
        native = self.defaults.bucket
        if self._temporal_patch:
            small = min(bucket.height, bucket.width) < native.height
            return f"a short side of {native.height}" if small else None
        same = (bucket.height, bucket.width) == (native.height, native.width)
        return None if same else f"{native.height}x{native.width} alone"

    def token_counter(self, folders: Folders) -> Callable[[str], int]:
        tokenizer = transformers.T5Tokenizer.from_pretrained(folders("tokenizer"))
        return lambda caption: len(tokenizer(caption, verbose=False).input_ids)

    def latent_values(self, bucket: Bucket) -> int:
        cells = ((bucket.frames - 1) // 4 + 1) * (bucket.height // self._cell) * (bucket.width // self._cell)
        return int(2 * self.configs["vae"]["latent_channels"] * cells)

    def text_values(self, tokens: int) -> int:
        return int(tokens * self.configs["transformer"]["text_embed_dim"])

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        patch = self._cell * self.configs["transformer"]["patch_size"]
        height, width = (nearest(side, multiple=patch) for side in (bucket.height, bucket.width))
        if self._temporal_patch:  # 1.5 cuts its positions from tables of the configured size.
            height, width = map(min, (height, width), self._sample_size)
        # The VAE also encodes 4n+1 frames, but decodes them to another number.
        return Bucket(frames=nearest(bucket.frames, multiple=8, plus=1), height=height, width=width)

    def text_encoder(
        self, folders: Folders, tokens: int, dtype: torch.dtype, device: torch.device
    ) -> Callable[[str], Tensors]:
        pipeline = _pipeline(
            tokenizer=transformers.T5Tokenizer.from_pretrained(folders("tokenizer")),
            text_encoder=transformers.T5EncoderModel.from_pretrained(
                folders("text_encoder"), dtype=dtype, use_safetensors=True
            ).to(device),
        )

        def encode(caption: str) -> Tensors:
            embeddings, _ = pipeline.encode_prompt(
                caption,
                do_classifier_free_guidance=False,
                max_sequence_length=tokens,
                device=device,
            )
            return {"embeddings": embeddings[0]}  # Padding and all: the denoiser attends to it.

        return encode

    def video_encoder(
        self, folders: Folders, dtype: torch.dtype, device: torch.device
    ) -> Callable[[torch.Tensor], Posterior]:
        vae = diffusers.AutoencoderKLCogVideoX.from_pretrained(
            folders("vae"), torch_dtype=dtype, use_safetensors=True
        ).to(device)

        def encode(pixels: torch.Tensor) -> Posterior:
            posterior = vae.encode(pixels[None]).latent_dist
            scale = vae.config.scaling_factor  # invert_scale_latents concerns only conditioning pictures.
            return Posterior(posterior.mean[0].float() * scale, posterior.std[0].float() * scale)

        return encode

    def denoiser_class(self) -> Any:
        return diffusers.CogVideoXTransformer3DModel

    def objective(self, folders: Folders) -> Objective:
        # The DPM scheduler that some checkpoints name has the same table.
        return DiscreteDiffusion(diffusers.CogVideoXDDIMScheduler.from_pretrained(folders("scheduler")))

    def arrange(self, latent: torch.Tensor) -> torch.Tensor:
        frames = latent.transpose(0, 1)
        # The pipeline discards padding from the front before it decodes.
        padding = -len(frames) % (self._temporal_patch or 1)
        return torch.cat([frames[:1]] * padding + [frames])

    def denoiser_arguments(
        self, denoiser: Any, noisy: torch.Tensor, timestep: torch.Tensor, text: Tensors
    ) -> dict[str, Any]:
        rotary = None
        if denoiser.config.use_rotary_positional_embeddings:
            _, frames, _, height, width = noisy.shape
            pipeline = _pipeline(transformer=denoiser)
            cell = pipeline.vae_scale_factor_spatial
            rotary = pipeline._prepare_rotary_positional_embeddings(
                height * cell, width * cell, frames, noisy.device
            )
        return {
            "hidden_states": noisy,
            "encoder_hidden_states": text["embeddings"],
            "timestep": timestep,
            "image_rotary_emb": rotary,
        }
