"""The configurations of released models, where they differ from their classes' defaults. No weights."""

import diffusers

from vft.spec.resolved import resolve, with_gpus
from vft_trainer.families import family_for_pipeline
from vft_trainer.models.pin import completed
from vft_trainer.planning.context_parallel import fit_with_degree
from vft_trainer.planning.resolve import family_defaults

COG_5B = {"num_layers": 42, "num_attention_heads": 48, "use_rotary_positional_embeddings": True}
COG_15 = COG_5B | {
    "patch_size_t": 2,
    "sample_frames": 81,
    "sample_height": 96,
    "sample_width": 170,
    "patch_bias": False,
}
WAN_SMALL = {"num_layers": 30, "num_attention_heads": 12, "ffn_dim": 8960}
WAN_5B = {
    "num_layers": 30,
    "num_attention_heads": 24,
    "ffn_dim": 14336,
    "in_channels": 48,
    "out_channels": 48,
}
WAN_22_VAE = {"z_dim": 48, "base_dim": 160, "patch_size": 2, "scale_factor_spatial": 16}
PICTURE_VAE = {
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
}
VAES = {
    "cogvideox": diffusers.AutoencoderKLCogVideoX,
    "ltx": diffusers.AutoencoderKLLTXVideo,
    "wan": diffusers.AutoencoderKLWan,
    "qwen-image": diffusers.AutoencoderKLQwenImage,
}

# The pipeline, its parameters, and the settings of its denoiser, VAE and index.
RELEASED = {
    "zai-org/CogVideoX-2b": ("CogVideoXPipeline", 1_693_783_872, {}, {}, {}),
    "zai-org/CogVideoX-5b": ("CogVideoXPipeline", 5_570_283_072, COG_5B, {}, {}),
    "zai-org/CogVideoX-5b-I2V": (
        "CogVideoXImageToVideoPipeline",
        5_570_479_680,
        COG_5B | {"in_channels": 32, "use_learned_positional_embeddings": True},
        {},
        {},
    ),
    "zai-org/CogVideoX1.5-5B": ("CogVideoXPipeline", 5_570_676_352, COG_15, {}, {}),
    "Lightricks/LTX-Video": ("LTXPipeline", 1_923_385_472, {}, {}, {}),
    "Wan-AI/Wan2.1-T2V-1.3B-Diffusers": ("WanPipeline", 1_418_996_800, WAN_SMALL, {}, {}),
    "Wan-AI/Wan2.1-T2V-14B-Diffusers": ("WanPipeline", 14_288_491_584, {}, {}, {}),
    "Wan-AI/Wan2.2-I2V-A14B-Diffusers": (
        "WanImageToVideoPipeline",
        14_288_901_184,
        {"in_channels": 36},
        {},
        {"boundary_ratio": 0.9},
    ),
    "Wan-AI/Wan2.2-TI2V-5B-Diffusers": (
        "WanPipeline",
        4_999_787_712,
        WAN_5B,
        WAN_22_VAE,
        {"expand_timesteps": True},
    ),
    "Qwen/Qwen-Image": ("QwenImagePipeline", 20_430_401_088, {}, {}, {}),
    "meituan-longcat/LongCat-Image-Dev": (
        "LongCatImagePipeline",
        6_270_668_864,
        {"num_layers": 10, "num_single_layers": 20},
        PICTURE_VAE | {"latent_channels": 16},
        {},
    ),
    "ali-vilab/text-to-video-ms-1.7b": ("TextToVideoSDPipeline", 1_411_233_860, {}, PICTURE_VAE, {}),
}


def released_family(source, task=None, expert=None, **changes):
    pipeline, _, denoiser, vae, index = RELEASED[source]
    kind, index = family_for_pipeline(pipeline, source), index | {"_class_name": pipeline}
    configs = {
        "pipeline": index,
        "denoiser": completed(denoiser | changes, getattr(diffusers, kind.parts.denoiser.class_name)),
        "vae": completed(vae, VAES.get(kind.name, diffusers.AutoencoderKL)),
        "scheduler": completed({}, diffusers.FlowMatchEulerDiscreteScheduler),
    }
    return kind(configs, task, kind.denoiser_folder(index, expert))


def resolved(spec, **changes):
    """The family and the spec, as a scan would resolve them but for the layout."""
    family = released_family(spec.model.source, spec.model.task, spec.model.expert, **changes)
    return family, resolve(spec, family_defaults(spec, family.limits.defaults))


def planned(written, **changes):
    """The fit with which a first scan would end, on nodes of eight GPUs unless the spec says otherwise."""
    family, spec = resolved(with_gpus(written, written.compute.gpus_per_node or 8), **changes)
    fit = fit_with_degree(family, spec, written.train.zero)
    return fit.with_train(spec.train.but(zero=fit.choose_zero(written.train.zero)))
