"""Speeds up the VAE, which is nearly all the cost of caching."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from vft_trainer.fast.audition import Auditions
from vft_trainer.fast.compiler import compiled_region

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def speed_up_vae(vae: Any, encode: Callable[[], list[torch.Tensor]], *, compiled: bool) -> dict[str, str]:
    """`encode` runs it on a short clip."""
    auditions = Auditions(vae.dtype)
    blocks = [each for each in vae.encoder.modules() if "Res" in type(each).__name__]
    eager = [block.forward for block in blocks]

    def laid_out(channels_last: bool) -> list[torch.Tensor]:
        # A convolution's output follows its weight, so the activations keep this layout from then on.
        for module in vae.encoder.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d):
                layout = _LAYOUTS[module.weight.dim()] if channels_last else torch.contiguous_format
                module.weight.data = module.weight.data.clone(memory_format=layout)
        return encode()

    def with_blocks(wrap: Callable[[Any], Any]) -> list[torch.Tensor]:
        for block, forward in zip(blocks, eager, strict=True):
            block.forward = wrap(forward)
        return encode()

    auditions.choose("vaeChannelsLast", {"on": partial(laid_out, True)}, partial(laid_out, False))
    candidates = {"blocks": partial(with_blocks, compiled_region)} if compiled else {}
    auditions.choose("vaeCompilation", candidates, partial(with_blocks, lambda forward: forward))
    return auditions.chosen
