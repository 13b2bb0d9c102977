"""Reads a LoRA as any usual trainer saves it: whole and at its own strength, or not at all."""

import contextlib
import json
import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from vft import paths, runfiles
from vft.errors import UserError
from vft.formatting import some_of
from vft.manifests import ExportManifest
from vft.runfiles import Damaged
from vft.store import OpenStore, Store, split
from vft_trainer.families import Family
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.families.naming import Counterpart, canonical
from vft_trainer.families.part import Tensors
from vft_trainer.models import text_encoder
from vft_trainer.models.denoiser import build_stock

_KEY = re.compile(
    r"(?:base_model\.model\.|pipe\.\w+\.)?"
    r"(?:(?:model\.)?diffusion_model\.|transformer\.|unet\.|lora_unet__?|lora_transformer_|lycoris_)?"
    r"(?P<layer>.+)\.(?:(?P<alpha>alpha)|lora[._](?P<half>A|B|down|up)(?:\.default)?(?:\.weight)?)"
)
_HALVES = {"A": "down", "B": "up", "down": "down", "up": "up"}


@dataclass(frozen=True)
class Adapter:
    """One layer's adapter, which adds `up @ down` to its weight."""

    down: torch.Tensor
    up: torch.Tensor


def read_lora(
    location: str, family: Family, open_store: OpenStore, *, with_text_encoder: bool, setting: str = ""
) -> dict[str, Adapter]:
    """The adapters of one denoiser and any text encoder, by their layers' names.

    `location` is a file, a peft adapter's folder or an export. `setting` is the field that names it.
    """
    shown = f"{setting} {location}".strip()
    reader = _Reader(family, shown, with_text_encoder=with_text_encoder)
    has_both = bool(family.config.trained_folders[1:])
    folder, name = split(location)
    if name.lower().endswith(".safetensors"):
        if has_both:
            raise UserError(f"{shown} is one file, and model.expert: both needs an export with both")
        return reader.read(_Folder(open_store(folder), named=name), name)
    files = _Folder(open_store(location))
    of_expert = paths.for_expert(paths.LORA_WEIGHTS, family.config.denoiser_folder)
    usual = [of_expert] if has_both else [paths.LORA_WEIGHTS, of_expert, paths.PEFT_WEIGHTS]
    adapters = reader.read(files, next((name for name in usual if files.has(name)), usual[0]))
    if files.has(name := f"{paths.TEXT_ENCODER_LORA}/{paths.PEFT_WEIGHTS}"):
        if not with_text_encoder:
            raise UserError(f"{shown} has a LoRA of the text encoder too; set train.textEncoder")
        adapters |= reader.read(files, name, text_encoder.PREFIX)
    return adapters


class _Folder:
    """Where a LoRA is. In an export's folder only the manifest's files count, as others may lie there."""

    def __init__(self, store: Store, *, named: str | None = None) -> None:
        """A file that the user has `named`, and that the manifest does not list, is no part of the export."""
        self.read = store.read
        self._store = store
        self._manifest = None
        with contextlib.suppress(Damaged):  # Other programs write a manifest.json too.
            self._manifest = runfiles.find(store, paths.MANIFEST, ExportManifest)
        if named and not self.has(named):
            self._manifest = None

    def has(self, key: str) -> bool:
        if self._manifest:
            return any(file.path == key for file in self._manifest.files)
        return bool(self._store.present([key]))


class _Reader:
    def __init__(self, family: Family, shown: str, *, with_text_encoder: bool) -> None:
        self._shown = shown
        self.shapes = linear_shapes(build_stock(family.denoiser))
        """Those of the weights that a LoRA can adapt, by their layers' names."""
        self._layers = {
            canonical(theirs): each
            for naming in reversed(family.export.namings)
            for theirs, each in naming.counterparts(self.shapes).items()
        }
        if with_text_encoder and isinstance(part := family.text_encoder, TrainableTextEncoder):
            with torch.device("meta"):
                shapes = linear_shapes(text_encoder.build_text_encoder(family))
            for name, shape in shapes.items():
                self.shapes[ours := text_encoder.PREFIX + name] = shape
                for prefix in (text_encoder.PREFIX, f"text_encoders.{part.comfyui_name}.transformer."):
                    self._layers[canonical(prefix + name)] = Counterpart((ours,))

    def read(self, folder: _Folder, key: str, prefix: str = "") -> dict[str, Adapter]:
        """One file. `prefix` says which model its names are inside."""
        shown = self._shown
        config = posixpath.join(posixpath.dirname(key), paths.PEFT_CONFIG)
        peft_config = folder.read(config) if folder.has(config) else b"{}"
        content = folder.read(key)
        try:
            tensors = {name: each.float() for name, each in safetensors.torch.load(content).items()}
            settings = _settings(content, peft_config)
        except SafetensorError as error:
            raise UserError(f"{shown} is damaged or not a safetensors file ({error})") from error
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{shown} has settings, in it or beside it, that are not a JSON object ({error})"
            ) from error
        layers: dict[str, Tensors] = {}
        others = []
        for name, tensor in tensors.items():
            if parsed := _KEY.fullmatch(name):
                layers.setdefault(parsed["layer"], {})[parsed["alpha"] or _HALVES[parsed["half"]]] = tensor
            else:
                others.append(name)
        found = {layer: self._layers.get(canonical(prefix + layer)) for layer in layers}
        faults = {
            "are no part of a plain LoRA": others,
            "are no linear layers of this model": [layer for layer, each in found.items() if not each],
            "lack a matrix, or are for a model of another size": [
                layer for layer, each in found.items() if each and not self._fits(layers[layer], each)
            ],
        }
        if problems := [f"{some_of(names)} {fault}" for fault, names in faults.items() if names]:
            hint = (
                "; a text encoder's need train.textEncoder"
                if re.search("text_encoder|lora_te", str(problems))
                else ""
            )
            raise UserError(f"{shown} cannot be loaded whole: {'; '.join(problems)}{hint}")
        if not layers:
            raise UserError(f"{shown} is empty")
        return {
            name: Adapter(layers[layer]["down"], up * _strength(layer, layers[layer], settings))
            for layer, each in found.items()
            if each
            for name, up in each.parts(layers[layer]["up"], self.shapes).items()
        }

    def _fits(self, parts: Tensors, counterpart: Counterpart) -> bool:
        if not parts.keys() >= {"down", "up"} or parts["down"].dim() != 2:
            return False
        rank, columns = parts["down"].shape
        rows = sum(self.shapes[name][0] for name in counterpart.names)
        return rank > 0 and (parts["up"].shape, columns) == (
            (rows, rank),
            self.shapes[counterpart.names[0]][1],
        )


def linear_shapes(module: Any) -> dict[str, torch.Size]:
    return {
        name: each.weight.shape for name, each in module.named_modules() if isinstance(each, torch.nn.Linear)
    }


def _settings(content: bytes, peft_config: bytes) -> dict[str, Any]:
    """peft's, from where diffusers keeps them in the header, or from its own file."""
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    settings = dict(json.loads(metadata.get("lora_adapter_metadata") or peft_config))
    return {name.rpartition(".")[2]: value for name, value in settings.items()}


def _strength(layer: str, parts: Tensors, settings: Mapping[str, Any]) -> float:
    """Alpha over the rank. A file that states no alpha has a strength of 1."""
    rank = len(parts["down"])
    patterns = (settings.get("alpha_pattern") or {}).items()
    matching = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer))
    alpha = float(parts.get("alpha", next(matching, settings.get("lora_alpha", rank))))
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
