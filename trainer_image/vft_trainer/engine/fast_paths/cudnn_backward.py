"""Keeps two faults out of the backward pass of cuDNN's attention. Checked against torch 2.13 and cuDNN 9.20.

- torch reuses a plan whenever the query, key, value and mask have the same strides, though the plan also
  fixes the strides of the output and of its gradient. A layer whose gradient is laid out differently from an
  earlier layer's would have it read wrongly, or out of bounds.
- With a mask, and keys that fill just half of their last tile, the query's gradient can be NaN
  (https://github.com/pytorch/pytorch/issues/196678).

The guard replaces the operator's kernel. Compiled code calls that too, whereas the compiler would undo a
change of layout that was made above it.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import pad

from vft_trainer.runtime.cudnn import TILE

_OPERATOR = "_scaled_dot_product_cudnn_attention_backward"
_Gradients = tuple[torch.Tensor, ...]


@functools.cache
def install_guard() -> torch.library.Library:
    """Guards the operator for the rest of this process. The cache keeps the registration alive."""
    kernel: Any = torch.library.get_kernel(f"aten::{_OPERATOR}", "CUDA")
    library = torch.library.Library("aten", "IMPL")

    def guarded(dispatch_keys: Any, *args: Any, **kwargs: Any) -> _Gradients:
        return _backward(functools.partial(kernel.call_boxed, dispatch_keys, **kwargs), *args)

    with warnings.catch_warnings(action="ignore"):  # torch warns of any kernel that is replaced.
        library.impl(_OPERATOR, guarded, "CUDA", with_keyset=True, allow_override=True)
    return library


def _backward(
    kernel: Callable[..., _Gradients],
    gradient: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    output: torch.Tensor,
    log_sum_exp: torch.Tensor,
    seed: torch.Tensor,
    offset: torch.Tensor,
    mask: torch.Tensor | None,
    query_starts: torch.Tensor | None,
    key_starts: torch.Tensor | None,
    queries: int,
    keys: int,
    *settings: Any,
) -> _Gradients:
    gradient, output = (_laid_out_like(query, tensor) for tensor in (gradient, output))

    def run(key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None, keys: int) -> _Gradients:
        tensors = (gradient, query, key, value, output, log_sum_exp, seed, offset, mask)
        return tuple(kernel(*tensors, query_starts, key_starts, queries, keys, *settings))

    length = key.shape[2]
    if mask is None or length % TILE != TILE // 2:
        return run(key, value, mask, keys)
    # The tile is filled up with keys that the mask hides, which change no other gradient.
    filled_key, filled_value = (pad(tensor, (0, 0, 0, TILE // 2)) for tensor in (key, value))
    filled_mask = pad(mask, (0, TILE // 2), value=-torch.inf)
    of_query, *others = run(filled_key, filled_value, filled_mask, length + TILE // 2)
    pairs = zip((key, value), others, strict=True)
    return of_query, *(torch.empty_like(like).copy_(filled[:, :, :length]) for like, filled in pairs)


def _laid_out_like(query: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor with the strides that the forward pass gives its output, which follow from the query's."""
    strides = torch.empty_like(query, device="meta").stride()
    sizes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or found == wanted for size, found, wanted in sizes):
        return tensor
    return torch.empty_like(query).copy_(tensor)
