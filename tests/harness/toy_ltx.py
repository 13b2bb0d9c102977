"""Tiny pipelines of LTX-2.3 and 2.5: their released configurations, with only the sizes changed."""

import diffusers
import transformers
from diffusers.pipelines.ltx2.vocoder import LTX2VocoderWithBWE

from tests.harness.released import RELEASED
from tests.harness.released_ltx import for_both
from tests.harness.toy_pipelines import ENCODER, LTX_SIZES, NARROW, WIDTH, ltx2, with_statistics


def ltx_23():
    return _newer(RELEASED["diffusers/LTX-2.3-Diffusers"])


def ltx_25():
    pipeline = _newer(RELEASED["Lightricks/LTX-2.5-Diffusers"])
    pipeline.transformer.keyframes_abs_pos_embedding.data.normal_()  # It starts as zeros.
    text = ENCODER | {"vocab_size": len(pipeline.tokenizer), "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.Gemma4UnifiedConfig(text_config=text | {"initializer_range": 0.2})
    gemma = transformers.Gemma4UnifiedForConditionalGeneration(config).eval()
    return diffusers.LTX2Pipeline(**pipeline.components | {"text_encoder": gemma})


def _newer(model):
    """With the text encoder and the audio VAE of the tiny LTX-2, and its sizes."""
    earlier = ltx2()
    sizes = (
        "in_channels",
        "out_channels",
        "num_attention_heads",
        "attention_head_dim",
        "cross_attention_dim",
    )
    audio = {f"audio_{name}": earlier.transformer.config[f"audio_{name}"] for name in sizes}
    connectors = for_both(
        connector_num_attention_heads=4, connector_num_layers=1, connector_num_learnable_registers=8
    )
    connectors |= {"video_connector_attention_head_dim": 16, "video_hidden_dim": 64}
    connectors |= {"audio_connector_attention_head_dim": 8, "audio_hidden_dim": 32}
    vae = NARROW | {"decoder_block_out_channels": [8, 16, 16, 32], "decoder_layers_per_block": [1] * 5}
    vocoder = {
        "in_channels": 32,
        "resnet_kernel_sizes": [3],
        "resnet_dilations": [[1]],
        "hidden_channels": 64,
    }
    vocoder |= {f"bwe_{name}": value for name, value in vocoder.items()}
    parts = {
        "vae": with_statistics(model.build("vae", **vae, block_out_channels=[8] * 4)),
        "connectors": model.build("connectors", caption_channels=WIDTH, text_proj_in_factor=3, **connectors),
        "transformer": model.build("denoiser", **LTX_SIZES, **audio, vae_scale_factors=(8, 8, 8)),
        "vocoder": LTX2VocoderWithBWE(**vocoder, num_mel_channels=16),
    }
    return diffusers.LTX2Pipeline(**earlier.components | parts)
