"""A CogVideoX pipeline of the real classes, small enough to train in seconds, with random weights."""

import string
from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

FRAMES = 9
SIDE = 32
FPS = 8
TEXT_LENGTH = 8
WORDS = ("a", "red", "blue", "green", "square", "disc", "slides", "falls", "right", "down")
ALL_LINEAR_LAYERS = ("to_q", "to_k", "to_v", "to_out.0", "proj", "net.2", "linear", "text_proj", "proj_out")


def toy_pipeline(**transformer_settings: Any) -> Any:
    torch.manual_seed(0)
    pieces = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
    pieces += [(f"▁{word}", -1.0) for word in WORDS] + [(c, -9.0) for c in f"▁{string.ascii_lowercase}"]
    text_config = transformers.T5Config(
        vocab_size=len(pieces), d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4
    )
    vae = diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(8, 16, 32, 32),
        latent_channels=4,
        layers_per_block=1,
        norm_num_groups=4,
        sample_height=SIDE,
        sample_width=SIDE,
        scaling_factor=3.3,  # Gives latents of about unit size, as in a released model.
    )
    with torch.no_grad():  # A trained VAE is nearly certain of its latents, and a new one is not.
        vae.encoder.conv_out.conv.weight[4:] = 0
        vae.encoder.conv_out.conv.bias[4:] = -12
    settings = {
        "num_layers": 2,
        "num_attention_heads": 4,
        "attention_head_dim": 16,
        "in_channels": 4,
        "out_channels": 4,
        "time_embed_dim": 32,
        "text_embed_dim": text_config.d_model,
        "max_text_seq_length": TEXT_LENGTH,
        "sample_frames": FRAMES,
        "sample_height": SIDE // 8,
        "sample_width": SIDE // 8,
    }
    return diffusers.CogVideoXPipeline(
        tokenizer=transformers.T5Tokenizer(vocab=pieces, extra_ids=0),
        text_encoder=transformers.T5EncoderModel(text_config).eval(),
        vae=vae,
        transformer=diffusers.CogVideoXTransformer3DModel(**settings | transformer_settings),
        scheduler=diffusers.CogVideoXDDIMScheduler(
            prediction_type="v_prediction",
            rescale_betas_zero_snr=True,
            snr_shift_scale=1.0,
            timestep_spacing="trailing",
            clip_sample=False,
        ),
    )


def fit_vae(
    vae: Any, clips: torch.Tensor, *, steps: int, on_step: Callable[[int], None] = lambda done: None
) -> None:
    """Teaches the VAE these clips (in [-1, 1], channels before frames), as a released one knows any.

    `on_step` is told the number of steps that are done.
    """
    optimizer = torch.optim.Adam(vae.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        latents = vae.encode(clips).latent_dist.mean
        # With noise on its latents, the decoder learns to forgive the denoiser's small errors.
        decoded = vae.decode(latents + 0.1 * latents.std().detach() * torch.randn_like(latents)).sample
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(decoded, clips).backward()
        optimizer.step()
        schedule.step()
        on_step(step + 1)
    with torch.no_grad():
        vae.register_to_config(scaling_factor=1 / vae.encode(clips).latent_dist.mean.std().item())
