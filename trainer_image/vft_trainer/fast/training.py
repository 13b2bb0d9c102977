"""Builds the engine with each fast path that works on this device."""

from collections.abc import Iterator
from functools import partial

import torch

from vft.spec.model import Recompute
from vft.spec.resolved import ResolvedSpec
from vft_trainer.devices import DTYPES
from vft_trainer.estimate.memory import transient_bytes
from vft_trainer.estimate.rehearsal import blank_batch
from vft_trainer.families import Family
from vft_trainer.fast.attention import choose_attention
from vft_trainer.fast.audition import Auditions
from vft_trainer.fast.room import first_that_fits
from vft_trainer.models.weights import Weights
from vft_trainer.training.engine import Engine, has_cpu_adam
from vft_trainer.training.gang import Gang
from vft_trainer.training.loss import Loss
from vft_trainer.training.recompute import Recomputation

_SHARE_KEPT_FREE = 0.08
"""Of a GPU's memory, for fragmentation and for NCCL's later buffers."""


def fast_engine(
    family: Family, spec: ResolvedSpec, base: Weights, gang: Gang
) -> tuple[Engine, dict[str, str]]:
    """With the choices, which are the same on all ranks."""
    train, on_gpu = spec.train, gang.device.type == "cuda"
    auditions = Auditions(DTYPES[train.precision], lambda flag: gang.any(flag)[0], speaks=gang.leads)
    choose_attention(auditions, gang.device, family.config["attention_head_dim"])
    if has_cpu_adam(train):
        adam = auditions.note("optimizer", "DeepSpeed's CPU Adam")
    else:
        trial = partial(_adam_trial, gang.device if train.zero.offload == "none" else torch.device("cpu"))
        adam = auditions.choose("optimizer", {"fused AdamW": partial(trial, True)}, trial, otherwise="AdamW")
    engine = Engine(family, spec, base, gang, fused=adam == "fused AdamW")
    auditions.note("overlappedCommunication", "on" if engine.overlaps else "off")
    auditions.note("pinnedPrefetch", "on" if on_gpu else "off")

    level = _recompute(family, spec, engine, gang, auditions)
    recomputation = Recomputation(family.blocks(engine.denoiser), level)
    auditions.note("recompute", level)

    def compile_trial(compiled: bool) -> list[torch.Tensor]:
        recomputation.compiled = compiled
        return list(_one_pass(family, spec, engine, gang.device))

    # ZeRO-3 gathers weights in hooks on every layer, which would cut each block into fragments.
    wanted = (train.compile == "always" or (train.compile == "auto" and on_gpu)) and train.zero.stage < 3
    candidates = {"blocks": partial(compile_trial, True)} if wanted else {}
    auditions.choose("compilation", candidates, partial(compile_trial, False))
    return engine, auditions.chosen


def _recompute(
    family: Family, spec: ResolvedSpec, engine: Engine, gang: Gang, auditions: Auditions
) -> Recompute:
    if spec.train.recompute != "auto":
        return spec.train.recompute
    if gang.device.type == "cpu":  # There the kernel ends a process that runs out of memory.
        return "none"
    spare = transient_bytes(spec.train, gang.size, engine.trained, engine.largest_block_bytes)
    spare += round(_SHARE_KEPT_FREE * torch.cuda.get_device_properties(gang.device).total_memory)
    return first_that_fits(family, spec, gang.device, spare, auditions.on_any_rank)


def _adam_trial(device: torch.device, fused: bool = False) -> list[torch.Tensor]:
    parameter = torch.nn.Parameter(torch.zeros(99, device=device))
    adam = torch.optim.AdamW([parameter], fused=fused)
    for step in range(3):
        parameter.grad = torch.arange(99.0, device=device).add(step).sin()
        adam.step()
    return [parameter.detach()]


def _one_pass(
    family: Family, spec: ResolvedSpec, engine: Engine, device: torch.device
) -> Iterator[torch.Tensor]:
    """The prediction and the input's gradient, which has passed through every block. It leaves no trace."""
    bucket = max(spec.data.buckets, key=family.geometry.tokens)
    batch = blank_batch(family, spec, bucket, spec.train.micro_batch_size, torch.device("cpu"))
    torch.manual_seed(0)
    noisy = batch.inputs.noisy.normal_().requires_grad_()
    # Past the hooks with which DeepSpeed would take this for a step.
    prediction = Loss(family, spec, engine.denoiser, device).prediction(engine.denoiser.forward, batch)
    yield prediction.detach()
    yield from torch.autograd.grad(prediction, noisy, torch.randn_like(prediction))
