"""A component's safetensors files, read one tensor at a time."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from safetensors import safe_open

from vft.common.errors import UserError
from vft.runs import paths


class WeightSource(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def read(self, name: str, shape: torch.Size | None = None) -> torch.Tensor: ...


@dataclass(frozen=True)
class AdaptedWeights:
    """Weights with frozen adapters on them. `load_weights` adds the two, since it knows each one's type."""

    base: WeightSource
    change_to: Callable[[str, torch.Size, torch.device], torch.Tensor | None]
    """Gives what the adapters add to a parameter, in fp32, or None if they leave it as it is."""

    def __contains__(self, name: str) -> bool:
        return name in self.base

    def read(self, name: str, shape: torch.Size | None = None) -> torch.Tensor:
        """The base's own tensor."""
        return self.base.read(name, shape)


class Weights:
    """The weights in a folder that `from_pretrained` opens."""

    def __init__(self, folder: Path, stem: str = paths.WEIGHTS_STEM) -> None:
        self.folder = folder
        self.stem = stem
        self.shapes = self._list()

    def __contains__(self, name: str) -> bool:
        return name in self.shapes

    def read(self, name: str, shape: torch.Size | None = None) -> torch.Tensor:
        if name not in self or self.shapes[name] != (shape or self.shapes[name]):
            raise UserError(
                f"the model's weights do not match its config.json: {name} is absent or of another shape"
            )
        return self._read(name)

    def _list(self) -> dict[str, torch.Size]:
        names = {f"{self.stem}.safetensors"}
        if (index := self.folder / paths.weights_index(self.stem)).exists():
            names = set(json.loads(index.read_bytes())["weight_map"].values())
        self._files: dict[str, Path] = {}
        shapes = {}
        for path in (self.folder / Path(name).name for name in sorted(names)):
            with safe_open(path, framework="pt") as file:
                for name in file.keys():  # noqa: SIM118 (not a mapping)
                    self._files[name] = path
                    shapes[name] = torch.Size(file.get_slice(name).get_shape())
        return shapes

    def _read(self, name: str) -> torch.Tensor:
        return read_tensor(self._files[name], name)


def read_tensor(path: Path, name: str) -> torch.Tensor:
    """The file is mapped each time, so that pages already read do not stay resident."""
    with safe_open(path, framework="pt") as file:
        tensor: torch.Tensor = file.get_tensor(name)
    return tensor
