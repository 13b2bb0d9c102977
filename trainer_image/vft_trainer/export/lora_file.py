"""LoRA files: the two that a run writes, and those that others have written."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from vft import paths
from vft.errors import UserError
from vft.spec.resolved import Lora
from vft_trainer.families.base import Family, Tensors

_COMFYUI = "diffusion_model."
_KEY = re.compile(
    r"(?P<prefix>diffusion_model\.|transformer\.|unet\.|base_model\.model\.)?(?P<layer>.+)\."
    r"(?P<part>alpha|lora_(A|B|down|up)(?=(\.default)?\.weight$))(\.default)?(\.weight)?"
)
_PARTS = {"lora_A": "down", "lora_down": "down", "lora_B": "up", "lora_up": "up", "alpha": "alpha"}


@dataclass(frozen=True)
class Adapter:
    """`up @ down` is what it adds to its layer's weight."""

    down: torch.Tensor
    up: torch.Tensor


def lora_files(trained: Tensors, lora: Lora, family: Family) -> dict[str, Tensors]:
    """Loaders differ on whether they read alpha and all assume alpha = rank without it, so B carries it."""
    strength = lora.alpha / lora.rank
    tensors = {
        name.replace(".default.", "."): weight * strength if ".lora_B." in name else weight
        for name, weight in trained.items()
    }
    prefix = family.denoiser.removesuffix("_2")  # Both experts' files are read under one name.
    files = {paths.LORA_WEIGHTS: {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}}
    if (names := family.comfyui_names) is not None:
        files[paths.COMFYUI_LORA] = {
            _COMFYUI + _renamed(name, names): tensor for name, tensor in tensors.items()
        }
    return files


def read_lora(path: Path, family: Family, *, shown: str) -> dict[str, Adapter]:
    """By the diffusers name of each layer. Alpha may be in tensors, or in diffusers' metadata."""
    try:
        with safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
            settings = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
    except (SafetensorError, OSError, ValueError) as error:
        raise UserError(f"{shown} is damaged or not a safetensors file ({error})") from error
    settings = {name.rpartition(".")[2]: value for name, value in settings.items()}
    if settings.get("alpha_pattern"):
        raise UserError(f"{shown} has an alpha_pattern in its metadata, which is not supported")
    ours = {theirs: name for name, theirs in (family.comfyui_names or {}).items()}
    layers: dict[str, Tensors] = {}
    for name, tensor in tensors.items():
        if not (key := _KEY.fullmatch(name)):
            raise UserError(f"{shown} is not a plain LoRA: it holds {name}")
        layer = _renamed(key["layer"], ours) if key["prefix"] == _COMFYUI else key["layer"]
        layers.setdefault(layer, {})[_PARTS[key["part"]]] = tensor
    adapters = {}
    for layer, parts in layers.items():
        if not parts.keys() >= {"down", "up"} or not parts["down"].numel() or parts["down"].dim() != 2:
            raise UserError(f"{shown} lacks the two matrices of a linear layer for {layer}")
        rank = len(parts["down"])
        alpha = float(parts.get("alpha", settings.get("lora_alpha", rank)))
        strength = alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
        adapters[layer] = Adapter(parts["down"], parts["up"] * strength)
    if not adapters:
        raise UserError(f"{shown} is empty")
    return adapters


def _renamed(name: str, parts: Mapping[str, str]) -> str:
    dotted = f".{name}."
    for old, new in parts.items():
        dotted = dotted.replace(f".{old}.", f".{new}.")
    return dotted[1:-1]
