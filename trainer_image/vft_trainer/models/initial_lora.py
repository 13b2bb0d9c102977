"""The LoRA that a run starts from."""

import re
from collections.abc import Collection, Mapping

import torch

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.spec import train as written_train
from vft.spec.defaults import LoraDefaults
from vft.spec.resolved import Lora
from vft.store import OpenStore
from vft_trainer.families import Family
from vft_trainer.families.part import Tensors
from vft_trainer.models import text_encoder
from vft_trainer.models.denoiser import build_stock, first_down, selects
from vft_trainer.models.lora_reader import linear_shapes, read_lora


class InitialLora:
    """The LoRA from which one denoiser starts, with any adapters of the text encoder."""

    def __init__(self, train: written_train.Train, family: Family, open_store: OpenStore) -> None:
        assert train.lora.initial
        self._family = family
        has_text = train.text_encoder is not None
        self._adapters = read_lora(
            train.lora.initial, family, open_store, with_text_encoder=has_text, setting="train.lora.initial"
        )

    @property
    def rank(self) -> int:
        return max(len(adapter.down) for adapter in self._adapters.values())

    def targets(self, usual: Collection[str]) -> list[str]:
        """Patterns for the denoiser's layers that it adapts and the `usual` ones do not select."""
        layers = (name for name in self._adapters if not name.startswith(text_encoder.PREFIX))
        others = [name for name in layers if not any(selects(target, name) for target in usual)]
        patterns = {name: re.sub(r"blocks\.\d+", "blocks.*", name) for name in others}
        linear = linear_shapes(build_stock(self._family.denoiser))
        is_whole = {
            pattern: all(name in self._adapters for name in linear if selects(pattern, name))
            for pattern in set(patterns.values())
        }
        return sorted({pattern if is_whole[pattern] else name for name, pattern in patterns.items()})

    def weights(self, lora: Lora, shapes: Mapping[str, torch.Size], seed: int) -> Tensors:
        """By parameter name. Layers and ranks that it lacks start as they would without it."""
        is_one_of_a_pair = len(self._family.config.trained_folders) > 1  # The other may have the larger rank.
        if self.rank > lora.rank or (self.rank < lora.rank and not is_one_of_a_pair):
            raise UserError(
                f"train.lora.initial has rank {self.rank}, and train.lora.rank is {lora.rank};"
                " leave that unset"
            )
        if others := [layer for layer in self._adapters if f"{layer}.lora_A.default.weight" not in shapes]:
            raise UserError(
                f"train.lora.initial adapts {some_of(others)}, which train.lora.targets does not select;"
                " leave that unset"
            )
        weights = {}
        for layer, adapter in self._adapters.items():
            down, up = (f"{layer}.lora_{half}.default.weight" for half in "AB")
            weights[down] = torch.cat(
                [adapter.down, first_down(down, shapes[down], seed)[len(adapter.down) :]]
            )
            weights[up] = torch.nn.functional.pad(
                adapter.up * lora.rank / lora.alpha, (0, lora.rank - len(adapter.down))
            )
        return weights


def fitted_to(loras: Collection[InitialLora], usual: LoraDefaults) -> LoraDefaults:
    """The usual defaults, with the rank and the further targets with which these LoRAs load whole."""
    rank = max(lora.rank for lora in loras)
    further = {target for lora in loras for target in lora.targets(usual.targets)}
    return usual.but(rank=rank, alpha=rank, targets=[*usual.targets, *sorted(further)])
