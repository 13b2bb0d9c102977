"""Sums, ranks and norms of adapters. None of it forms a matrix of the size of a layer's weight."""

import math
from collections.abc import Iterable, Mapping

import torch

from vft_trainer.models.lora_reader import Adapter


def joined(loras: Iterable[tuple[Mapping[str, Adapter], float]]) -> dict[str, Adapter]:
    """One LoRA that adds exactly what all of these add at their strengths. Each layer's ranks add up."""
    pieces: dict[str, list[Adapter]] = {}
    for adapters, strength in loras:
        for layer, adapter in adapters.items():
            pieces.setdefault(layer, []).append(Adapter(adapter.down, adapter.up * strength))
    return {
        layer: Adapter(
            torch.cat([part.down for part in parts]), torch.cat([part.up for part in parts], dim=1)
        )
        for layer, parts in pieces.items()
    }


def without_unused_ranks(adapter: Adapter) -> Adapter:
    """Drops the ranks that add nothing, such as those of a fused layer's other pieces."""
    used = adapter.up.any(dim=0) & adapter.down.any(dim=1)
    return Adapter(adapter.down[used], adapter.up[:, used])


def lowered(adapter: Adapter, rank: int) -> Adapter:
    """The nearest adapter, in Frobenius norm, that has at most this rank.

    With up = QR and down = (PS)', the product's SVD follows from that of the small RS'.
    """
    if len(adapter.down) <= rank:
        return adapter
    up_basis, up_core = torch.linalg.qr(adapter.up.double())
    down_basis, down_core = torch.linalg.qr(adapter.down.double().T)
    left, values, right = torch.linalg.svd(up_core @ down_core.T, full_matrices=False)
    roots = values[:rank].sqrt()  # With half in each matrix, both stay within fp16's range.
    down = roots[:, None] * right[:rank] @ down_basis.T
    up = up_basis @ left[:, :rank] * roots
    return Adapter(down.to(adapter.down.dtype), up.to(adapter.up.dtype))


def norm(adapter: Adapter) -> float:
    """The Frobenius norm of what the adapter adds to its layer's weight."""
    down, up = adapter.down.double(), adapter.up.double()
    return math.sqrt(max(float(((up.T @ up) * (down @ down.T)).sum()), 0))
