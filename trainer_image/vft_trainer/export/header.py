"""What a safetensors file says of itself, under the keys that other programs read.

The `modelspec.` keys are those of Stability AI's ModelSpec 1.0.0, and the `ss_` keys are kohya's. A header
has no address, no time and no setting that a run may change later, so it can be given to anyone, and a step
that is exported again has the same one.
"""

import json

from vft.runs.export_names import short_name, step_name
from vft.runs.manifests import Recipe
from vft_trainer.families import Family
from vft_trainer.models.students import SIGMAS_KEY

_ARCHITECTURES = {"wan": "wan2.1", "qwen-image": "Qwen-Image", "qwen-image-edit": "Qwen-Image-Edit"}
"""musubi-tuner's names, where they are not our families'. It calls Wan 2.2 `wan2.1` too."""
_TIMESTEPS = 1000


def header_for(name: str, step: int, recipe: Recipe, family: Family) -> dict[str, str]:
    """`name` is the run's. A LoRA that no one run has trained is at `step` 0."""
    architecture = _ARCHITECTURES.get(family.name, family.name)
    base = recipe.model.source if recipe.commit else short_name(recipe.model.source)
    if recipe.model.denoiser:
        base += f" with the denoiser {short_name(recipe.model.denoiser)}"
    words = recipe.all_trigger_words
    values = {
        "modelspec.sai_model_spec": "1.0.0",
        "modelspec.architecture": f"{architecture}/lora" if recipe.lora_rank else architecture,
        "modelspec.implementation": "diffusers",
        "modelspec.title": step_name(name, step),
        "modelspec.resolution": f"{recipe.bucket.width}x{recipe.bucket.height}",
        "modelspec.timestep_range": _timestep_range(family),
        "modelspec.trigger_phrase": ", ".join(words),
        "ss_output_name": name,
        "ss_steps": step or None,
        "ss_sd_model_name": base,
        "ss_base_model_version": family.name.replace("-", "_").replace(".", "_"),
        "ss_network_dim": recipe.lora_rank,
        "ss_network_alpha": recipe.lora_rank,  # The trained alpha has been multiplied into B.
        # ComfyUI's LoRA browsers look for a trigger only here. The captions' other words stay private.
        "ss_tag_frequency": json.dumps({"trigger": dict.fromkeys(words, 1)}) if words else None,
        "videofinetune.base_revision": recipe.commit,
        SIGMAS_KEY: recipe.sigmas and json.dumps(recipe.sigmas),
    }
    return {key: str(value) for key, value in values.items() if value not in (None, "")}


def _timestep_range(family: Family) -> str | None:
    """The timesteps that the family's denoiser serves, if it is one of two experts."""
    if len(family.pipeline.denoisers) == 1:
        return None
    boundary = round(family.config.pipeline["boundary_ratio"] * _TIMESTEPS)
    is_first = family.config.denoiser_folder == family.pipeline.denoisers[0]
    return f"{boundary},{_TIMESTEPS}" if is_first else f"0,{boundary}"
