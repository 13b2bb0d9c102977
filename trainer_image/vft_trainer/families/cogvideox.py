"""CogVideoX 1.0 (2B and 5B) and 1.5."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import diffusers
import torch
from diffusers.models.embeddings import get_3d_rotary_pos_embed

from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.families.base import Family, Parts
from vft_trainer.families.denoiser import Denoiser, DenoiserInput, TokenShare
from vft_trainer.families.encoders import TrainableTextEncoder, Vae
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.limits import Defaults, Limits
from vft_trainer.families.naming import Naming
from vft_trainer.families.objectives import DiscreteDiffusion, NoiseSchedule, Objective
from vft_trainer.families.part import Geometry, ModelConfig, Shapes, Tensors
from vft_trainer.families.tasks.base import LATENT, TrainingTask
from vft_trainer.families.tasks.image_to_video import ConcatenatedImageToVideo, PictureEncoder
from vft_trainer.families.tasks.text_to_video import TextToVideo

_NOISED_FRAMES = 4
"""The noise comes before the VAE, so the cache holds so many draws of it."""


def _takes_portraits(config: ModelConfig) -> bool:
    """Whether the model takes portraits. CogVideoX's makers allow that only in 1.5's image-to-video model."""
    is_1_5 = config.denoiser["patch_size_t"] is not None
    return is_1_5 and bool(config.denoiser["in_channels"] > config.vae["latent_channels"])


class CogVideoXTextEncoder(TrainableTextEncoder):
    def encode(self, pipeline: Any, captions: list[str], tokens: int) -> list[Tensors]:
        embeddings, _ = pipeline.encode_prompt(
            captions, do_classifier_free_guidance=False, max_sequence_length=tokens
        )
        # The padding stays, since the denoiser attends to it.
        return [{"embeddings": embedding} for embedding in embeddings]

    def shapes(self, tokens: int) -> Shapes:
        return {"embeddings": (tokens, self.config.denoiser["text_embed_dim"])}


class CogVideoXVae(Vae):
    def normalisation(self, vae: Any) -> tuple[Any, Any]:
        return 0, vae.config.scaling_factor

    def largest_activation(self, bucket: Bucket) -> int:
        pixels = min(bucket.frames, 9) * bucket.height * bucket.width
        return int(pixels * self.config.vae["block_out_channels"][0])


class CogVideoXFirstFrameEncoder(PictureEncoder):
    def latent(self, pipeline: Any, pixels: torch.Tensor) -> torch.Tensor:
        config = pipeline.vae.config
        (mean,), _ = self.vae.posterior(pipeline.vae, pixels)
        return torch.mul(mean.float(), config.scaling_factor ** (-1 if config.invert_scale_latents else 1))


class CogVideoXNoisedFrameEncoder(CogVideoXFirstFrameEncoder):
    """Adds the makers' noise to the pixels, whose standard deviation is exp(N(-3, 0.5 ** 2))."""

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        (pixels,) = inputs.values()
        generator = torch.Generator().manual_seed(zlib.crc32(pixels.float().cpu().numpy().tobytes()))
        spreads = (0.5 * torch.randn(_NOISED_FRAMES, generator=generator) - 3).exp()
        noises = (spread * torch.randn(pixels.shape, generator=generator) for spread in spreads)
        return {
            LATENT: torch.cat([self.latent(pipeline, pixels + noise.to(pixels)) for noise in noises], dim=1)
        }

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        channels, _, height, width = self.vae.geometry.latent(bucket)
        return {LATENT: (channels, _NOISED_FRAMES, height, width)}


class CogVideoXDenoiser(Denoiser):
    class_name = "CogVideoXTransformer3DModel"
    switches = ("use_rotary_positional_embeddings", "use_learned_positional_embeddings")
    self_attention = "attn1"
    has_joint_text = True

    def blocks(self, module: Any) -> list[Any]:
        return list(module.transformer_blocks)

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        config = self.config.denoiser
        frames, height, width = batch.latents.shape[2:]
        device = batch.latents.device

        def tables() -> Any:
            if config["patch_size_t"]:  # The pipeline cuts the same values from tables that may be too small.
                grid = (height // config["patch_size"], width // config["patch_size"])
                size, length = config["attention_head_dim"], frames // config["patch_size_t"]
                return get_3d_rotary_pos_embed(
                    size, None, grid, length, grid_type="slice", max_size=grid, device=device
                )
            pipeline = diffusers.CogVideoXPipeline(None, None, None, module, None)
            cell = pipeline.vae_scale_factor_spatial
            return pipeline._prepare_rotary_positional_embeddings(height * cell, width * cell, frames, device)

        is_rotary = config["use_rotary_positional_embeddings"]
        return {
            "hidden_states": batch.latents.transpose(1, 2),
            "encoder_hidden_states": batch.text["embeddings"],
            "timestep": batch.timestep,
            "image_rotary_emb": self.constant((frames, height, width, device), tables) if is_rotary else None,
            "ofs": batch.latents.new_full((1,), 2.0) if config["ofs_embed_dim"] else None,
        }

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return prediction.transpose(1, 2)

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        tables = arguments["image_rotary_emb"]
        return {"image_rotary_emb": tables and tuple(table[share.video] for table in tables)}


class CogVideoXLimits(Limits):
    frame_multiple = 8
    """The VAE also encodes 4n+1 frames, but decodes them to another number."""

    @property
    def defaults(self) -> Defaults:
        config = self.config.denoiser
        # Some copies of 1.5 give 2400x2400 as their size, only to make their rotary tables large enough.
        height, width = map(min, self._table_size, (768, 1360))
        bucket = Bucket(frames=config["sample_frames"], height=height, width=width)
        return Defaults(bucket, 16 if self._is_1_5 else 8, config["max_text_seq_length"], timesteps="uniform")

    def nearest_bucket(self, bucket: Bucket) -> Bucket:
        if self.config.denoiser["use_learned_positional_embeddings"]:
            return self.defaults.bucket  # At another length it silently drops its table.
        valid = super().nearest_bucket(bucket)
        if not self._is_1_5:
            return valid
        largest = (max(self._table_size),) * 2 if _takes_portraits(self.config) else self._table_size
        height, width = map(min, (valid.height, valid.width), largest)
        return valid.but(height=height, width=width)

    def refusal(self, data: Data) -> str | None:
        config = self.config.denoiser
        has_table = (
            config["use_learned_positional_embeddings"] or not config["use_rotary_positional_embeddings"]
        )
        return self._unless_default_tokens(data, "to fit its table of positions") if has_table else None

    def warning(self, bucket: Bucket) -> str | None:
        native = self.defaults.bucket
        if self._is_1_5:
            is_smaller = min(bucket.height, bucket.width) < native.height
            return f"a short side of {native.height}" if is_smaller else None
        is_native = (bucket.height, bucket.width) == (native.height, native.width)
        return None if is_native else f"{native.height}x{native.width} alone"

    @property
    def _is_1_5(self) -> bool:
        return self.config.denoiser["patch_size_t"] is not None

    @property
    def _table_size(self) -> tuple[int, int]:
        """The height and width at which its tables of positions end."""
        config = self.config.denoiser
        return config["sample_height"] * self.geometry.cell, config["sample_width"] * self.geometry.cell


class CogVideoXNoise(NoiseSchedule):
    def objective(self) -> Objective:
        # The DPM scheduler that some models name has the same table.
        return DiscreteDiffusion(diffusers.CogVideoXDDIMScheduler.from_config(dict(self.config.scheduler)))

    def shift(self, bucket: Bucket) -> float:
        return 1


def allow_portraits(pipeline: Any) -> None:
    """The pipeline's tables of positions end at the size in the configuration, which may be a landscape's."""
    side = max(pipeline.transformer.config.sample_height, pipeline.transformer.config.sample_width)
    pipeline.transformer.register_to_config(sample_height=side, sample_width=side)


class CogVideoXExport(ExportFormat):
    comfyui = Naming(
        {
            "transformer_blocks": "blocks",
            **{f"attn1.to_{letter}": letter for letter in "qkv"},
            **{f"attn1.norm_{letter}": f"norm_{letter}" for letter in "qk"},
            "attn1.to_out.0": "attn_out",
            "ff.net.0.proj": "ff_proj",
            "ff.net.2": "ff_out",
            **{
                f"{kind}_embedding.linear_{n}": f"{kind}_embedding_linear_{n}"
                for kind in ("time", "ofs")
                for n in "12"
            },
        }
    )

    def adjustments(self) -> list[Callable[[Any], None]]:
        return [allow_portraits] if _takes_portraits(self.config) else []


class CogVideoX(Family):
    name = "cogvideox"
    pipelines = ("CogVideoXPipeline", "CogVideoXImageToVideoPipeline")
    parts = Parts(
        CogVideoXTextEncoder,
        CogVideoXVae,
        CogVideoXDenoiser,
        CogVideoXLimits,
        CogVideoXNoise,
        CogVideoXExport,
    )

    def _geometry(self) -> Geometry:
        vae = self.config.vae
        patch = (self.config.denoiser["patch_size_t"] or 1, self.config.denoiser["patch_size"])
        return Geometry(vae["latent_channels"], 1 << (len(vae["block_out_channels"]) - 1), 4, patch)

    def _tasks(self) -> list[TrainingTask]:
        if self.config.denoiser["in_channels"] <= self.geometry.channels:
            return [TextToVideo("CogVideoXPipeline")]
        encoder = CogVideoXFirstFrameEncoder(self.vae)
        noised = CogVideoXNoisedFrameEncoder(self.vae)
        return [ConcatenatedImageToVideo("CogVideoXImageToVideoPipeline", encoder, noised=noised)]
