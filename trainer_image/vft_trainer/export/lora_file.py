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
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.part import Tensors

_COMFYUI = "diffusion_model."
_KEY = re.compile(
    r"(?P<prefix>diffusion_model\.|transformer\.|unet\.|base_model\.model\.)?(?P<layer>.+)\."
    r"(?P<part>alpha|lora_(A|B|down|up)(?=(\.default)?\.weight$))(\.default)?(\.weight)?"
)
_PARTS = {"lora_A": "down", "lora_down": "down", "lora_B": "up", "lora_up": "up", "alpha": "alpha"}


@dataclass(frozen=True)
class Adapter:
    """One layer's adapter, which adds `up @ down` to its weight."""

    down: torch.Tensor
    up: torch.Tensor


def lora_files(trained: Tensors, lora: Lora, export: ExportFormat) -> dict[str, Tensors]:
    """The tensors of each file.

    B carries the strength, since loaders that ignore alpha take it for the rank.
    """
    strength = lora.alpha / lora.rank
    tensors = {
        name.replace(".default.", "."): weight * strength if ".lora_B." in name else weight
        for name, weight in trained.items()
    }
    prefix = export.denoiser_folder.removesuffix("_2")  # Both experts' files are read under one name.
    files = {paths.LORA_WEIGHTS: {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}}
    if (names := export.comfyui_names) is not None:
        files[paths.COMFYUI_LORA] = {
            _COMFYUI + _renamed(name, names): tensor for name, tensor in tensors.items()
        }
    return files


def read_lora(path: Path, export: ExportFormat, *, shown: str) -> dict[str, Adapter]:
    """The adapters by their layers' diffusers names. Alpha may be in tensors, or in diffusers' metadata."""
    try:
        with safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
            settings = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
    except (SafetensorError, OSError, ValueError) as error:
        raise UserError(f"{shown} is damaged or not a safetensors file ({error})") from error
    settings = {name.rpartition(".")[2]: value for name, value in settings.items()}
    if settings.get("alpha_pattern"):
        raise UserError(f"{shown} has an alpha_pattern in its metadata, which is not supported")
    ours = {theirs: name for name, theirs in (export.comfyui_names or {}).items()}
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
