"""A tiny pipeline of the real classes for each variant, with the test's own ways in and out of its layout."""

import string
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import diffusers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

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


def qwen_vl():
    vocabulary = {piece: n for n, piece in enumerate(["<|endoftext|>", *sorted(ByteLevel.alphabet())])}
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    text = ENCODER | {"vocab_size": 257, "num_key_value_heads": 1, "rope_parameters": rope}
    text |= {"initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0}
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": WIDTH,
    }
    config = transformers.Qwen2_5_VLConfig(text_config=text, vision_config=vision)
    return {
        "tokenizer": transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[]),
        "text_encoder": transformers.Qwen2_5_VLForConditionalGeneration(config).eval(),
    }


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


def flow(**settings):
    return diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, **settings)


def cogvideox_i2v(*, invert=False, **settings):
    parts = toy_pipeline(in_channels=8, use_rotary_positional_embeddings=True, **settings).components
    parts["vae"].register_to_config(invert_scale_latents=invert)
    certain(parts["vae"].encoder.conv_out.conv, 4)
    return diffusers.CogVideoXImageToVideoPipeline(**parts)


def ltx(pipeline=diffusers.LTXPipeline):
    sizes = {"block_out_channels": [8] * 4, "layers_per_block": [1] * 5}
    vae = diffusers.AutoencoderKLLTXVideo(
        latent_channels=4, patch_size=1, **sizes, **{f"decoder_{name}": each for name, each in sizes.items()}
    )
    vae.latents_mean, vae.latents_std = (torch.tensor(each) for each in STATISTICS.values())
    certain(vae.encoder.conv_out.conv, 4)
    transformer = diffusers.LTXVideoTransformer3DModel(
        4,
        4,
        num_attention_heads=4,
        attention_head_dim=16,
        cross_attention_dim=64,
        num_layers=2,
        caption_channels=WIDTH,
    )
    return pipeline(scheduler=flow(base_shift=0.95, max_shift=2.05), vae=vae, transformer=transformer, **t5())


def wan(*, pictures=False, clip=False, ti2v=False, experts=False, **denoiser):
    parts = t5(transformers.UMT5EncoderModel)
    newer = {
        "is_residual": True,
        "in_channels": 12,
        "out_channels": 12,
        "patch_size": 2,
        "scale_factor_spatial": 16,
    }
    vae = diffusers.AutoencoderKLWan(
        base_dim=4, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **STATISTICS, **newer if ti2v else {}
    )
    unbiased(vae)
    certain(vae.quant_conv, 4)
    settings = {"num_attention_heads": 4, "attention_head_dim": 16, "ffn_dim": 128, "num_layers": 2}
    settings |= {"in_channels": 12 if pictures else 4, "out_channels": 4, "text_dim": WIDTH, "freq_dim": 32}
    if clip:
        settings |= {"image_dim": WIDTH, "added_kv_proj_dim": 64}
        config = transformers.CLIPVisionConfig(**ENCODER, image_size=16, patch_size=8)
        parts["image_encoder"] = transformers.CLIPVisionModelWithProjection(config).eval()
        parts["image_processor"] = transformers.CLIPImageProcessorPil(size=16, crop_size=16)
    for name in ("transformer", "transformer_2")[: 1 + experts]:
        parts[name] = diffusers.WanTransformer3DModel(**settings | denoiser)
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3
    )
    pipeline = diffusers.WanImageToVideoPipeline if pictures else diffusers.WanPipeline
    return pipeline(
        vae=vae,
        scheduler=scheduler,
        boundary_ratio=0.875 if experts else None,
        expand_timesteps=ti2v,
        **parts,
    )


def qwen():
    parts = qwen_vl()
    vae = diffusers.AutoencoderKLQwenImage(
        base_dim=4, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **STATISTICS
    )
    unbiased(vae)
    certain(vae.quant_conv, 4)
    transformer = diffusers.QwenImageTransformer2DModel(
        2,
        16,
        4,
        2,
        attention_head_dim=16,
        num_attention_heads=3,
        joint_attention_dim=WIDTH,
        axes_dims_rope=(4, 6, 6),
    )
    return diffusers.QwenImagePipeline(scheduler=flow(), vae=vae, transformer=transformer, **parts)


def longcat():
    parts, vae = qwen_vl(), picture_vae(16, shift_factor=0.1, scaling_factor=3)
    transformer = diffusers.LongCatImageTransformer2DModel(
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=80,
        num_attention_heads=1,
        joint_attention_dim=WIDTH,
        axes_dims_rope=[16, 32, 32],
    )
    return diffusers.LongCatImagePipeline(
        scheduler=flow(), vae=vae, transformer=transformer, text_processor=None, **parts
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


@dataclass(frozen=True)
class Layout:
    """Between batch, channels, frames, height and width, and what the pipeline calls `latents`."""

    pack: Callable = lambda pipeline, latents: latents
    unpack: Callable = lambda pipeline, latents, shape: latents


FRAMES_FIRST = Layout(lambda _, x: x.transpose(1, 2), lambda _, x, shape: x.transpose(1, 2))
TOKENS = Layout(lambda p, x: p._pack_latents(x), lambda p, x, shape: p._unpack_latents(x, *shape[2:]))
SQUARES = Layout(
    lambda p, x: p._pack_latents(x[:, :, 0], *x.shape[:2], *x.shape[3:]),
    lambda p, x, shape: p._unpack_latents(x, 8 * shape[3], 8 * shape[4], 8).reshape(shape),
)


@dataclass(frozen=True)
class Toy:
    build: Callable
    layout: Layout = field(default_factory=Layout)
    model: dict = field(default_factory=dict)
    bucket: tuple = (9, 32, 64)
    data: dict = field(default_factory=dict)


ROTARY = {"use_rotary_positional_embeddings": True}
V15 = {"patch_size_t": 2, "sample_height": 8, "sample_width": 8}
SHORT, I2V, STILL = {"textTokens": 16}, {"task": "imageToVideo"}, (1, 32, 64)
TOYS = {
    "CogVideoX 2B": Toy(toy_pipeline, FRAMES_FIRST),
    "CogVideoX 5B": Toy(partial(toy_pipeline, **ROTARY), FRAMES_FIRST),
    "CogVideoX 5B I2V": Toy(
        partial(cogvideox_i2v, use_learned_positional_embeddings=True), FRAMES_FIRST, bucket=(9, 32, 32)
    ),
    "CogVideoX 1.5": Toy(partial(toy_pipeline, **ROTARY, **V15), FRAMES_FIRST),
    "CogVideoX 1.5 I2V": Toy(partial(cogvideox_i2v, invert=True, ofs_embed_dim=32, **V15), FRAMES_FIRST),
    "LTX": Toy(ltx, TOKENS, data=SHORT),
    "LTX I2V": Toy(partial(ltx, diffusers.LTXImageToVideoPipeline), TOKENS),
    "Wan 2.1": Toy(wan, data=SHORT),
    "Wan 2.1 I2V": Toy(partial(wan, pictures=True, clip=True)),
    "Wan TI2V": Toy(partial(wan, ti2v=True)),
    "Wan TI2V I2V": Toy(partial(wan, ti2v=True), model=I2V, data=SHORT),
    "Wan A14B high": Toy(partial(wan, experts=True), model={"expert": "highNoise"}, data=SHORT),
    "Wan A14B I2V low": Toy(
        partial(wan, experts=True, pictures=True), model={"expert": "lowNoise"}, data=SHORT
    ),
    "Qwen-Image": Toy(qwen, SQUARES, bucket=STILL),
    "LongCat-Image": Toy(longcat, SQUARES, bucket=STILL),
    "ModelScope": Toy(modelscope, bucket=(3, 32, 32)),
}
ONE_OF_EACH = ["CogVideoX 1.5", "LTX", "Wan 2.1", "Qwen-Image", "LongCat-Image", "ModelScope"]
