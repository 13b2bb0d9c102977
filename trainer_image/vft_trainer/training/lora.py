"""Builds the denoiser with its adapter."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig

from vft.errors import UserError
from vft.spec.resolved import Lora, Train
from vft_trainer.devices import DTYPES
from vft_trainer.digest import seed_for
from vft_trainer.families import Family


def load_denoiser(family: Family, folder: Path, train: Train, device: torch.device) -> Any:
    denoiser = family.denoiser_class().from_pretrained(
        folder, torch_dtype=DTYPES[train.precision], use_safetensors=True
    )
    torch.manual_seed(seed_for(train.seed, "adapter"))
    _add_adapter(denoiser, train.lora)
    if train.recompute == "all" or (train.recompute == "auto" and device.type == "cuda"):
        denoiser.enable_gradient_checkpointing()
    return denoiser.train()


def count_parameters(family: Family, lora: Lora) -> int:
    """Of the adapter. Needs no weights, so the scan can refuse a wrong target before a GPU is taken."""
    with torch.device("meta"):
        denoiser = family.denoiser_class().from_config(dict(family.configs[family.denoiser]))
        _add_adapter(denoiser, lora)
    return sum(parameter.numel() for parameter in denoiser.parameters() if parameter.requires_grad)


def _add_adapter(denoiser: Any, lora: Lora) -> None:
    linear = [name for name, module in denoiser.named_modules() if isinstance(module, torch.nn.Linear)]
    chosen: set[str] = set()
    for target in lora.targets:
        if not (matches := {name for name in linear if f".{name}".endswith(f".{target}")}):
            raise UserError(
                f"train.lora.targets has {target!r}, which ends the name of no linear layer;"
                f" the names look like {linear[len(linear) // 2]}"
            )
        chosen |= matches
    denoiser.requires_grad_(False)
    denoiser.add_adapter(LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=sorted(chosen)))
