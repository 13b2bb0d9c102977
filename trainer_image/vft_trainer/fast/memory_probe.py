"""`recompute: auto`: finds by trial how little must be recomputed.

The trial runs on a twin of the denoiser whose weights all share one buffer. It needs the same activations,
but no other rank, so running out of memory in it is harmless at any ZeRO stage.
"""

import gc
from collections.abc import Callable
from typing import Any

import torch

from vft.spec.model import Recompute
from vft.spec.resolved import ResolvedSpec
from vft_trainer.estimate.rehearsal import blank_batch
from vft_trainer.families import Family
from vft_trainer.training.denoiser import put, skeleton
from vft_trainer.training.loss import Loss
from vft_trainer.training.recompute import LEVELS, Recomputation


def first_that_fits(
    family: Family,
    spec: ResolvedSpec,
    device: torch.device,
    spare_bytes: int,
    on_any_rank: Callable[[bool], bool],
) -> Recompute:
    """With `spare_bytes` left free. The last level is not tried, since nothing would follow it."""
    twin = _twin(family, spec, device)
    recomputation, loss = Recomputation(family.blocks(twin), "none"), Loss(family, spec, twin, device)
    bucket = max(spec.data.buckets, key=family.geometry.tokens)
    batch = blank_batch(family, spec, bucket, spec.train.micro_batch_size, torch.device("cpu"))

    def overflows() -> bool:
        try:
            _spare = torch.empty(spare_bytes, dtype=torch.uint8, device=device)
            loss(twin, batch).mean().backward()
        except torch.OutOfMemoryError:
            return True
        return False

    for recomputation.level in LEVELS[:-1]:
        overflowed = overflows()
        gc.collect()
        torch.cuda.empty_cache()
        if not on_any_rank(overflowed):
            return recomputation.level
    return LEVELS[-1]


def _twin(family: Family, spec: ResolvedSpec, device: torch.device) -> Any:
    twin = skeleton(family, spec.train)
    shared = torch.zeros(max(each.numel() for each in twin.parameters()), device=device)
    for name, empty in list(twin.named_parameters()):
        view = shared.view(empty.dtype)[: empty.numel()].view(empty.shape)
        put(twin, name, parameter := torch.nn.Parameter(view, empty.requires_grad))
        if parameter.requires_grad:  # The spare room stands for the gradients, which ZeRO divides.
            parameter.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    return twin.to(device)
