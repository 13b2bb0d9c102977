"""Has the pretend device run the 8-bit update of bitsandbytes, whose own CUDA library needs a real one."""

import functools

import bitsandbytes  # noqa: F401 (imported while it still sees no GPU)
import torch

from tests.harness.pretend_cuda.operators import is_computed, on_cpu

_kernels = torch.library.Library("bitsandbytes", "IMPL")


def _update(operator, *arguments):
    tensors = [each for each in arguments if torch.is_tensor(each)]
    if not all(each.is_cuda and each.is_contiguous() and each.numel() < 2**31 for each in tensors):
        raise RuntimeError("the kernel takes plain pointers to the GPU's memory, and a 32-bit size")
    if is_computed(tensors):
        operator(*(on_cpu(each) if torch.is_tensor(each) else each for each in arguments))


def install():
    operator = torch.ops.bitsandbytes.optimizer_update_8bit_blockwise.default
    _kernels.impl("optimizer_update_8bit_blockwise", functools.partial(_update, operator), "CUDA")
