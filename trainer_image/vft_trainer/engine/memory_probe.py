"""`recompute: auto`: finds by trial how little must be recomputed.

The trial runs on copies of the models whose weights all share one buffer. It needs the same activations,
but no other rank, so running out of memory in it is harmless at any ZeRO stage.
"""

import gc
from typing import Any

import torch

from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.method import Method, Phase
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import RecomputePlan
from vft_trainer.models.denoiser import set_tensor
from vft_trainer.runtime.hardware import allocator_bytes


class MemoryProbe:
    """Tries one phase on the largest bucket."""

    def __init__(self, method: Method, phase: Phase, spec: ResolvedSpec, device: torch.device) -> None:
        self._device = device
        self._phase = phase
        context = ContextGroup(size=spec.compute.degree)
        plans = method.models()
        self._models = {name: plan.empty_model(spec.data, device, context) for name, plan in plans.items()}
        _share_one_buffer(torch.nn.ModuleList(model.module for model in self._models.values()), device)
        blocks = [model.blocks for model in self._models.values()]
        self._recomputation = Recomputation(blocks, RecomputePlan("none"))
        family = plans[phase.model].family
        bucket = max(spec.data.buckets, key=family.geometry.tokens)
        size = spec.train.micro_batch_size
        self._batch = blank_batch(family, spec, bucket, size, torch.device("cpu"), phase.views)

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
            self._phase.losses(self._models, self._batch).values.mean().backward()
        except torch.OutOfMemoryError:
            return False
        return True


def _share_one_buffer(modules: Any, device: torch.device) -> None:
    shared = torch.zeros(max(parameter.numel() for parameter in modules.parameters()), device=device)
    for name, empty in list(modules.named_parameters()):
        view = shared.view(empty.dtype)[: empty.numel()].view(empty.shape)
        set_tensor(modules, name, parameter := torch.nn.Parameter(view, empty.requires_grad))
        if parameter.requires_grad:  # The caller sets room aside for the gradients, which ZeRO divides.
            parameter.register_post_accumulate_grad_hook(lambda trained: setattr(trained, "grad", None))
    modules.to(device)
