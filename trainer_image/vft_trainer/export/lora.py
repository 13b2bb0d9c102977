"""Exports the adapter as the file that `load_lora_weights` takes."""

import logging

import safetensors.torch
import torch

from vft import layout, runfiles
from vft.errors import ExplainedError
from vft.runfiles import Manifest, StoredFile
from vft_trainer.families import family_of
from vft_trainer.pod import Pod
from vft_trainer.training.engine import WEIGHT, Engine
from vft_trainer.training.gang import Gang

log = logging.getLogger(__name__)


def export_lora(pod: Pod, engine: Engine, gang: Gang, step: int) -> None:
    lora, prefix = pod.run.spec.train.lora, family_of(pod.run.model).denoiser
    tensors = {}
    for name, _, weight in engine.state((WEIGHT,)):
        if gang.leads:
            # Loaders differ on whether they read alpha, and all assume alpha = rank without it.
            strength = lora.alpha / lora.rank if ".lora_B." in name else 1
            tensors[f"{prefix}.{name.replace('.default.', '.')}"] = (weight * strength).cpu().contiguous()
    if gang.leads:
        for folder in (layout.export(step), layout.FINAL_EXPORT):
            _publish(pod, folder, tensors, step)
        log.info("Exported %s", pod.output.url(layout.FINAL_EXPORT))


def _publish(pod: Pod, folder: str, tensors: dict[str, torch.Tensor], step: int) -> None:
    """The manifest follows only once the stored file has been read back and found equal."""
    local = pod.scratch / layout.LORA_WEIGHTS
    safetensors.torch.save_file(tensors, local, metadata={"format": "pt"})
    file = StoredFile.of(local, layout.LORA_WEIGHTS)
    pod.output.upload(f"{folder}/{file.path}", local)
    local.unlink()
    pod.output.download(f"{folder}/{file.path}", local)
    stored = safetensors.torch.load_file(local)
    local.unlink()
    if stored.keys() != tensors.keys() or not all(torch.equal(stored[key], tensors[key]) for key in tensors):
        raise ExplainedError(f"{pod.output.url(folder)} read back different from what was trained")
    pod.output.write(f"{folder}/{layout.MANIFEST}", runfiles.to_json(Manifest(step=step, files=[file])))
