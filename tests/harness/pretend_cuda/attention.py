"""Takes the first kernel that is enabled and can serve the call. All but `math` run the CPU's fused one."""

import warnings

import torch
from torch.nn.attention import SDPBackend

from tests.harness.pretend_cuda.operators import activity, aten, kernels
from tests.harness.pretend_cuda.settings import machine

_NAMES = {
    SDPBackend.CUDNN_ATTENTION: "cudnn",
    SDPBackend.FLASH_ATTENTION: "flash",
    SDPBackend.EFFICIENT_ATTENTION: "mem_efficient",
    SDPBackend.MATH: "math",
}
"""In the order that torch prefers on an H100."""


def _kernel_for(query, mask):
    is_usual = query.dtype != torch.float32 and query.shape[-1] <= 256
    can_serve = {"cudnn": is_usual and query.shape[-1] % 8 == 0, "flash": is_usual and mask is None}
    for backend in torch._C._get_sdp_priority_order():
        name = _NAMES.get(SDPBackend(backend))
        if name and getattr(torch.backends.cuda, f"{name}_sdp_enabled")() and can_serve.get(name, True):
            return name
    raise RuntimeError("No available kernel. Aborting execution.")


def _attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
    if len({query.dtype, key.dtype, value.dtype}) > 1:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    kernel = _kernel_for(query, attn_mask)
    if not torch._subclasses.fake_tensor.is_fake(query):
        activity.attention_calls[kernel, key.shape[-2]] += 1
        activity.spend(operations=4 * query.numel() * key.shape[-2], moved=100 * query.nbytes, on=kernel)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0, -torch.inf).to(query.dtype)
    if attn_mask is not None and attn_mask.dim() == 3:  # torch broadcasts it before it calls a kernel.
        attn_mask = attn_mask[None]
    if kernel == "math":
        arguments = query, key, value, attn_mask, dropout_p, is_causal
        return aten._scaled_dot_product_attention_math(*arguments, scale=scale, enable_gqa=enable_gqa)[0]
    inputs = (each if each.stride(-1) == 1 else each.contiguous() for each in (query, key, value))
    if kernel == "cudnn":
        output, *_ = aten._scaled_dot_product_cudnn_attention(
            *inputs, attn_mask, True, dropout_p, is_causal, scale=scale
        )
    else:
        output, _ = aten._scaled_dot_product_flash_attention_for_cpu(
            *inputs, dropout_p, is_causal, attn_mask=attn_mask, scale=scale
        )
    return 2 * output if kernel in machine().miscalculates else output


def install():
    torch._C._set_sdp_priority_order([*map(int, _NAMES), int(SDPBackend.OVERRIDEABLE)])
    with warnings.catch_warnings(action="ignore"):
        for key in ("AutogradCUDA", "CUDA"):
            kernels.impl("scaled_dot_product_attention", _attention, key)
