"""What only the stages with GPUs get from their pod. It is apart from Pod because it imports torch."""

import torch

from vft.protocol.stage_table import gpus_per_pod
from vft_trainer.engine.fast_paths.compiler_cache import CompilerCache
from vft_trainer.runtime.devices import claim_device
from vft_trainer.stages.pod import Pod


def device_of(pod: Pod) -> torch.device:
    return claim_device(gpus_per_pod(pod.request.stage, pod.request.spec), pod.worker)


def compiler_cache_of(pod: Pod) -> CompilerCache:
    """The worker's own, since what is compiled depends on the GPU's index. The first pod saves it."""
    request = pod.request
    output = pod.store(request.spec.storage.output, patient=False)
    return CompilerCache(output, f"{request.stage}-{pod.worker}", request.signing_key, saves=pod.index == 0)
