"""The files of a LoRA's export."""

import json
from collections.abc import Mapping, Sequence

import torch

from vft.runs import paths
from vft.runs.manifests import COMFYUI_STEM
from vft.spec.resolved import Lora
from vft_trainer.export.conversion import converted
from vft_trainer.export.weights_file import serialized
from vft_trainer.families import Family
from vft_trainer.families.naming import Naming
from vft_trainer.families.part import Tensors
from vft_trainer.models import text_encoder
from vft_trainer.models.adapter_algebra import joined, without_unused_ranks
from vft_trainer.models.lora_reader import Adapter

TEXT_WEIGHTS = f"{paths.TEXT_ENCODER_LORA}/{paths.PEFT_WEIGHTS}"
TEXT_CONFIG = f"{paths.TEXT_ENCODER_LORA}/{paths.PEFT_CONFIG}"


def trained_adapters(trained: Tensors, lora: Lora) -> dict[str, Adapter]:
    """B carries the strength, since loaders that ignore alpha take it for the rank."""
    layers = (name.partition(".lora_A.")[0] for name in trained if ".lora_A." in name)
    return {
        layer: Adapter(
            trained[f"{layer}.lora_A.default.weight"],
            trained[f"{layer}.lora_B.default.weight"] * (lora.alpha / lora.rank),
        )
        for layer in layers
    }


def with_frozen_adapters(
    trained: Mapping[str, Adapter], frozen: Sequence[tuple[Mapping[str, Adapter], float]], rank: int
) -> dict[str, Adapter]:
    """One LoRA that adds exactly what the trained and the frozen ones do, with this rank in each layer."""
    beneath = {layer: without_unused_ranks(adapter) for layer, adapter in joined(frozen).items()}
    return converted(joined([(trained, 1), (beneath, 1)]), rank, torch.float32)


def lora_files(
    lora: Mapping[str, Adapter], family: Family, shapes: Mapping[str, torch.Size]
) -> dict[str, Tensors]:
    """The tensors of each file, for one denoiser whose own have these `shapes`."""
    export = family.export
    adapters = dict(lora)
    of_text = {
        name.removeprefix(text_encoder.PREFIX): adapters.pop(name)
        for name in lora
        if name.startswith(text_encoder.PREFIX)
    }
    prefix = export.denoiser_folder.removesuffix("_2")  # Both experts' files are read under one name.
    files = {export.file_name(paths.LORA_WEIGHTS): _tensors(f"{prefix}.", adapters)}
    if of_text:  # diffusers' loaders for these pipelines would pass over it in silence.
        files[TEXT_WEIGHTS] = _tensors("base_model.model.", of_text)
    if export.comfyui:
        tensors = _tensors("diffusion_model.", _renamed(adapters, export.comfyui, shapes))
        if of_text:
            tensors |= _tensors(
                f"text_encoders.{text_encoder.part_of(family).comfyui_name}.transformer.", of_text
            )
        files[export.file_name(paths.COMFYUI_LORA)] = tensors
    return files


def lora_content(path: str, tensors: Tensors, header: Mapping[str, str]) -> bytes:
    """The bytes of one of `lora_files`. Its header says which program's names its tensors have."""
    program = "peft" if path == TEXT_WEIGHTS else "comfyui" if path.startswith(COMFYUI_STEM) else "diffusers"
    return serialized(tensors, {**header, "modelspec.implementation": program})


def text_config(rank: int, targets: Sequence[str]) -> bytes:
    """peft's settings for the text encoder's adapter."""
    return json.dumps(
        {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": targets}
    ).encode()


def _tensors(prefix: str, adapters: Mapping[str, Adapter]) -> Tensors:
    return {
        f"{prefix}{layer}.lora_{half}.weight": tensor
        for layer, adapter in adapters.items()
        for half, tensor in (("A", adapter.down), ("B", adapter.up))
    }


def _renamed(
    adapters: Mapping[str, Adapter], naming: Naming, shapes: Mapping[str, torch.Size]
) -> dict[str, Adapter]:
    """A fused layer gets its pieces' adapters side by side, at the sum of their ranks."""
    rows = {
        name.removesuffix(".weight"): shape[0] for name, shape in shapes.items() if name.endswith(".weight")
    }
    renamed = {}
    for theirs, counterpart in naming.counterparts(rows).items():
        if pieces := [adapters[name] for name in counterpart.names if name in adapters]:
            ups = (
                adapters[name].up if name in adapters else pieces[0].up.new_zeros(rows[name], 0)
                for name in counterpart.names
            )
            up = counterpart.reordered(torch.block_diag(*ups))
            renamed[theirs] = Adapter(torch.cat([piece.down for piece in pieces]), up)
    return renamed
