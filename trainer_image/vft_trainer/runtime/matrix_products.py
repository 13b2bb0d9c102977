"""Tells whether a device multiplies matrices rightly, and how fast."""

from collections.abc import Callable

import torch


def multiplies_exactly(device: torch.device) -> bool:
    """Whether products of small whole numbers, which no precision rounds, come out exact."""
    left, right = torch.randint(-1, 2, (2, 256, 256), generator=torch.Generator().manual_seed(0)).float()
    dtypes = (torch.float32, torch.bfloat16, torch.float16) if device.type == "cuda" else (torch.float32,)
    return all(
        torch.equal((left.to(device, dtype) @ right.to(device, dtype)).float().cpu(), left @ right)
        for dtype in dtypes
    )


def products(device: torch.device, side: int, count: int) -> tuple[Callable[[], None], int]:
    """Work to time, and its operations. The values are random, since zeros draw less power."""
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    matrix = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(device, dtype)

    def multiply() -> None:
        for _ in range(count):
            torch.mm(matrix, matrix)

    return multiply, count * 2 * side**3
