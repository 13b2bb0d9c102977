"""Cuts a model's weights into the files of a folder that `from_pretrained` opens."""

import json
from collections.abc import Mapping

import torch

_MOST_VALUES = 1_000_000_000


def plan_shards(
    shapes: Mapping[str, torch.Size], stem: str, *, at_least: int = 1, tag: str = ""
) -> dict[str, list[str]]:
    """The names of the tensors in each file."""
    limit = min(sum(shape.numel() for shape in shapes.values()) / at_least, _MOST_VALUES)
    shards: dict[int, list[str]] = {}
    passed = 0
    for name in sorted(shapes):
        shards.setdefault(int(passed / limit), []).append(name)
        passed += shapes[name].numel()
    return {
        f"{stem}{tag}-{number:05d}-of-{len(shards):05d}.safetensors": names
        for number, names in enumerate(shards.values(), start=1)
    }


def shard_index(shards: Mapping[str, list[str]], total_bytes: int) -> bytes:
    places = {name: file for file, names in shards.items() for name in names}
    return json.dumps({"metadata": {"total_size": total_bytes}, "weight_map": places}, indent=2).encode()
