"""`vft merge`: adds a LoRA to a model's weights, a shard at a time."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch

from vft.runs.paths import weights_index
from vft_trainer.export.shards import plan_shards, shard_index
from vft_trainer.models.lora_reader import Adapter
from vft_trainer.models.weights import Weights


def merge(adapters: Mapping[str, Adapter], base: Weights, target: Path, *, strength: float) -> None:
    """`adapters` go by the names of the tensors that they change. `target` appears only when complete."""
    shards = plan_shards(base.shapes, base.stem)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f"{target.name}.part-") as scratch:
        (draft := Path(scratch, target.name)).mkdir()
        for shard, names in shards.items():
            tensors = {name: base.read(name) for name in names}
            for name in adapters.keys() & names:
                change = strength * adapters[name].up @ adapters[name].down
                tensors[name] = (tensors[name].float() + change).to(tensors[name].dtype)
            safetensors.torch.save_file(tensors, draft / shard, {"format": "pt"})
        size = sum(file.stat().st_size for file in draft.iterdir())
        (draft / weights_index(base.stem)).write_bytes(shard_index(shards, size))
        shutil.copyfile(base.folder / "config.json", draft / "config.json")
        draft.rename(target)
