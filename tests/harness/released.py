"""The configurations of released models, where they differ from their classes' defaults. No weights.

They are from published copies, or from the scripts with which diffusers converted the models.
"""

from dataclasses import dataclass, field, replace

import diffusers

from tests.harness.released_ltx import LTX_23, LTX_25
from vft.spec.resolved import resolve, with_gpus
from vft_trainer.families import family_for_pipeline
from vft_trainer.models.pin import completed
from vft_trainer.planning.context_parallel import fit_with_degree
from vft_trainer.planning.resolve import family_defaults


@dataclass(frozen=True)
class Released:
    pipeline: str
    parameters: int
    """Of its denoiser."""
    vae_class: str
    scheduler_class: str = "FlowMatchEulerDiscreteScheduler"
    denoiser: dict = field(default_factory=dict)
    vae: dict = field(default_factory=dict)
    scheduler: dict = field(default_factory=dict)
    index: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)
    """Classes and settings, by component."""

    def but(self, parameters=None, **changes):
        merged = {
            name: getattr(self, name) | each for name, each in changes.items() if isinstance(each, dict)
        }
        return replace(self, parameters=parameters or self.parameters, **changes | merged)

    @property
    def family(self):
        return family_for_pipeline(self.pipeline, "")

    def build(self, component, **sizes):
        """The component as released, but for these sizes."""
        name, settings = self._components()[component]
        return getattr(diffusers, name)(**settings | sizes)

    def configs(self):
        found = self._components().items()
        configs = {part: completed(settings, getattr(diffusers, name)) for part, (name, settings) in found}
        classes = {part: ["diffusers", name] for part, (name, _) in found if part.endswith("vae")}
        return configs | {"pipeline": classes | self.index | {"_class_name": self.pipeline}}

    def _components(self):
        return self.others | {
            "denoiser": (self.family.parts.denoiser.class_name, self.denoiser),
            "vae": (self.vae_class, self.vae),
            "scheduler": (self.scheduler_class, self.scheduler),
        }


def dynamic(least, most):
    """Each is a number of tokens, with the logarithm of its shift."""
    settings = {"use_dynamic_shifting": True, "base_image_seq_len": least[0], "base_shift": least[1]}
    return settings | {"max_image_seq_len": most[0], "max_shift": most[1]}


COG_2B = Released("CogVideoXPipeline", 1_693_783_872, "AutoencoderKLCogVideoX", "CogVideoXDDIMScheduler")
COG_5B = COG_2B.but(
    5_570_283_072,
    denoiser={"num_layers": 42, "num_attention_heads": 48, "use_rotary_positional_embeddings": True},
)
COG_15 = COG_5B.but(
    5_570_676_352,
    denoiser={
        "patch_size_t": 2,
        "sample_frames": 81,
        "sample_height": 96,
        "sample_width": 170,
        "patch_bias": False,
    },
)
COG_I2V = "CogVideoXImageToVideoPipeline"

LTX_SHIFT = dynamic((1024, 0.95), (4096, 2.05)) | {"shift_terminal": 0.1}
LTX = Released("LTXPipeline", 1_923_385_472, "AutoencoderKLLTXVideo", scheduler=LTX_SHIFT)
LTX_095 = replace(LTX, scheduler={}).but(
    vae={
        "block_out_channels": [128, 256, 512, 1024, 2048],
        "down_block_types": ["LTXVideo095DownBlock3D"] * 4,
        "layers_per_block": [4, 6, 6, 2, 2],
        "spatio_temporal_scaling": [True] * 4,
        "downsample_type": ["spatial", "temporal", "spatiotemporal", "spatiotemporal"],
        "decoder_block_out_channels": [256, 512, 1024],
        "decoder_layers_per_block": [5] * 4,
        "decoder_spatio_temporal_scaling": [True] * 3,
        "decoder_inject_noise": [False] * 4,
        "upsample_residual": [True] * 3,
        "upsample_factor": [2] * 3,
        "timestep_conditioning": True,
        "spatial_compression_ratio": 32,
        "temporal_compression_ratio": 8,
    }
)
LTX_2 = Released(
    "LTX2Pipeline",
    18_876_174_592,
    "AutoencoderKLLTX2Video",
    denoiser={"rope_type": "split"},
    vae={"decoder_causal": False, "spatial_compression_ratio": 32, "temporal_compression_ratio": 8},
    scheduler=LTX_SHIFT,
    others={
        "audio_vae": ("AutoencoderKLLTX2Audio", {}),
        "connectors": ("LTX2TextConnectors", {"rope_type": "split"}),
    },
)

WAN = Released(
    "WanPipeline",
    14_288_491_584,
    "AutoencoderKLWan",
    "UniPCMultistepScheduler",
    scheduler={"prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": 3.0},
)
WAN_SMALL = {"num_layers": 30, "num_attention_heads": 12, "ffn_dim": 8960}
WAN_FROM_PICTURES = WAN.but(14_288_901_184, pipeline="WanImageToVideoPipeline", denoiser={"in_channels": 36})
WAN_720P = WAN_FROM_PICTURES.but(
    16_394_878_784, denoiser={"image_dim": 1280, "added_kv_proj_dim": 5120}, scheduler={"flow_shift": 5.0}
)
WAN_5B = WAN.but(
    4_999_787_712,
    denoiser={
        "num_layers": 30,
        "num_attention_heads": 24,
        "ffn_dim": 14336,
        "in_channels": 48,
        "out_channels": 48,
    },
    vae={"z_dim": 48, "base_dim": 160, "is_residual": True, "in_channels": 12, "out_channels": 12}
    | {"patch_size": 2, "scale_factor_spatial": 16},
    scheduler={"flow_shift": 5.0},
    index={"expand_timesteps": True},
)

HUNYUAN = Released(
    "HunyuanVideo15Pipeline",
    8_326_608_160,
    "AutoencoderKLHunyuanVideo15",
    denoiser={"task_type": "t2v"},
    scheduler={"shift": 5.0},
    others={"guider": ("ClassifierFreeGuidance", {"guidance_scale": 6.0})},
)

QWEN = Released(
    "QwenImagePipeline",
    20_430_401_088,
    "AutoencoderKLQwenImage",
    scheduler=dynamic((256, 0.5), (8192, 0.9)) | {"shift_terminal": 0.02},
)
PICTURE_VAE = {
    "block_out_channels": [128, 256, 512, 512],
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "up_block_types": ["UpDecoderBlock2D"] * 4,
    "layers_per_block": 2,
}
LONGCAT = Released(
    "LongCatImagePipeline",
    6_270_668_864,
    "AutoencoderKL",
    denoiser={"num_layers": 10, "num_single_layers": 20},
    vae=PICTURE_VAE | {"latent_channels": 16, "shift_factor": 0.1159, "scaling_factor": 0.3611},
    scheduler=dynamic((256, 0.5), (4096, 1.15)),
)

H3 = "MiniMaxAI/MiniMax-H3"
MINIMAX_H3 = Released(
    "MiniMaxH3ModularPipeline",
    33_122_992_896,
    "AutoencoderKLMiniMaxH3",
    "MiniMaxH3Scheduler",
    others={
        "audio_vae": ("AutoencoderKLMiniMaxH3Audio", {"latents_mean": [0] * 32, "latents_std": [1] * 32}),
        "audio_scheduler": ("MiniMaxH3Scheduler", {"shift": 3.0}),
    },
)

RELEASED = {
    "zai-org/CogVideoX-2b": COG_2B,
    "zai-org/CogVideoX-5b": COG_5B,
    "zai-org/CogVideoX-5b-I2V": COG_5B.but(
        5_570_479_680,
        pipeline=COG_I2V,
        denoiser={"in_channels": 32, "use_learned_positional_embeddings": True},
    ),
    "zai-org/CogVideoX1.5-5B": COG_15,
    "zai-org/CogVideoX1.5-5B-I2V": COG_15.but(
        5_571_594_880, pipeline=COG_I2V, denoiser={"in_channels": 32, "ofs_embed_dim": 512}
    ),
    "Lightricks/LTX-Video": LTX,
    "Lightricks/LTX-Video-0.9.5": LTX_095,
    "Lightricks/LTX-2": LTX_2,
    "diffusers/LTX-2.3-Diffusers": LTX_2.but(**LTX_23),
    "Lightricks/LTX-2.5-Diffusers": LTX_2.but(**LTX_25),
    "Wan-AI/Wan2.1-T2V-1.3B-Diffusers": WAN.but(1_418_996_800, denoiser=WAN_SMALL),
    "Wan-AI/Wan2.1-T2V-14B-Diffusers": WAN,
    "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers": WAN_720P,
    "Wan-AI/Wan2.1-FLF2V-14B-720P-diffusers": WAN_720P.but(
        16_395_536_704, denoiser={"pos_embed_seq_len": 514}, scheduler={"flow_shift": 16.0}
    ),
    "Wan-AI/Wan2.1-VACE-14B-diffusers": WAN.but(17_337_592_896, pipeline="WanVACEPipeline"),
    "Wan-AI/Wan2.2-T2V-A14B-Diffusers": WAN.but(index={"boundary_ratio": 0.875}),
    "Wan-AI/Wan2.2-I2V-A14B-Diffusers": WAN_FROM_PICTURES.but(index={"boundary_ratio": 0.9}),
    "Wan-AI/Wan2.2-TI2V-5B-Diffusers": WAN_5B,
    "hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v": HUNYUAN,
    "hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_i2v": HUNYUAN.but(
        pipeline="HunyuanVideo15ImageToVideoPipeline", denoiser={"task_type": "i2v"}
    ),
    H3: MINIMAX_H3,
    "Qwen/Qwen-Image": QWEN,
    "Qwen/Qwen-Image-Edit": QWEN.but(pipeline="QwenImageEditPipeline"),
    "Qwen/Qwen-Image-Edit-2511": QWEN.but(
        pipeline="QwenImageEditPlusPipeline", denoiser={"zero_cond_t": True}
    ),
    "meituan-longcat/LongCat-Image-Dev": LONGCAT,
    "meituan-longcat/LongCat-Image-Edit": LONGCAT.but(pipeline="LongCatImageEditPipeline"),
    "ali-vilab/text-to-video-ms-1.7b": Released(
        "TextToVideoSDPipeline", 1_411_233_860, "AutoencoderKL", "DDIMScheduler", vae=PICTURE_VAE
    ),
}

T5_XXL = {"vocab_size": 32128, "d_model": 4096, "d_kv": 64, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
T5_XXL |= {"feed_forward_proj": "gated-gelu"}


def released_family(source, task=None, expert=None, **changes):
    """A trainable text encoder is taken for T5-XXL."""
    model = RELEASED[source].but(denoiser=changes, index={"text_encoder": ["transformers", "T5EncoderModel"]})
    configs = model.configs() | {"text_encoder": T5_XXL}
    return model.family(configs, task, model.family.trained_folders(model.index, expert))


def resolved(spec, **changes):
    """The family and the spec, as a scan would resolve them but for the layout."""
    family = released_family(spec.model.source, spec.model.task, spec.model.expert, **changes)
    family = replace(family, configs=family.configs | {"task": spec.model.task_settings})
    return family, resolve(spec, family_defaults(spec, family.limits.defaults))


def planned(written, **changes):
    """The fit with which a first scan would end, on nodes of eight GPUs unless the spec says otherwise."""
    family, spec = resolved(with_gpus(written, written.compute.gpus_per_node or 8), **changes)
    fit = fit_with_degree(family, spec, written.train.zero)
    return fit.with_train(spec.train.but(zero=fit.choose_zero(written.train.zero)))
