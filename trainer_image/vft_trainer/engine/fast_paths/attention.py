"""Chooses the kernel behind torch's own attention, which every family calls, CogVideoX included."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import attention
from torch.nn.attention import SDPBackend
from torch.nn.functional import scaled_dot_product_attention

from vft_trainer.engine.fast_paths import cudnn_backward
from vft_trainer.engine.fast_paths.selector import FastPath, FastPathSelector, Workload
from vft_trainer.engine.memory_trace import AttentionCall
from vft_trainer.runtime.cudnn import TILE

_PATH = "attention"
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
_PROJECTIONS = (".to_q", ".to_k", ".to_v")
_TOKENS_COMPARED = 16
_for_this_process = contextlib.ExitStack()


def attention_kernels(device: torch.device, dtype: torch.dtype) -> list[str]:
    """The kernels that this process can use, from the most preferred."""
    if device.type != "cuda":
        return ["flash"]
    if dtype == torch.float32:
        return ["memory-efficient"]
    first = [_FLASH_3] if importlib.util.find_spec("flash_attn_interface") else []
    return [*first, _CUDNN, "flash", "memory-efficient"]


def attention_path(
    kernels: list[str],
    device: torch.device,
    dtype: torch.dtype,
    *,
    head_size: int,
    calls: Callable[[], Iterable[AttentionCall]],
    description: str,
    lengths_vary: bool = False,
) -> FastPath:
    """The choice of kernel. It is timed on `calls`, but checked on a small one, where plain attention fits.

    If `lengths_vary`, cuDNN is timed with the padding and the mask that keep its plans few.
    """
    generator = torch.Generator().manual_seed(0)
    *inputs, gradient = torch.randn(4, 1, 2, 333, head_size, generator=generator).to(device, dtype)
    current = _PLAIN

    def switch_to(name: str) -> None:
        nonlocal current
        _use(current := name)

    def results() -> list[torch.Tensor]:
        query, key, value = (tensor.clone().requires_grad_() for tensor in inputs)
        with attention.sdpa_kernel(_KERNELS[current]):
            output = scaled_dot_product_attention(query, key, value)
        return [output, *torch.autograd.grad(output, (query, key, value), gradient)]

    @functools.lru_cache(maxsize=1)
    def real_inputs(is_padded: bool) -> list[tuple[list[torch.Tensor], torch.Tensor | None]]:
        return [_inputs_like(_padded(call) if is_padded else call, device, dtype) for call in calls()]

    def run() -> None:
        for tensors, mask in real_inputs(lengths_vary and current == _CUDNN):
            output = scaled_dot_product_attention(tensors[0], tensors[1], tensors[2], mask)
            torch.autograd.grad(output, tensors, output.detach())

    return FastPath(_PATH, kernels, _PLAIN, switch_to, results, dtype, Workload(description, run))


def choose_attention(selector: FastPathSelector, path: FastPath) -> None:
    _use(selector.choose(path), avoiding=selector.rejected_of(_PATH))


def confirm_attention(
    selector: FastPathSelector,
    kernels: Sequence[str],
    module: Any,
    one_pass: Callable[[], list[torch.Tensor]],
    dtype: torch.dtype,
) -> None:
    """Holds the chosen kernel to a pass through the whole denoiser, whose layers differ in their layouts.

    Plain attention would not fit there. The last kernel that agreed with it on the small call stands in.
    """
    working = [name for name in kernels if name not in selector.rejected_of(_PATH)]
    if not working:
        return

    def switch_to(name: str) -> None:
        _use(name, avoiding=selector.rejected_of(_PATH))

    def results() -> list[torch.Tensor]:
        with _gradients_of_projections(module) as gradients:
            return [*one_pass(), torch.cat(gradients)]

    candidates = list(dict.fromkeys([selector.chosen[_PATH], *working]))
    selector.choose(FastPath(_PATH, candidates, working[-1], switch_to, results, dtype, is_whole_pass=True))


@contextlib.contextmanager
def _gradients_of_projections(module: Any) -> Iterator[list[torch.Tensor]]:
    """Collects some tokens' gradients as they leave each attention, before residuals can hide a fault."""
    gradients: list[torch.Tensor] = []

    def keep(gradient: torch.Tensor) -> None:
        gradients.append(gradient[-1, -_TOKENS_COMPARED:].flatten().to(torch.float32, copy=True))

    def watch(_layer: Any, _inputs: Any, output: torch.Tensor) -> None:
        if output.requires_grad:
            output.register_hook(keep)

    with contextlib.ExitStack() as hooks:
        for name, layer in module.named_modules():
            if name.endswith(_PROJECTIONS):
                hooks.enter_context(layer.register_forward_hook(watch))
        yield gradients


def _use(name: str, avoiding: Collection[str] = ()) -> None:
    if attention.current_flash_attention_impl():
        attention.restore_flash_attention_impl()
    if name == _FLASH_3:
        attention.activate_flash_attention_impl("FA3")
    if name == _CUDNN:
        cudnn_backward.install_guard()
    kernels = dict.fromkeys(_KERNELS[kernel] for kernel in (name, *_FALLBACKS) if kernel not in avoiding)
    _for_this_process.close()
    _for_this_process.enter_context(attention.sdpa_kernel(list(kernels), set_priority=True))


def _padded(call: AttentionCall) -> AttentionCall:
    size, heads, length, channels = call.key
    shape = (size, heads, length + -length % TILE, channels)
    return replace(call, query=shape, key=shape, mask=(size, 1, 1, shape[2]))


def _inputs_like(
    call: AttentionCall, device: torch.device, dtype: torch.dtype
) -> tuple[list[torch.Tensor], torch.Tensor | None]:
    shapes = (call.query, call.key, call.key)
    tensors = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]
    return tensors, torch.zeros(call.mask, device=device, dtype=dtype) if call.mask else None
