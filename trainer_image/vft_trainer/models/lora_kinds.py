"""Tells the adapters that are no plain LoRA, so that each is refused by its own name."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from vft.common.errors import UserError
from vft.common.formatting import some_of

KEY_PREFIXES = (
    r"(?:base_model\.model\.|pipe\.\w+\.)?"
    r"(?:(?:model\.)?diffusion_model\.|transformer\.|unet\.|lora_unet__?|lora_transformer_|lycoris_)?"
    r"(?:transformer_[12]\.)?"
)
"""A pattern for what the usual trainers write before a layer's name."""
_KINDS = {
    "is a LoKr": r"\.lokr_[wt]\d",
    "is a LoHa": r"\.hada_[wt]\d",
    "is a DoRA": r"\.(dora_scale|lora_magnitude_vector|magnitude)\b",
    "is an OFT or BOFT": r"\.b?oft_\w+",
    "is a GLoRA": r"\.[ab][12]\.weight$",
    "is an IA3": r"\.(ia3_l|on_input)\b",
    "is a LoCon with a Tucker core": r"\.lora_mid\.",
    "has full differences of weights or biases": r"\.(diff(_[bm])?|[wb]_norm|set_weight|lora_(B|up)\.bias)$",
}
"""With a pattern for the keys that tell each, as LyCORIS, peft, ai-toolkit and ComfyUI write them."""
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
"""peft's ways to start a LoRA that also rewrite the weights beneath it."""


def refuse_other_kinds(keys: Collection[str], shown: str) -> None:
    """`keys` are those of the file that messages call `shown`."""
    for kind, pattern in _KINDS.items():
        if telling := list(filter(re.compile(pattern).search, keys)):
            raise UserError(
                f"{shown} {kind}, and only a plain LoRA can be loaded: {some_of(telling, 1)} are no part of a"
                " plain LoRA. Merge it into its model with the program that made it, and give the result as"
                " model.denoiser"
            )


def refuse_a_changed_base(settings: Mapping[str, Any], shown: str) -> None:
    """`settings` are peft's. The keys of such a LoRA are a plain one's."""
    if (start := str(settings.get("init_lora_weights")).lower()).startswith(_CHANGES_THE_BASE):
        raise UserError(
            f"{shown} was trained with init_lora_weights: {start}, so it fits only a base that peft has"
            " changed in that way; have peft convert it to a plain LoRA, or merge it and give the result as"
            " model.denoiser"
        )
