"""`vft merge`: adds a LoRA to its base's denoiser, a shard at a time."""

import shutil
from pathlib import Path

import safetensors.torch

from vft.errors import UserError
from vft.paths import WEIGHTS_INDEX
from vft_trainer.export.lora_file import read_lora
from vft_trainer.export.shards import plan_shards, shard_index
from vft_trainer.families.export import ExportFormat
from vft_trainer.models.weights import Weights


def merge(lora: Path, export: ExportFormat, base: Weights, target: Path, *, strength: float) -> None:
    """Writes the merged denoiser. The folder `target` appears only when it is complete."""
    adapters = {f"{layer}.weight": each for layer, each in read_lora(lora, export, shown=str(lora)).items()}
    for name, adapter in adapters.items():
        if base.shapes.get(name) != (len(adapter.up), adapter.down.shape[1]):
            raise UserError(f"{lora} is for another model: this one has no {name} of its shape")
    draft = target.with_name(f"{target.name}.part")
    shards = plan_shards(base.shapes)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for shard, names in shards.items():
        tensors = {name: base.read(name) for name in names}
        for name in adapters.keys() & names:
            change = strength * adapters[name].up @ adapters[name].down
            tensors[name] = (tensors[name].float() + change).to(tensors[name].dtype)
        safetensors.torch.save_file(tensors, draft / shard, {"format": "pt"})
    (draft / WEIGHTS_INDEX).write_bytes(
        shard_index(shards, sum(file.stat().st_size for file in draft.iterdir()))
    )
    shutil.copyfile(base.folder / "config.json", draft / "config.json")
    draft.rename(target)
