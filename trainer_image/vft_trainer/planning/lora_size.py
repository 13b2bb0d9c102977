"""Refuses a LoRA whose files could not be exported."""

from collections.abc import Collection

from vft.common.errors import UserError
from vft.spec.resolved import Lora
from vft_trainer.families import Family
from vft_trainer.families.naming import DIFFUSERS
from vft_trainer.models.denoiser import build_stock, selects
from vft_trainer.models.lora_reader import linear_shapes

_MOST_VALUES = 1_300_000_000
"""In fp32, a file must fit the 5 GiB that S3 takes in one request."""
_MOST_GROWTH = 8
"""A generous bound on how much larger fused layers make ComfyUI's file."""


def refuse_too_large_a_lora(family: Family, lora: Lora, *, parameters: int) -> None:
    """`parameters` are those that are trained for one denoiser."""
    if parameters * _MOST_GROWTH <= _MOST_VALUES:
        return
    values = max(parameters, _values_for_comfyui(family, lora))
    if values > _MOST_VALUES:
        most_rank = lora.rank * _MOST_VALUES // values
        raise UserError(
            f"the LoRA's largest file would have {values:,} values, and the limit is {_MOST_VALUES:,};"
            f" lower train.lora.rank to {most_rank}, or name fewer train.lora.targets"
        )


def refuse_too_large_an_export(family: Family, lora: Lora, frozen_rank: int, layers: Collection[str]) -> None:
    """The export has frozen adapters of these `layers` joined in, which together add `frozen_rank`."""
    joined = lora.but(rank=lora.rank + frozen_rank, targets=[*lora.targets, *layers])
    if (values := _values_for_comfyui(family, joined)) > _MOST_VALUES:
        raise UserError(
            f"with model.adapters joined in, the export would have rank {joined.rank}, and its file can hold"
            f" {joined.rank * _MOST_VALUES // values}; lower train.lora.rank, or an adapter's rank with"
            " `vft convert --rank`"
        )


def _values_for_comfyui(family: Family, lora: Lora) -> int:
    """A fused layer has the sum of its pieces' ranks, over the rows of all its pieces."""
    shapes = linear_shapes(build_stock(family.denoiser))
    adapted = {name for name in shapes if any(selects(target, name) for target in lora.targets)}
    total = 0
    for fused in (family.export.comfyui or DIFFUSERS).counterparts(shapes).values():
        rows, _ = fused.shape(shapes)
        total += sum(lora.rank * (rows + shapes[name][1]) for name in fused.names if name in adapted)
    return total
