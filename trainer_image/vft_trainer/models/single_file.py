"""A denoiser in one safetensors file, as its makers or ComfyUI name its tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft_trainer.families import Family
from vft_trainer.families.naming import Counterpart, canonical
from vft_trainer.models.denoiser import build_stock
from vft_trainer.models.sources import read_header
from vft_trainer.models.weights import Weights, read_tensor

FILE_NAME = "single_file.safetensors"
"""What it is called in its component's folder."""

_PREFIXES = ("", "model.diffusion_model.", "diffusion_model.", "model.model.", "model.", "transformer.")
_SCALES = ("scale_weight", "weight_scale")
_NOT_OF_THE_DENOISER = re.compile(
    r"(^|\.)(vae|audio_vae|vocoder|text_encoders?|text_embedding_projection|\w*embeddings_connector)\."
    r"|(^|\.)(scaled_fp8|scale_weight|scale_input|weight_scale|input_scale|comfy_quant|comfy_attention\.config)$"
    r"|attn2\.norm_added_q|__index_timestep_zero__|(^|\.)rope\.inv_freq$"
)
"""Other components, which come from `model.source`; what describes quantization; and what nothing reads."""
_FLOATS = {"F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2"}


@dataclass(frozen=True)
class _Place:
    key: str
    counterpart: Counterpart
    scale: str | None
    """The key of what its 8-bit values are multiplied by."""


class SingleFileWeights(Weights):
    """A single file's tensors, under diffusers' names."""

    def __init__(self, folder: Path, family: Family) -> None:
        self._family = family
        super().__init__(folder)

    def _list(self) -> dict[str, torch.Size]:
        with (self.folder / FILE_NAME).open("rb") as file:
            self._places = find_places(read_header(file)[0], self._family, "model.denoiser")
        return stock_shapes(self._family)

    def _read(self, name: str) -> torch.Tensor:
        place = self._places[name]
        tensor = read_tensor(self.folder / FILE_NAME, place.key)
        if place.scale:
            scale = read_tensor(self.folder / FILE_NAME, place.scale).float()
            tensor = tensor.float() * scale.view(-1, *[1] * (tensor.dim() - 1))
        elif tensor.itemsize == 1:
            tensor = tensor.bfloat16()
        return place.counterpart.parts(tensor, self.shapes)[name].contiguous()


def denoiser_weights(family: Family, folder: Path) -> Weights:
    return SingleFileWeights(folder, family) if (folder / FILE_NAME).exists() else Weights(folder)


def stock_shapes(family: Family) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in build_stock(family.denoiser).state_dict().items()}


def find_places(header: Mapping[str, Any], family: Family, shown: str) -> dict[str, _Place]:
    """Where each of the denoiser's tensors is. Raises unless the file has them all, and nothing else."""
    shapes = stock_shapes(family)
    keys = [key for key in header if not _NOT_OF_THE_DENOISER.search(key)]
    tables = [
        {
            canonical(prefix + theirs): counterpart
            for theirs, counterpart in naming.counterparts(shapes).items()
        }
        for naming in family.export.namings
        for prefix in _PREFIXES
    ]
    spelled = {key: canonical(key) for key in keys}
    table = max(tables, key=lambda table: sum(name in table for name in spelled.values()))
    found = {key: table[name] for key, name in spelled.items() if name in table}
    scales = {key: _scale_of(key, header) for key in found}
    places = {
        name: _Place(key, counterpart, scales[key])
        for key, counterpart in found.items()
        for name in counterpart.names
    }
    faults = {
        "are quantized in another way than fp8": [
            key for key in found if not _is_readable(key, scales[key], header)
        ],
        "have another shape": [key for key in found if header[key]["shape"] != found[key].shape(shapes)],
        "are not the model's": [key for key in keys if key not in found],
        "are missing": [name for name in shapes if name not in places],
    }
    if problems := [f"{some_of(names)} {fault}" for fault, names in faults.items() if names]:
        raise UserError(
            f"{shown} does not fit the {family.denoiser.class_name} of model.source: {'; '.join(problems)}"
        )
    return places


def _scale_of(key: str, header: Mapping[str, Any]) -> str | None:
    layer, _, kind = key.rpartition(".")
    return next(
        (name for suffix in _SCALES if kind == "weight" and (name := f"{layer}.{suffix}") in header), None
    )


def _is_readable(key: str, scale: str | None, header: Mapping[str, Any]) -> bool:
    """A scale is for the whole tensor, or for each row."""
    counts = {1, header[key]["shape"][0]} if header[key]["shape"] else {1}
    return header[key]["dtype"] in _FLOATS and (
        not scale or torch.Size(header[scale]["shape"]).numel() in counts
    )
