"""Finds the switches in a denoiser's configuration that its family does not implement.

A switch is a setting that is true, false or a word; numbers are sizes. New versions of a model often keep its
class and add a switch. diffusers passes over a setting that it does not know, and one that it knows may need
an input that training does not give. Either could train another model than its makers', without an error.
"""

import inspect
import json

from vft_trainer.families.denoiser import Denoiser

_NOTES = {"model_type", "name_or_path", "dtype", "torch_dtype"}
"""Settings that describe a saved model and change nothing in it, as do all that start with `_`."""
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


def unimplemented_switches(denoiser: Denoiser) -> list[str]:
    """The switches that are not at their defaults, and that diffusers or the family does not implement."""
    options = inspect.signature(denoiser.module_class().__init__).parameters
    implemented = options.keys() & {*_OF_LAYERS, *denoiser.switches}
    return [
        f"{name}: {json.dumps(value)}"
        for name, value in denoiser.config.denoiser.items()
        if isinstance(value, bool | str)
        and not (name.startswith("_") or name in _NOTES or name in implemented)
        and value != (options[name].default if name in options else False)
    ]
