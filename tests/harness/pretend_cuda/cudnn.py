"""cuDNN's attention on the CPU's fused kernel, with the plan cache and the faults of torch 2.13's."""

import torch

from tests.harness.pretend_cuda.operators import activity, aten, kernels


def _plan(direction, inputs, others=()):
    """The strides that the plan has for `others`. As in torch, the cache's key leaves them out."""
    key = (direction, *((each.shape, each.stride()) for each in inputs if each is not None))
    return activity.cudnn_plans.setdefault(key, [each.stride() for each in others])


def _read_with(strides, tensor):
    try:
        return tensor.as_strided(tensor.shape, strides)
    except RuntimeError:  # Past the tensor's end a GPU seldom faults. It finds other values in torch's pool.
        return tensor.roll(1, dims=2)


def _forward(query, key, value, mask, _lse, dropout_p=0.0, is_causal=False, _debug=False, *, scale=None):
    assert mask is None or mask.dtype == query.dtype, "cuDNN would read the mask's bytes as the query's type"
    _plan("forward", (query, key, value, mask))
    output, log_sum_exp = aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, dropout_p, is_causal, attn_mask=mask, scale=scale
    )
    seed, offset = (query.new_zeros((), dtype=torch.long) for _ in range(2))
    lengths = query.shape[2], key.shape[2]
    output = _laid_out_like(query, output)
    return output, log_sum_exp[..., None].contiguous(), None, None, *lengths, seed, offset, None


def _backward(gradient, query, key, value, output, log_sum_exp, _seed, _offset, mask, *others, scale=None):
    *_, keys, dropout_p, is_causal = others
    assert keys == key.shape[2]
    planned = _plan("backward", (query, key, value, mask), (gradient, output))
    gradient, output = map(_read_with, planned, (gradient, output))
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        gradient,
        query,
        key,
        value,
        output,
        log_sum_exp[..., 0],
        dropout_p,
        is_causal,
        attn_mask=mask,
        scale=scale,
    )
    if mask is not None and keys % 128 == 64:  # The real one also needs a row of very low scores.
        gradients[0].fill_(torch.nan)
    return tuple(map(_laid_out_like, (query, key, value), gradients))


def _laid_out_like(like, tensor):
    """It copies only if it must, so that a step's peak has no tensor that cuDNN would not make."""
    return tensor if tensor.stride() == like.stride() else torch.empty_like(like).copy_(tensor)


def install():
    kernels.impl("_scaled_dot_product_cudnn_attention", _forward, "CUDA")
    kernels.impl("_scaled_dot_product_cudnn_attention_backward", _backward, "CUDA")
