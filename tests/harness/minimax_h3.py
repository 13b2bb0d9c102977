"""A tiny MiniMax-H3: the released configuration and index, with only the sizes changed."""

import json
import math
from zlib import crc32

import diffusers
import torch
import transformers

from tests.harness.released import H3, RELEASED
from tests.harness.toy_pipelines import ENCODER, STATISTICS, WIDTH, byte_tokenizer, certain, unbiased
from tests.harness.toy_pipelines import Qwen2VLProcessor as Processor

CLASSES = {
    "text_encoder": ["transformers", "Qwen3VLForConditionalGeneration"],
    "tokenizer": ["transformers", "Qwen2TokenizerFast"],
    "processor": ["transformers", "Qwen3VLProcessor"],
    "vae": ["diffusers", "AutoencoderKLMiniMaxH3"],
    "audio_vae": ["diffusers", "AutoencoderKLMiniMaxH3Audio"],
    "transformer": ["diffusers", "MiniMaxH3Transformer3DModel"],
    "transformer_ref": ["diffusers", "MiniMaxH3Transformer3DModel"],
    "scheduler": ["diffusers", "MiniMaxH3Scheduler"],
    "audio_scheduler": ["diffusers", "MiniMaxH3Scheduler"],
}
DENOISER = {"num_attention_heads": 4, "attention_head_dim": 16, "hidden_size": 48, "ffn_dim": 64}
DENOISER |= {"num_layers": 2, "in_channels": 4, "audio_in_channels": 4, "text_dim": WIDTH, "freq_dim": 32}
DENOISER |= {"time_embed_hidden_dim": 32, "time_embed_dim": 16, "rope_freq_dim": 2}
VAE = {"latent_channels": 4, "block_out_channels": [4, 4, 4, 8, 8, 8], "layers_per_block": 1}
VAE |= {"norm_num_groups": 2, "decoder_num_layers": 1, "decoder_num_attention_heads": 1}
VAE |= {"decoder_attention_head_dim": 16, "spatial_downsample_factors": [2, 2, 2, 1, 1, 1]}
AUDIO_VAE = {"encoder_dim": 2, "latent_dim": 16, "latent_channels": 4, "num_attention_heads": 2}
AUDIO_VAE |= {"decoder_dim": 128, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1]]}
_MARKS = {"vision_start": "vision_start", "vision_end": "vision_end", "image": "image_pad"}
_MARKS |= {"video": "video_pad"}


def qwen3_vl(text=None, vision=None):
    """Has one layer after the 50th, which is the one that is read. `text` and `vision` are other sizes."""
    tokenizer = byte_tokenizer(*(f"<|{mark}|>" for mark in _MARKS.values()))
    ids = {
        f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for name, mark in _MARKS.items()
    }
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [4, 2, 2], "rope_theta": 5e6}
    tiny = ENCODER | {"num_hidden_layers": 51, "num_key_value_heads": 1, "head_dim": 16}
    tiny |= {"intermediate_size": 8, "initializer_range": 0.05, "vocab_size": len(tokenizer)}
    seeing = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    seeing |= {"out_hidden_size": WIDTH, "deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    config = transformers.Qwen3VLConfig(
        text_config=tiny | {"rope_parameters": rope} | (text or {}), vision_config=vision or seeing, **ids
    )
    size = {"shortest_edge": 32 * 32, "longest_edge": 4096 * 4096}
    pictures = transformers.Qwen2VLImageProcessorPil(patch_size=16, size=size)
    return {
        "tokenizer": tokenizer,
        "processor": Processor(pictures, tokenizer),
        "text_encoder": transformers.Qwen3VLForConditionalGeneration(config).eval(),
    }


def components():
    torch.manual_seed(0)
    model = RELEASED[H3]
    vae = model.build("vae", **VAE, **STATISTICS)
    unbiased(vae)
    certain(vae.quant_conv, 4)
    audio_vae = model.build("audio_vae", **AUDIO_VAE, **STATISTICS)
    unbiased(audio_vae)
    return qwen3_vl() | {
        "vae": vae,
        "audio_vae": audio_vae,
        "transformer": model.build("denoiser", **DENOISER),
        "scheduler": model.build("scheduler"),
        "audio_scheduler": model.build("audio_scheduler"),
    }


def save_model(folder):
    """As a download of the released repository, whose index points at the Hub, without transformer_ref/."""
    for name, component in components().items():
        component.save_pretrained(folder / name)
    write_index(folder)
    return folder


def write_index(folder, repository=H3, **changes):
    """`changes` are to the index's own settings, or to where it says that a component is."""
    index = {"_class_name": "MiniMaxH3ModularPipeline", "_blocks_class_name": "MiniMaxH3Blocks"}
    for name, kind in CLASSES.items():
        where = {"type_hint": kind, "pretrained_model_name_or_path": repository, "subfolder": name}
        index[name] = [*kind, where | {"variant": None, "revision": None} | changes.pop(name, {})]
    for file in ("model_index.json", "modular_model_index.json"):
        (folder / file).write_text(json.dumps(index | changes))


def stock_pipeline(folder):
    """As diffusers itself loads it, and with none of the family's adjustments but that to its lengths."""
    from vft_trainer.families.minimax_h3 import allow_any_length
    from vft_trainer.families.qwen_vl import load_processor

    pipeline = diffusers.ModularPipeline.from_pretrained(str(folder))
    pipeline.load_components([name for name in CLASSES if name not in {"processor", "transformer_ref"}])
    pipeline.update_components(processor=load_processor(folder / "processor"))
    pipeline.set_progress_bar_config(disable=True)
    allow_any_length(pipeline)
    return pipeline


def drawn(module):
    """The module with weights that depend on their names alone, so that another program can be given them."""
    for name, parameter in module.named_parameters():
        values = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(crc32(name.encode())))
        parameter.data = values / values[0].numel() ** 0.5 if values.dim() > 1 else 0.5 + 0.2 * values
    return module.eval().requires_grad_(False)


def wave(*shape):
    """Values in [-1, 1] without a pattern along any axis."""
    return (torch.arange(math.prod(shape), dtype=torch.float64) ** 1.3).sin().float().view(shape)
