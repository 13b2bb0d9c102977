"""Finds the switches in a model's configurations that its family does not implement.

A switch is a setting that is true, false or a word; numbers are sizes. New versions of a model often keep its
class and add a switch. diffusers passes over a setting that it does not know, and one that it knows may need
an input that training does not give. Either could train another model than its makers', without an error.
"""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import diffusers

from vft_trainer.families.base import Family

_NOTES = {"model_type", "name_or_path", "dtype", "torch_dtype"}
"""Settings that describe a saved model and change nothing in it, as do all that start with `_`."""
_LEFTOVERS = {"clip_output": False, "guidance_embeds": False, "pooled_projection_dim": 768}
"""Settings that released models have, and that their classes do without."""
_AUTOENCODERS = ("vae", "audio_vae")
_OF_LAYERS = {
    "act_fn",
    "activation_fn",
    "attention_bias",
    "attention_out_bias",
    "cross_attn_norm",
    "flip_sin_to_cos",
    "norm_elementwise_affine",
    "patch_bias",
    "qk_norm",
    "timestep_activation_fn",
}
"""Switches that only choose the module's layers, and so need nothing of a family."""


def unimplemented_switches(family: Family) -> list[str]:
    """The denoiser's switches that are not at their defaults and that nothing here implements."""
    defaults = _options(family.denoiser.module_class())
    implemented = defaults.keys() & {*_OF_LAYERS, *family.denoiser.switches}
    return [
        _shown(name, value)
        for name, value in family.config.denoiser.items()
        if not (_is_a_note(name) or name in implemented)
        and isinstance(value, bool | str)
        and value != defaults.get(name, False)
    ]


def unknown_settings(family: Family) -> dict[str, list[str]]:
    """By component, the settings of any kind that diffusers passes over."""
    found = {"denoiser": _passed_over(family.config.denoiser, family.denoiser.module_class())}
    for component in _AUTOENCODERS:
        if component in family.configs:
            module_class = getattr(diffusers, family.config.pipeline[component][1])
            found[component] = _passed_over(family.configs[component], module_class)
    return {component: settings for component, settings in found.items() if settings}


def differing_settings(family: Family, other: Mapping[str, Any]) -> list[str]:
    """The settings in which another denoiser's configuration describes another model than the family's."""
    own, options = family.config.denoiser, _options(family.denoiser.module_class())
    return [
        _shown(name, value)
        for name, value in (options | dict(other)).items()
        if not _is_a_note(name)
        and value != own.get(name, False)
        and (name in options or isinstance(value, bool | str))
    ]


def _passed_over(config: Mapping[str, Any], module_class: Any) -> list[str]:
    options = _options(module_class)
    return [
        _shown(name, value)
        for name, value in config.items()
        if not (_is_a_note(name) or name in options) and value not in (None, _LEFTOVERS.get(name))
    ]


def _options(module_class: Any) -> dict[str, Any]:
    """The settings that a class takes, with their defaults as JSON has them."""
    parameters = list(inspect.signature(module_class.__init__).parameters.values())[1:]
    defaults = {
        option.name: None if option.default is option.empty else option.default for option in parameters
    }
    return dict(json.loads(json.dumps(defaults)))


def _is_a_note(name: str) -> bool:
    return name.startswith("_") or name in _NOTES


def _shown(name: str, value: object) -> str:
    return f"{name}: {json.dumps(value)}"
