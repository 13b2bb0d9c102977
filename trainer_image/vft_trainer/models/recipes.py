"""Finds what an export, or `vft merge`, has recorded about the weights at a location."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.common.records import Versioned
from vft.runs import paths, record_files
from vft.runs.manifests import MERGE_MANIFEST, ExportManifest, Recipe, StoredFile
from vft.spec import Spec
from vft.store import OpenStore, absolute, split
from vft_trainer.models.lora_folder import LoraFolder

_DENOISERS = ("transformer", "transformer_2")


class MergeManifest(Versioned):
    recipe: Recipe
    strength: float
    components: list[str]
    """The components that were merged together, and so are only used together."""
    files: list[StoredFile] = []
    """The files of this one component."""

    def write_into(self, folder: Path) -> None:
        files = [StoredFile.of(file, file.name) for file in sorted(folder.iterdir())]
        (folder / MERGE_MANIFEST).write_bytes(record_files.to_json(self.but(files=files)))


@dataclass(frozen=True)
class StartingWeights:
    """Weights that a run starts from besides its model."""

    setting: str
    source: str
    recipes: list[Recipe]


def starting_weights(spec: Spec, open_store: OpenStore) -> Iterator[StartingWeights]:
    sources = {"model.denoiser": spec.model.denoiser, "train.lora.initial": spec.train.lora.initial}
    for index, adapter in enumerate(spec.model.adapters or ()):
        sources[f"model.adapters[{index}]"] = adapter.source
    for setting, source in sources.items():
        if source:
            yield StartingWeights(setting, source, list(recipes_at(source, open_store)))


def recipes_at(location: str, open_store: OpenStore) -> Iterator[Recipe]:
    """`location` is an export, a merge, or one of their files or components. Other weights have no recipe."""
    if export := LoraFolder.at(location, open_store, location).manifest:
        yield export.recipe
        return
    folder, name = split(absolute(location).rstrip("/"))
    if name.lower().endswith(".safetensors"):
        folder, name = split(folder)
        if name not in _DENOISERS:
            return
    elif name not in _DENOISERS:
        folder, name = location, ""
    store = open_store(folder)
    # Other programs write files of these names too, and the folder around the weights may not be readable.
    with contextlib.suppress(UserError):
        for component in (component for component in _DENOISERS if name in {"", component}):
            if merge := record_files.find(store, f"{component}/{MERGE_MANIFEST}", MergeManifest):
                yield merge.recipe
            elif export := record_files.find(store, paths.MANIFEST, ExportManifest):
                yield export.recipe
