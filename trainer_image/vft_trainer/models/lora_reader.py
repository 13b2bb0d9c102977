"""Reads a LoRA as any usual trainer saves it: whole and at its own strength, or not at all."""

import json
import logging
import math
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.common.text import NotTextError, text_of
from vft.runs import paths
from vft.store import OpenStore
from vft_trainer.families import Family
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.families.naming import Counterpart, canonical
from vft_trainer.families.part import Tensors
from vft_trainer.models import text_encoder
from vft_trainer.models.denoiser import build_stock
from vft_trainer.models.lora_differences import DifferenceReader, is_difference
from vft_trainer.models.lora_folder import LoraFiles, LoraFolder, noise_of
from vft_trainer.models.lora_kinds import KEY_PREFIXES, refuse_a_changed_base, refuse_other_kinds

log = logging.getLogger(__name__)

_KEY = re.compile(
    rf"{KEY_PREFIXES}"
    r"(?P<layer>.+)\.(?:(?P<alpha>alpha)|lora[._](?P<half>A|B|down|up)(?:\.default)?(?:\.weight)?)"
)
_HALVES = {"A": "down", "B": "up", "down": "down", "up": "up"}
_OF_AN_EXPERT = re.compile(r"(?:diffusion_model\.)?transformer_([12])\.")
"""How ai-toolkit and diffusers start the keys of a file that has both experts' LoRAs."""


@dataclass(frozen=True)
class Adapter:
    """One layer's adapter, which adds `up @ down` to its weight."""

    down: torch.Tensor
    up: torch.Tensor


@dataclass(frozen=True)
class LoraContent:
    adapters: dict[str, Adapter]
    """By their layers' names."""
    differences: Tensors
    """What is added as it is to some parameters, by their names."""


def read_lora(
    location: str, family: Family, open_store: OpenStore, *, with_text_encoder: bool, setting: str = ""
) -> dict[str, Adapter]:
    """The adapters of one denoiser and any text encoder, by their layers' names.

    `location` is a file or a folder. `setting` is the field that names it.
    """
    shown = f"{setting} {location}".strip()
    reader = LoraReader(family, with_text_encoder=with_text_encoder)
    folder = LoraFolder.at(location, open_store, shown)
    file, is_of_this_expert = folder.file_for(family)
    adapters = reader.read(folder, file, is_of_this_expert=is_of_this_expert).adapters
    if text_file := folder.text_encoder_file():
        if not with_text_encoder:
            raise UserError(f"{shown} has a LoRA of the text encoder too; set train.textEncoder")
        adapters |= reader.read(folder, text_file, text_encoder.PREFIX).adapters
    return adapters


def names_its_experts(keys: Collection[str]) -> bool:
    """Whether a file's keys say which of two experts each is for."""
    return any(map(_OF_AN_EXPERT.match, keys))


class LoraReader:
    def __init__(self, family: Family, *, with_text_encoder: bool, is_frozen: bool = False) -> None:
        """A LoRA that `is_frozen` is never trained on, so it may also have differences, and convolutions."""
        self._noise = noise_of(family)
        self._needs_both = len(family.config.trained_folders) > 1
        self._with_text_encoder = with_text_encoder
        self._refusal = family.export.lora_refusal
        self._is_leftover = family.export.is_leftover
        denoiser = build_stock(family.denoiser)
        self._differences = DifferenceReader(denoiser, family.export.namings) if is_frozen else None
        self.shapes = linear_shapes(denoiser) | (_convolution_shapes(denoiser) if is_frozen else {})
        """The shapes of the weights that a LoRA can adapt, by their layers' names."""
        self._layers = {
            canonical(theirs): counterpart
            for naming in reversed(family.export.namings)
            for theirs, counterpart in naming.counterparts(self.shapes).items()
        }
        if with_text_encoder and isinstance(part := family.text_encoder, TrainableTextEncoder):
            with torch.device("meta"):
                shapes = linear_shapes(text_encoder.build_text_encoder(family))
            for name, shape in shapes.items():
                self.shapes[ours := text_encoder.PREFIX + name] = shape
                for prefix in (text_encoder.PREFIX, f"text_encoders.{part.comfyui_name}.transformer."):
                    self._layers[canonical(prefix + name)] = Counterpart((ours,))

    def read(
        self, folder: LoraFiles, file: str, prefix: str = "", *, is_of_this_expert: bool = True
    ) -> LoraContent:
        """One file. `prefix` says which model its names are inside."""
        shown = folder.shown(file)
        keys, metadata = folder.header(file)
        differences = set(filter(is_difference, keys)) if self._differences and not prefix else set()
        refuse_other_kinds([key for key in keys if key not in differences], shown)
        if not keys:
            raise UserError(f"{shown} is empty")
        if refusal := self._refusal(keys):
            raise UserError(f"{shown} {refusal}")
        if not differences and not any("lora" in key for key in keys):
            raise UserError(
                f"{shown} is no LoRA, since it has only {some_of(keys)}; a denoiser's full weights go in"
                " model.denoiser"
            )
        keys = self._own_keys(keys, shown, is_of_this_expert=is_of_this_expert)
        if self._differences:
            keys = self._without_leftovers(keys, shown)
        settings = _settings(folder, file, metadata)
        try:
            tensors = safetensors.torch.load(folder.read(file))
        except SafetensorError as error:
            raise UserError(f"{shown} is damaged or not a safetensors file ({error})") from error
        halves = {key: tensors.pop(key).float() for key in keys if key not in differences}
        if not self._differences:
            return LoraContent(self._adapters(halves, settings, prefix, shown), {})
        halves = {key: half.flatten(1) if half.dim() > 2 else half for key, half in halves.items()}
        return LoraContent(
            self._adapters(halves, settings, prefix, shown),
            self._differences.read({key: tensors[key].float() for key in keys if key in differences}, shown),
        )

    def _without_leftovers(self, keys: list[str], shown: str) -> list[str]:
        """A file that has nothing else keeps them, and is then refused for them."""
        leftovers = list(filter(self._is_leftover, keys))
        if len(leftovers) in {0, len(keys)}:
            return keys
        log.warning(
            "Warning: %s has %s, for layers that only an earlier model has; no program applies them here",
            shown,
            some_of(leftovers, 1),
        )
        return [key for key in keys if not self._is_leftover(key)]

    def _own_keys(self, keys: Collection[str], shown: str, *, is_of_this_expert: bool) -> list[str]:
        """All of a file's keys, or this expert's where it has those of both."""
        numbers = {key: found[1] for key in keys if (found := _OF_AN_EXPERT.match(key))}
        if not numbers and self._needs_both and not is_of_this_expert:
            raise UserError(
                f"{shown} is one LoRA, and both experts need one; name a folder that has a high-noise and a"
                " low-noise file, or choose one expert"
            )
        if not numbers:
            return list(keys)
        if not self._noise:
            raise UserError(f"{shown} is for a model with two experts, and this model has one denoiser")
        if not (own := [key for key in keys if (numbers.get(key) == "2") == (self._noise == "low")]):
            raise UserError(f"{shown} has nothing for the {self._noise}-noise expert")
        return own

    def _adapters(
        self, tensors: Tensors, settings: Mapping[str, Any], prefix: str, shown: str
    ) -> dict[str, Adapter]:
        layers: dict[str, Tensors] = {}
        settings_of = {}
        others, repeated = [], []
        for name, tensor in tensors.items():
            if not (parsed := _KEY.fullmatch(name)):
                others.append(name)
                continue
            layer, part = parsed["layer"], parsed["alpha"] or _HALVES[parsed["half"]]
            if part in layers.setdefault(layer, {}):
                repeated.append(name)
            layers[layer][part] = tensor
            settings_of[layer] = _of_component(settings, name.partition(".")[0])
            refuse_a_changed_base(settings_of[layer], shown)
        found = {layer: ours for layer in layers if (ours := self._layers.get(canonical(prefix + layer)))}
        spellings = {counterpart: layer for layer, counterpart in found.items()}
        repeated += [layer for layer, counterpart in found.items() if spellings[counterpart] != layer]
        faults = {
            "are no part of a plain LoRA": others,
            "are in the file under two names": repeated,
            "are no linear layers of this model": [layer for layer in layers if layer not in found],
            "lack a matrix, or are for a model of another size": [
                layer for layer, counterpart in found.items() if not self._fits(layers[layer], counterpart)
            ],
        }
        if problems := [f"{some_of(names)} {fault}" for fault, names in faults.items() if names]:
            if not self._with_text_encoder and re.search("text_encoder|lora_te", str(problems)):
                problems.append("a text encoder's need train.textEncoder")
            raise UserError(f"{shown} cannot be loaded whole: {'; '.join(problems)}")
        return {
            name: Adapter(layers[layer]["down"], up * _strength(layer, layers[layer], settings_of[layer]))
            for layer, counterpart in found.items()
            for name, up in counterpart.parts(layers[layer]["up"], self.shapes).items()
        }

    def _fits(self, parts: Tensors, counterpart: Counterpart) -> bool:
        if not parts.keys() >= {"down", "up"} or parts["down"].dim() != 2:
            return False
        rank, columns = parts["down"].shape
        rows, inputs = counterpart.shape(self.shapes)
        return rank > 0 and parts["up"].shape == (rows, rank) and columns == inputs


def linear_shapes(module: Any) -> dict[str, torch.Size]:
    return {
        name: layer.weight.shape
        for name, layer in module.named_modules()
        if isinstance(layer, torch.nn.Linear)
    }


def _convolution_shapes(module: Any) -> dict[str, torch.Size]:
    """Each convolution's weight as the matrix that a LoRA's two halves multiply to."""
    return {
        name: layer.weight.flatten(1).shape
        for name, layer in module.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Conv3d)
    }


def _settings(folder: LoraFiles, file: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """peft's, from where diffusers keeps them in the header, or from its own file."""
    shown = folder.shown(file)
    config = posixpath.join(posixpath.dirname(file), paths.PEFT_CONFIG)
    try:
        written = metadata.get("lora_adapter_metadata")
        return dict(json.loads(written or (text_of(folder.read(config)) if folder.has(config) else "{}")))
    except NotTextError as error:
        raise UserError(f"the {paths.PEFT_CONFIG} beside {shown} {error}") from error
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{shown} has settings, in it or beside it, that are not a JSON object ({error})"
        ) from error


def _of_component(settings: Mapping[str, Any], component: str) -> dict[str, Any]:
    """Each component has its own alpha. diffusers puts its name before its settings, as before its keys."""
    own = {name: value for name, value in settings.items() if name.startswith(f"{component}.")}
    return {name.rpartition(".")[2]: value for name, value in (own or settings).items()}


def _strength(layer: str, parts: Tensors, settings: Mapping[str, Any]) -> float:
    """Alpha over the rank. A file that states no alpha has a strength of 1."""
    rank = len(parts["down"])
    patterns = (settings.get("alpha_pattern") or {}).items()
    matching = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", layer))
    alpha = float(parts.get("alpha", next(matching, settings.get("lora_alpha", rank))))
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)
