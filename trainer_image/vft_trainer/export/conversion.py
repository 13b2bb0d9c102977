"""Gives a LoRA one rank and one precision, and measures how far that takes it from what it was."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from vft.common.errors import UserError
from vft_trainer.models.adapter_algebra import joined, lowered, norm
from vft_trainer.models.denoiser import first_down
from vft_trainer.models.lora_reader import Adapter


@dataclass(frozen=True)
class LayerError:
    """Two Frobenius norms of one layer."""

    difference: float
    """The norm of the difference between what the two LoRAs add."""
    original: float
    """The norm of what the original adds."""


def converted(adapters: Mapping[str, Adapter], rank: int, dtype: torch.dtype) -> dict[str, Adapter]:
    """Every layer gets this very rank, since some loaders take one for the whole file."""
    result = {}
    for layer, adapter in adapters.items():
        full = _padded(lowered(adapter, rank), rank, layer)
        result[layer] = narrow = Adapter(full.down.to(dtype), full.up.to(dtype))
        if not (narrow.down.isfinite().all() and narrow.up.isfinite().all()):
            raise UserError(f"{layer} has values that are too large for this precision; choose bf16 or fp32")
    return result


def layer_errors(original: Mapping[str, Adapter], result: Mapping[str, Adapter]) -> dict[str, LayerError]:
    def error(layer: str) -> LayerError:
        difference = joined([({layer: original[layer]}, 1), ({layer: result[layer]}, -1)])[layer]
        return LayerError(norm(difference), norm(original[layer]))

    return {layer: error(layer) for layer in original}


def relative_error(*errors: LayerError) -> float:
    """The norm of the differences of all these layers, over that of their originals."""
    original = math.hypot(*(error.original for error in errors))
    return math.hypot(*(error.difference for error in errors)) / original if original else 0


def _padded(adapter: Adapter, rank: int, layer: str) -> Adapter:
    """The added ranks are as a new LoRA's are: they add nothing, and a later run can train them."""
    present, inputs = adapter.down.shape
    if present == rank:
        return adapter
    down = torch.cat([adapter.down, first_down(layer, torch.Size([rank - present, inputs]), seed=0)])
    return Adapter(down, torch.nn.functional.pad(adapter.up, (0, rank - present)))
