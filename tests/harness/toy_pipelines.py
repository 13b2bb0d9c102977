"""Tiny random pipelines of the real classes: released configurations, with only their sizes changed."""

import string
from pathlib import Path

import diffusers
import torch
import transformers
from diffusers.pipelines.ltx2.vocoder import LTX2Vocoder
from tokenizers.pre_tokenizers import ByteLevel

from tests.harness.released import RELEASED
from vft_trainer.commands.toy.model import toy_pipeline

WIDTH = 32
ENCODER = {"hidden_size": WIDTH, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
STATISTICS = {"latents_mean": [0.1, -0.2, 0.05, 0], "latents_std": [0.3, 0.5, 0.2, 0.4]}


def certain(convolution, channels):
    """A trained VAE is nearly certain of its latents, and a new one is not."""
    convolution.weight.data[channels:] = 0
    convolution.bias.data[channels:] = -30


def unbiased(vae):
    """In so narrow a VAE the random biases would drown the picture."""
    for name, parameter in vae.named_parameters():
        if name.endswith("bias"):
            parameter.data.zero_()


def t5(encoder=transformers.T5EncoderModel):
    parts = toy_pipeline()
    settings = {"d_model": WIDTH, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    config = encoder.config_class(vocab_size=len(parts.tokenizer), **settings)
    return {"tokenizer": parts.tokenizer, "text_encoder": encoder(config).eval()}


def byte_tokenizer(*special):
    vocabulary = {piece: n for n, piece in enumerate(["<|endoftext|>", *sorted(ByteLevel.alphabet())])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_special_tokens({"additional_special_tokens": list(special)})
    return tokenizer


def qwen_text(tokenizer):
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    text = ENCODER | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "rope_parameters": rope}
    return text | {"initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0}


def qwen_vl(*, sees=False):
    marks = {
        "vision_start": "vision_start",
        "vision_end": "vision_end",
        "image": "image_pad",
        "video": "video_pad",
    }
    tokenizer = byte_tokenizer(*(f"<|{mark}|>" for mark in marks.values() if sees))
    ids = {
        f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>")
        for name, mark in marks.items()
        if sees
    }
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": WIDTH,
    }
    config = transformers.Qwen2_5_VLConfig(text_config=qwen_text(tokenizer), vision_config=vision, **ids)
    return {
        "tokenizer": tokenizer,
        "text_encoder": transformers.Qwen2_5_VLForConditionalGeneration(config).eval(),
    }


class Qwen2VLProcessor(transformers.Qwen2VLProcessor):
    """Saves the files of a released one, with those of the part that cannot be built without torchvision."""

    __module__ = transformers.Qwen2VLProcessor.__module__

    def __init__(self, image_processor, tokenizer):
        super().__init__(image_processor, tokenizer)

    def save_pretrained(self, folder):
        self.tokenizer.save_pretrained(folder)
        self.image_processor.save_pretrained(folder)
        Path(folder, "video_preprocessor_config.json").write_text(
            '{"video_processor_type": "Qwen2VLVideoProcessor"}'
        )


def processor(tokenizer):
    return Qwen2VLProcessor(transformers.Qwen2VLImageProcessorPil(), tokenizer)


def picture_vae(channels, **settings):
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[8, 8, 16, 16],
        norm_num_groups=4,
        latent_channels=channels,
        **settings,
    )
    certain(vae.quant_conv, channels)
    return vae


def cogvideox_i2v(*, invert=False, **settings):
    parts = toy_pipeline(in_channels=8, use_rotary_positional_embeddings=True, **settings).components
    parts["vae"].register_to_config(invert_scale_latents=invert)
    certain(parts["vae"].encoder.conv_out.conv, 4)
    return diffusers.CogVideoXImageToVideoPipeline(**parts)


def with_statistics(vae):
    vae.latents_mean, vae.latents_std = (torch.tensor(each) for each in STATISTICS.values())
    certain(vae.encoder.conv_out.conv, 4)
    return vae


LTX_SIZES = {"in_channels": 4, "out_channels": 4, "num_attention_heads": 4, "attention_head_dim": 16}
LTX_SIZES |= {"cross_attention_dim": 64, "num_layers": 2, "caption_channels": WIDTH}
NARROW = {"latent_channels": 4, "patch_size": 1, "spatial_compression_ratio": 8, "layers_per_block": [1] * 5}
NARROW |= {"decoder_block_out_channels": [8, 16, 32], "decoder_layers_per_block": [1] * 4}


def ltx(source="Lightricks/LTX-Video", pipeline=diffusers.LTXPipeline):
    model = RELEASED[source]
    sizes = {"block_out_channels": [8] * 4, "layers_per_block": [1] * 5}
    sizes |= {f"decoder_{name}": each for name, each in sizes.items()} | {
        "latent_channels": 4,
        "patch_size": 1,
    }
    vae = model.build("vae", **NARROW | {"block_out_channels": [8] * 5} if model.vae else sizes)
    transformer = model.build("denoiser", **LTX_SIZES)
    return pipeline(
        scheduler=model.build("scheduler"), vae=with_statistics(vae), transformer=transformer, **t5()
    )


def ltx2():
    model = RELEASED["Lightricks/LTX-2"]
    tokenizer = byte_tokenizer()
    text = ENCODER | {
        "vocab_size": len(tokenizer),
        "num_key_value_heads": 1,
        "head_dim": 16,
        "initializer_range": 0.2,
    }
    gemma = transformers.Gemma3Config(
        text_config=text, vision_config=ENCODER | {"image_size": 16, "patch_size": 8}, mm_tokens_per_image=4
    )
    connectors = {
        "num_attention_heads": 2,
        "attention_head_dim": 16,
        "num_layers": 1,
        "num_learnable_registers": 8,
    }
    connectors = {
        f"{kind}_connector_{name}": each for name, each in connectors.items() for kind in ("video", "audio")
    }
    audio_vae = model.build(
        "audio_vae", base_channels=8, latent_channels=2, mel_bins=16, ch_mult=(1, 1, 1), num_res_blocks=1
    )
    audio_vae.latents_mean, audio_vae.latents_std = (torch.tensor(each * 2) for each in STATISTICS.values())
    audio = {"audio_in_channels": 8, "audio_out_channels": 8, "audio_num_attention_heads": 4}
    audio |= {"audio_attention_head_dim": 8, "audio_cross_attention_dim": 32, "vae_scale_factors": (8, 8, 8)}
    return diffusers.LTX2Pipeline(
        scheduler=model.build("scheduler"),
        vae=with_statistics(model.build("vae", **NARROW, block_out_channels=[8] * 4)),
        audio_vae=audio_vae,
        text_encoder=transformers.Gemma3ForConditionalGeneration(gemma).eval(),
        tokenizer=tokenizer,
        connectors=model.build("connectors", caption_channels=WIDTH, text_proj_in_factor=3, **connectors),
        transformer=model.build("denoiser", **LTX_SIZES, **audio),
        vocoder=LTX2Vocoder(32, 32, resnet_kernel_sizes=[3], resnet_dilations=[[1]]),
    )


def wan(source="Wan-AI/Wan2.1-T2V-14B-Diffusers", **denoiser):
    model = RELEASED[source]
    parts = t5(transformers.UMT5EncoderModel)
    vae = model.build("vae", base_dim=4, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **STATISTICS)
    unbiased(vae)
    certain(vae.quant_conv, 4)
    sizes = {"num_attention_heads": 4, "attention_head_dim": 16, "ffn_dim": 128, "num_layers": 2}
    sizes |= {"in_channels": 4, "out_channels": 4, "text_dim": WIDTH, "freq_dim": 32}
    sizes |= {"in_channels": 12} if model.pipeline == "WanImageToVideoPipeline" else {}
    sizes |= {"vace_layers": [0, 1], "vace_in_channels": 72} if model.pipeline == "WanVACEPipeline" else {}
    sizes |= {"pos_embed_seq_len": 10} if "pos_embed_seq_len" in model.denoiser else {}
    if "image_dim" in model.denoiser:
        sizes |= {"image_dim": WIDTH, "added_kv_proj_dim": 64}
        config = transformers.CLIPVisionConfig(**ENCODER, image_size=16, patch_size=8)
        parts["image_encoder"] = transformers.CLIPVisionModelWithProjection(config).eval()
        parts["image_processor"] = transformers.CLIPImageProcessorPil(size=16, crop_size=16)
    for name in ("transformer", "transformer_2")[: 1 + ("boundary_ratio" in model.index)]:
        parts[name] = model.build("denoiser", **sizes | denoiser)
    return getattr(diffusers, model.pipeline)(
        vae=vae, scheduler=model.build("scheduler"), **model.index, **parts
    )


def hunyuan(task):
    model = RELEASED[f"hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_{task}"]
    tokenizer = byte_tokenizer()
    # As the released one, it takes 108 tokens before the caption.
    tokenizer.chat_template = "{{ messages[0].content[:108] }}{{ messages[1].content }}{{ eos_token }}"
    config = transformers.Qwen2_5_VLTextConfig(**qwen_text(tokenizer) | {"num_hidden_layers": 3})
    glyphs = transformers.T5Config(vocab_size=384, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    vae = model.build(
        "vae",
        latent_channels=4,
        block_out_channels=[8] * 4,
        layers_per_block=1,
        spatial_compression_ratio=8,
        scaling_factor=3,
    )
    unbiased(vae)
    certain(vae.encoder.conv_out.conv, 4)
    sizes = {
        "in_channels": 9,
        "out_channels": 4,
        "num_attention_heads": 4,
        "attention_head_dim": 16,
        "num_layers": 2,
    }
    sizes |= {
        "num_refiner_layers": 1,
        "text_embed_dim": WIDTH,
        "text_embed_2_dim": 16,
        "image_embed_dim": WIDTH,
    }
    parts = {}
    if task == "i2v":
        vision = transformers.SiglipVisionConfig(**ENCODER, image_size=16, patch_size=8)
        parts["image_encoder"] = transformers.SiglipVisionModel(vision).eval()
        parts["feature_extractor"] = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    return getattr(diffusers, model.pipeline)(
        text_encoder=transformers.Qwen2_5_VLTextModel(config).eval(),
        tokenizer=tokenizer,
        text_encoder_2=transformers.T5EncoderModel(glyphs).eval(),
        tokenizer_2=transformers.ByT5Tokenizer(),
        transformer=model.build("denoiser", **sizes, rope_axes_dim=(4, 6, 6), target_size=32),
        vae=vae,
        scheduler=model.build("scheduler"),
        guider=model.build("guider"),
        **parts,
    )


def qwen(source="Qwen/Qwen-Image"):
    model = RELEASED[source]
    parts = qwen_vl(sees="Edit" in source)
    parts |= {"processor": processor(parts["tokenizer"])} if "Edit" in source else {}
    vae = model.build("vae", base_dim=4, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **STATISTICS)
    unbiased(vae)
    certain(vae.quant_conv, 4)
    sizes = {
        "in_channels": 16,
        "out_channels": 4,
        "num_layers": 2,
        "attention_head_dim": 16,
        "num_attention_heads": 3,
    }
    transformer = model.build("denoiser", **sizes, joint_attention_dim=WIDTH, axes_dims_rope=(4, 6, 6))
    return getattr(diffusers, model.pipeline)(
        scheduler=model.build("scheduler"), vae=vae, transformer=transformer, **parts
    )


def longcat(source="meituan-longcat/LongCat-Image-Dev"):
    model = RELEASED[source]
    parts, vae = qwen_vl(sees="Edit" in source), picture_vae(16, shift_factor=0.1, scaling_factor=3)
    parts["text_processor"] = processor(parts["tokenizer"]) if "Edit" in source else None
    sizes = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 80, "num_attention_heads": 1}
    transformer = model.build("denoiser", **sizes, joint_attention_dim=WIDTH, axes_dims_rope=[16, 32, 32])
    return getattr(diffusers, model.pipeline)(
        scheduler=model.build("scheduler"), vae=vae, transformer=transformer, **parts
    )


def modelscope():
    pieces = [
        "<|startoftext|>",
        "<|endoftext|>",
        *(c + end for c in string.ascii_lowercase for end in ("", "</w>")),
    ]
    config = transformers.CLIPTextConfig(**ENCODER, vocab_size=len(pieces), bos_token_id=0, eos_token_id=1)
    unet = diffusers.UNet3DConditionModel(
        down_block_types=("CrossAttnDownBlock3D", "DownBlock3D"),
        up_block_types=("UpBlock3D", "CrossAttnUpBlock3D"),
        block_out_channels=(32, 32),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=WIDTH,
        attention_head_dim=8,
    )
    return diffusers.TextToVideoSDPipeline(
        vae=picture_vae(4, scaling_factor=3),
        text_encoder=transformers.CLIPTextModel(config).eval(),
        tokenizer=transformers.CLIPTokenizer(
            vocab={p: n for n, p in enumerate(pieces)}, merges=[], model_max_length=77
        ),
        unet=unet,
        scheduler=diffusers.DDIMScheduler(
            beta_schedule="scaled_linear",
            beta_start=0.00085,
            beta_end=0.012,
            clip_sample=False,
            timestep_spacing="trailing",
        ),
    )
