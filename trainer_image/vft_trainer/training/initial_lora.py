"""The LoRA that a run starts from."""

from pathlib import Path

import torch

from vft import paths
from vft.errors import UserError
from vft.spec.resolved import Lora
from vft.store import OpenStore, split
from vft_trainer.export.lora_file import Adapter, read_lora
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.part import Tensors


def initial_weights(
    lora: Lora, export: ExportFormat, shapes: dict[str, torch.Size], open_store: OpenStore, scratch: Path
) -> Tensors:
    """The weights by parameter name. Targets that the file lacks start as they would without it."""
    if lora.initial is None:
        return {}
    folder, name = split(lora.initial)
    if not name.lower().endswith(".safetensors"):
        folder = lora.initial
        name = paths.LORA_WEIGHTS
    local = scratch / "initial.safetensors"
    open_store(folder).download(name, local)
    adapters = read_lora(local, export, shown=f"train.lora.initial {lora.initial}")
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
