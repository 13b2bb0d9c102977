"""`recompute: auto`: finds by trial how little must be recomputed.

The trial runs on a copy of the denoiser whose weights all share one buffer. It needs the same activations,
but no other rank, so running out of memory in it is harmless at any ZeRO stage.
"""

import gc
from typing import Any

import torch

from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.context_parallel import share_examples
from vft_trainer.engine.loss import Loss
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import RecomputePlan
from vft_trainer.families import Family
from vft_trainer.models.denoiser import build_empty, set_tensor
from vft_trainer.runtime.hardware import allocator_bytes


class MemoryProbe:
    """Tries passes over the largest bucket."""

    def __init__(self, family: Family, spec: ResolvedSpec, device: torch.device) -> None:
        self._device = device
        self._module = _with_shared_weights(family, spec, device)
        context = ContextGroup(size=spec.compute.degree)
        share_examples(family.denoiser, self._module, context)
        self._recomputation = Recomputation([family.denoiser.blocks(self._module)], RecomputePlan("none"))
        self._loss = Loss(family.denoiser, family.task, spec, self._module, device, context)
        bucket = max(spec.data.buckets, key=family.geometry.tokens)
        self._batch = blank_batch(family, spec, bucket, spec.train.micro_batch_size, torch.device("cpu"))

    def room_left(self, plan: RecomputePlan) -> int:
        """The bytes that torch could still have taken at the pass's peak, or -1 if it ran out of memory."""
        self._recomputation.plan = plan
        torch.cuda.reset_peak_memory_stats(self._device)
        fits = self._passes()
        peak = torch.cuda.max_memory_allocated(self._device)
        gc.collect()
        torch.cuda.empty_cache()
        # What torch may take is less than its share where another process or library has taken more.
        free, total = torch.cuda.mem_get_info(self._device)
        limit = min(allocator_bytes(total), free + torch.cuda.memory_reserved(self._device))
        return limit - peak if fits else -1

    def _passes(self) -> bool:
        try:
            self._loss(self._module, self._batch).mean().backward()
        except torch.OutOfMemoryError:
            return False
        return True


def _with_shared_weights(family: Family, spec: ResolvedSpec, device: torch.device) -> Any:
    module = build_empty(family, spec.train)
    shared = torch.zeros(max(each.numel() for each in module.parameters()), device=device)
    for name, empty in list(module.named_parameters()):
        view = shared.view(empty.dtype)[: empty.numel()].view(empty.shape)
        set_tensor(module, name, parameter := torch.nn.Parameter(view, empty.requires_grad))
        if parameter.requires_grad:  # The caller sets room aside for the gradients, which ZeRO divides.
            parameter.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    return module.to(device)
