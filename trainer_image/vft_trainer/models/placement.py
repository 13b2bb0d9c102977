"""Puts a pipeline's models where they fit. No way of doing so changes what they compute.

Its use of the pipelines' attributes was checked against diffusers 0.43.
"""

import logging
from typing import Any

import torch

log = logging.getLogger(__name__)

_MOST_FOR_ALL = 0.5
_MOST_FOR_ONE = 0.65
"""Shares of a GPU that weights may take: for good, and while one model works."""


def place_models(pipeline: Any, device: torch.device) -> None:
    """All on the GPU, or else one at a time, or else the largest layer by layer from the host."""
    if device.type != "cuda":
        return
    card = torch.cuda.get_device_properties(device).total_memory
    sizes = {
        name: sum(parameter.nbytes for parameter in model.parameters())
        for name, model in pipeline.components.items()
        if isinstance(model, torch.nn.Module)
    }
    if sum(sizes.values()) <= _MOST_FOR_ALL * card:
        pipeline.to(device)
    elif max(sizes.values()) <= _MOST_FOR_ONE * card:
        pipeline.enable_model_cpu_offload(device=device)
    else:
        resident = sorted(sizes, key=sizes.__getitem__)
        while sum(sizes[name] for name in resident) > _MOST_FOR_ALL * card:
            largest = resident.pop()
            log.info("Streaming %s from the host, since the GPU has no room for it", largest)
        pipeline._exclude_from_cpu_offload = resident
        pipeline.enable_sequential_cpu_offload(device=device)
        # Some send their inputs to their own `device`, which would now be the meta device.
        pipeline.__class__ = type(type(pipeline).__name__, (type(pipeline),), {"device": device})
