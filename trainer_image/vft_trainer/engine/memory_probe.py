"""`recompute: auto`: finds by trial how little must be recomputed.

The trial runs on a copy of the denoiser whose weights all share one buffer. It needs the same activations,
but no other rank, so running out of memory in it is harmless at any ZeRO stage.
"""

import gc
from collections.abc import Callable
from typing import Any

import torch

from vft.spec.model import Recompute
from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.context_parallel import share_examples
from vft_trainer.engine.loss import Loss
from vft_trainer.engine.recompute import LEVELS, Recomputation
from vft_trainer.families import Family
from vft_trainer.models.denoiser import build_empty, set_tensor


def first_that_fits(
    family: Family,
    spec: ResolvedSpec,
    device: torch.device,
    spare_bytes: int,
    on_any_rank: Callable[[bool], bool],
) -> Recompute:
    """The first level that leaves `spare_bytes` free.

    The last is not tried, since nothing would follow it.
    """
    module = _with_shared_weights(family, spec, device)
    context = ContextGroup(size=spec.compute.degree)
    share_examples(family.denoiser, module, context)
    recomputation = Recomputation(family.denoiser.blocks(module), "none")
    loss = Loss(family.denoiser, family.task, spec, module, device, context)
    bucket = max(spec.data.buckets, key=family.geometry.tokens)
    batch = blank_batch(family, spec, bucket, spec.train.micro_batch_size, torch.device("cpu"))

    def overflows() -> bool:
        try:
            _spare = torch.empty(spare_bytes, dtype=torch.uint8, device=device)
            loss(module, batch).mean().backward()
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


def _with_shared_weights(family: Family, spec: ResolvedSpec, device: torch.device) -> Any:
    module = build_empty(family, spec.train)
    shared = torch.zeros(max(each.numel() for each in module.parameters()), device=device)
    for name, empty in list(module.named_parameters()):
        view = shared.view(empty.dtype)[: empty.numel()].view(empty.shape)
        set_tensor(module, name, parameter := torch.nn.Parameter(view, empty.requires_grad))
        if parameter.requires_grad:  # The spare room stands for the gradients, which ZeRO divides.
            parameter.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    return module.to(device)
