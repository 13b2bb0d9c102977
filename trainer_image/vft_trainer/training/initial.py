"""The LoRA that a run starts from."""

import torch

from vft import paths
from vft.errors import UserError
from vft.spec.resolved import Lora
from vft.store import split
from vft_trainer.export.lora_file import Adapter, read_lora
from vft_trainer.families.base import Family, Tensors
from vft_trainer.pod import Pod


def initial_weights(pod: Pod, lora: Lora, family: Family, shapes: dict[str, torch.Size]) -> Tensors:
    """By the names of the trained parameters. Targets that the file lacks start as they would without it."""
    if lora.initial is None:
        return {}
    folder, name = split(lora.initial)
    if not name.lower().endswith(".safetensors"):
        folder, name = lora.initial, paths.LORA_WEIGHTS
    local = pod.scratch / "initial.safetensors"
    pod.store(folder).download(name, local)
    adapters = read_lora(local, family, shown=f"train.lora.initial {lora.initial}")
    local.unlink()
    return {
        name: tensor
        for layer, each in adapters.items()
        for name, tensor in _fitted(layer, each, lora, shapes).items()
    }


def _fitted(layer: str, adapter: Adapter, lora: Lora, shapes: dict[str, torch.Size]) -> Tensors:
    down, up = (f"{layer}.lora_{half}.default.weight" for half in "AB")
    if down not in shapes:
        raise UserError(
            f"train.lora.initial adapts {layer}, which train.lora.targets does not select in this model"
        )
    if len(adapter.down) != lora.rank:
        raise UserError(
            f"train.lora.initial has rank {len(adapter.down)} in {layer}, and train.lora.rank is {lora.rank}"
        )
    if (adapter.down.shape, adapter.up.shape) != (shapes[down], shapes[up]):
        raise UserError(f"train.lora.initial is for a model of another size: {layer} does not fit")
    return {down: adapter.down, up: adapter.up * lora.rank / lora.alpha}
