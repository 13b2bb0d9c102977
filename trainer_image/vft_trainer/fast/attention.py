"""Chooses the kernel behind torch's own attention, which every family calls, CogVideoX included."""

import contextlib
import importlib.util
from functools import partial

import torch
from torch.nn import attention
from torch.nn.attention import SDPBackend

from vft_trainer.fast.audition import Auditions

_FALLBACKS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""For the calls that the chosen kernel cannot take, such as those with a mask."""
_KERNELS = {
    "FlashAttention 3": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
}
_for_this_process = contextlib.ExitStack()


def choose_attention(auditions: Auditions, device: torch.device, head_size: int) -> None:
    offered = ["flash"]
    if device.type == "cuda":
        installed = not auditions.on_any_rank(importlib.util.find_spec("flash_attn_interface") is None)
        halves = [*["FlashAttention 3"] * installed, "cuDNN", "flash"]
        offered = [*(halves if auditions.dtype != torch.float32 else []), "memory-efficient"]
    generator = torch.Generator().manual_seed(0)
    *inputs, gradient = torch.randn(4, 1, 2, 333, head_size, generator=generator).to(device, auditions.dtype)

    def trial(name: str) -> list[torch.Tensor]:
        if attention.current_flash_attention_impl():
            attention.restore_flash_attention_impl()
        if name == "FlashAttention 3":
            attention.activate_flash_attention_impl("FA3")
        query, key, value = (each.clone().requires_grad_() for each in inputs)
        with attention.sdpa_kernel(_KERNELS.get(name, SDPBackend.MATH)):
            output = torch.nn.functional.scaled_dot_product_attention(query, key, value)
        return [output, *torch.autograd.grad(output, (query, key, value), gradient)]

    candidates = {name: partial(trial, name) for name in offered}
    chosen = auditions.choose("attention", candidates, partial(trial, "plain"), otherwise="plain")
    # Those that were tried before it have failed, and stay off.
    failed = {_KERNELS[name] for name in offered[: [*offered, "plain"].index(chosen)]}
    kernels = [_KERNELS.get(chosen, SDPBackend.MATH), *(each for each in _FALLBACKS if each not in failed)]
    _for_this_process.close()
    _for_this_process.enter_context(attention.sdpa_kernel(list(dict.fromkeys(kernels)), set_priority=True))
