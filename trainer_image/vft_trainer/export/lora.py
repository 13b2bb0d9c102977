"""Exports the adapter as the file that `load_lora_weights` takes."""

import safetensors.torch
import torch

from vft import layout
from vft.errors import ExplainedError
from vft.runfiles import Manifest, StoredFile
from vft_trainer.checkpoints.lease import Lease
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.pod import Pod
from vft_trainer.training.engine import WEIGHT, Engine
from vft_trainer.training.gang import Gang


def lora_tensors(pod: Pod, engine: Engine, gang: Gang) -> Tensors:
    """All ranks must call this, and only rank 0 gets any."""
    lora, prefix = pod.run.spec.train.lora, family_of(pod.run.model).denoiser
    tensors = {}
    for name, _, weight in engine.state((WEIGHT,)):
        if gang.leads:
            # Loaders differ on whether they read alpha, and all assume alpha = rank without it.
            strength = lora.alpha / lora.rank if ".lora_B." in name else 1
            tensors[f"{prefix}.{name.replace('.default.', '.')}"] = (weight * strength).cpu().contiguous()
    return tensors


def publish(pod: Pod, lease: Lease, folder: str, tensors: Tensors, step: int) -> None:
    """The manifest follows only once the stored file has been read back and found equal."""
    local, key = pod.scratch / layout.LORA_WEIGHTS, f"{folder}/{layout.LORA_WEIGHTS}"
    safetensors.torch.save_file(tensors, local, metadata={"format": "pt"})
    lease.create_or_replace(key, local.read_bytes())
    file = StoredFile.of(local, layout.LORA_WEIGHTS)
    local.unlink()
    stored = safetensors.torch.load(pod.output.read(key))
    if stored.keys() != tensors.keys() or not all(
        torch.equal(stored[name], tensors[name]) for name in tensors
    ):
        raise ExplainedError(f"{pod.output.url(key)} read back different from what was trained")
    lease.commit(f"{folder}/{layout.MANIFEST}", Manifest(step=step, files=[file]))
