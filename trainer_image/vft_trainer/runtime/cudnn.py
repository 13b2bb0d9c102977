"""Whether torch's attention may use cuDNN, which takes about a second to plan for each new length."""

import contextlib
from collections.abc import Iterator

import torch

TILE = 128
"""How many keys cuDNN works on at once. Lengths that vary are padded to a multiple of it."""


def attends_with_cudnn(inputs: torch.Tensor) -> bool:
    """Whether attention over tensors of this device and precision would go to cuDNN."""
    return inputs.is_cuda and inputs.dtype != torch.float32 and torch.backends.cuda.cudnn_sdp_enabled()


@contextlib.contextmanager
def without_cudnn() -> Iterator[None]:
    """Keeps attention off cuDNN, for small work whose lengths vary."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)
