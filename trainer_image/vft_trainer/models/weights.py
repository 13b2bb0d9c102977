"""A component's safetensors files, read one tensor at a time."""

import json
from pathlib import Path

import torch
from safetensors import safe_open

from vft.errors import UserError
from vft.paths import WEIGHTS_INDEX, WEIGHTS_STEM


class Weights:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        names = {f"{WEIGHTS_STEM}.safetensors"}
        if (folder / WEIGHTS_INDEX).exists():
            names = set(json.loads((folder / WEIGHTS_INDEX).read_bytes())["weight_map"].values())
        self.files: dict[str, Path] = {}
        self.shapes: dict[str, torch.Size] = {}
        for path in (folder / Path(name).name for name in sorted(names)):
            with safe_open(path, framework="pt") as file:
                for name in file.keys():  # noqa: SIM118 (not a mapping)
                    self.files[name], self.shapes[name] = path, torch.Size(file.get_slice(name).get_shape())

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def read(self, name: str, shape: torch.Size | None = None) -> torch.Tensor:
        """Reads one tensor. The file is mapped each time, so that pages already read do not stay resident."""
        if name not in self or self.shapes[name] != (shape or self.shapes[name]):
            raise UserError(
                f"the model's weights do not match its config.json: {name} is absent or of another shape"
            )
        with safe_open(self.files[name], framework="pt") as file:
            tensor: torch.Tensor = file.get_tensor(name)
        return tensor
