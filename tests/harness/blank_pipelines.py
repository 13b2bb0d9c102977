"""Released pipelines at their full size, with weights that take no memory because nothing touches them."""

import diffusers
import torch
import transformers

from tests.harness.toys import TOYS

UMT5_XXL = {
    "vocab_size": 256384,
    "d_model": 4096,
    "d_kv": 64,
    "d_ff": 10240,
    "num_layers": 24,
    "num_heads": 64,
}
CLIP_H = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "num_attention_heads": 16}
QWEN_7B = {
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "rope_parameters": {"rope_type": "default", "mrope_section": [16, 24, 24], "rope_theta": 1e6},
}
_TOYS_AND_ENCODERS = {
    "wan": ("Wan 2.1", lambda: transformers.UMT5EncoderModel(transformers.UMT5Config(**UMT5_XXL))),
    "qwen-image": (
        "Qwen-Image",
        lambda: transformers.Qwen2_5_VLForConditionalGeneration(
            transformers.Qwen2_5_VLConfig(text_config=QWEN_7B, vision_config={"hidden_size": 1280})
        ),
    ),
    "modelscope": ("ModelScope", lambda: transformers.CLIPTextModel(transformers.CLIPTextConfig(**CLIP_H))),
}


def blank_pipeline(family, dtypes):
    """With the models that `dtypes` names. The tokenizer and the scheduler are the toy's."""
    name, text_encoder = _TOYS_AND_ENCODERS[family.name]
    toy = TOYS[name].build()
    builders = {
        "text_encoder": text_encoder,
        "vae": lambda: type(toy.vae).from_config(dict(family.config.vae)),
        family.config.denoiser_folder: lambda: family.denoiser.module_class().from_config(
            dict(family.config.denoiser)
        ),
    }
    models = {
        part: blank(build, dtypes[part]) if part in dtypes else None for part, build in builders.items()
    }
    return getattr(diffusers, family.pipeline.class_name)(**toy.components | models)


def blank(build, dtype):
    import accelerate

    with accelerate.init_empty_weights(include_buffers=False):
        model = build()
    for module in model.modules():
        for name, empty in module.named_parameters(recurse=False):
            value = (torch.zeros if empty.numel() <= 1 << 16 else torch.empty)(empty.shape, dtype=dtype)
            setattr(module, name, torch.nn.Parameter(value, requires_grad=False))
    return model.eval()
