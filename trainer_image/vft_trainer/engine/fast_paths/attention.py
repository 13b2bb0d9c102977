"""Chooses the kernel behind torch's own attention, which every family calls, CogVideoX included."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Collection, Iterable

import torch
from torch.nn import attention
from torch.nn.attention import SDPBackend
from torch.nn.functional import scaled_dot_product_attention

from vft_trainer.engine.fast_paths.selector import FastPath, FastPathSelector, Workload
from vft_trainer.engine.memory_trace import AttentionCall

_FLASH_3 = "FlashAttention 3"
_CUDNN = "cuDNN"
_PLAIN = "plain"
_KERNELS = {
    _FLASH_3: SDPBackend.FLASH_ATTENTION,
    _CUDNN: SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
    _PLAIN: SDPBackend.MATH,
}
_FALLBACKS = ("flash", "memory-efficient", _PLAIN)
"""For the calls that the chosen kernel cannot take, such as those with a mask."""
_for_this_process = contextlib.ExitStack()


def attention_kernels(device: torch.device, dtype: torch.dtype, *, lengths_vary: bool = False) -> list[str]:
    """The kernels, from the most preferred. cuDNN plans for each length, which costs more than it saves."""
    if device.type != "cuda":
        return ["flash"]
    if dtype == torch.float32:
        return ["memory-efficient"]
    is_offered = {_FLASH_3: bool(importlib.util.find_spec("flash_attn_interface")), _CUDNN: not lengths_vary}
    return [name for name in _KERNELS if is_offered.get(name, name != _PLAIN)]


def without_cudnn() -> contextlib.AbstractContextManager[object]:
    """Keeps torch's own choice of kernel off cuDNN, for work whose lengths vary."""
    return attention.sdpa_kernel([_KERNELS[name] for name in _FALLBACKS])


def attention_path(
    kernels: list[str],
    device: torch.device,
    dtype: torch.dtype,
    *,
    head_size: int,
    calls: Callable[[], Iterable[AttentionCall]],
    description: str,
) -> FastPath:
    """The choice of kernel.

    It is timed on `calls`, but checked on a small one, where plain attention fits.
    """
    generator = torch.Generator().manual_seed(0)
    *inputs, gradient = torch.randn(4, 1, 2, 333, head_size, generator=generator).to(device, dtype)
    current = _PLAIN

    def switch_to(name: str) -> None:
        nonlocal current
        _use(current := name)

    def results() -> list[torch.Tensor]:
        query, key, value = (each.clone().requires_grad_() for each in inputs)
        with attention.sdpa_kernel(_KERNELS[current]):
            output = scaled_dot_product_attention(query, key, value)
        return [output, *torch.autograd.grad(output, (query, key, value), gradient)]

    @functools.cache
    def real_inputs() -> list[tuple[list[torch.Tensor], torch.Tensor | None]]:
        return [_inputs_like(call, device, dtype) for call in calls()]

    def run() -> None:
        for tensors, mask in real_inputs():
            output = scaled_dot_product_attention(tensors[0], tensors[1], tensors[2], mask)
            torch.autograd.grad(output, tensors, output.detach())

    return FastPath("attention", kernels, _PLAIN, switch_to, results, dtype, Workload(description, run))


def choose_attention(selector: FastPathSelector, path: FastPath) -> None:
    chosen = selector.choose(path)
    _use(chosen, avoiding={kernel for name, kernel in selector.rejected if name == path.name})


def _use(name: str, avoiding: Collection[str] = ()) -> None:
    if attention.current_flash_attention_impl():
        attention.restore_flash_attention_impl()
    if name == _FLASH_3:
        attention.activate_flash_attention_impl("FA3")
    kernels = dict.fromkeys(_KERNELS[each] for each in (name, *_FALLBACKS) if each not in avoiding)
    _for_this_process.close()
    _for_this_process.enter_context(attention.sdpa_kernel(list(kernels), set_priority=True))


def _inputs_like(
    call: AttentionCall, device: torch.device, dtype: torch.dtype
) -> tuple[list[torch.Tensor], torch.Tensor | None]:
    shapes = (call.query, call.key, call.key)
    tensors = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]
    return tensors, torch.zeros(call.mask, device=device, dtype=dtype) if call.mask else None
