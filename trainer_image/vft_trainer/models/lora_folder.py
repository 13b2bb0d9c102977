"""Finds a LoRA's file in a folder: ours, peft's, the only one, or one of a pair for two experts."""

import contextlib
from typing import Any, BinaryIO, Protocol

from vft.common.errors import UserError
from vft.common.formatting import counted, some_of
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.record_files import Damaged
from vft.store import OpenStore, Store, split
from vft_trainer.families import Family
from vft_trainer.models.lora_pairs import Noise, noise_by_name, noise_by_timesteps
from vft_trainer.models.sources import read_header


def noise_of(family: Family) -> Noise | None:
    """Which expert the family's denoiser is, if its model has two."""
    if len(family.pipeline.denoisers) == 1:
        return None
    return "high" if family.config.denoiser_folder == family.pipeline.denoisers[0] else "low"


class LoraFiles(Protocol):
    """The files from which a LoRA is read."""

    def has(self, key: str) -> bool: ...

    def read(self, key: str) -> bytes: ...

    def shown(self, key: str) -> str: ...

    def header(self, key: str) -> tuple[list[str], dict[str, Any]]: ...


def header_of(file: BinaryIO, shown: str) -> tuple[list[str], dict[str, Any]]:
    """A file's keys and its metadata. A whole model, named by mistake, is refused by these alone."""
    try:
        tensors, metadata, _ = read_header(file)
        return list(tensors), dict(metadata or {})
    except (ValueError, TypeError) as error:
        raise UserError(f"{shown} is damaged or not a safetensors file") from error


class LoraFolder:
    """Where a LoRA is. In an export's folder only the manifest's files count, as others may lie there."""

    def __init__(self, store: Store, shown: str, *, named: str | None = None) -> None:
        """A file that the user has `named`, and that the manifest does not list, is no part of the export."""
        self.store = store
        self._shown = shown
        self._named = named
        self._manifest = None
        with contextlib.suppress(Damaged):  # Other programs write a manifest.json too.
            self._manifest = record_files.find(store, paths.MANIFEST, ExportManifest)
        if named and not self.has(named):
            self._manifest = None

    @classmethod
    def at(cls, location: str, open_store: OpenStore, shown: str) -> "LoraFolder":
        """`location` is a file or a folder."""
        parent, name = split(location)
        if name.lower().endswith(".safetensors"):
            return cls(open_store(parent), shown, named=name)
        return cls(open_store(location), shown)

    @property
    def manifest(self) -> ExportManifest | None:
        """The manifest of the export that the LoRA is, or is a file of."""
        return self._manifest

    def text_encoder_file(self) -> str | None:
        file = f"{paths.TEXT_ENCODER_LORA}/{paths.PEFT_WEIGHTS}"
        return file if not self._named and self.has(file) else None

    def read(self, key: str) -> bytes:
        return self.store.read(key)

    def has(self, key: str) -> bool:
        if self._manifest:
            return any(file.path == key for file in self._manifest.files)
        return bool(self.store.present([key]))

    def shown(self, key: str) -> str:
        """What messages call one of its files."""
        return self._shown if self._named else f"{self._shown.rstrip('/')}/{key}"

    def header(self, key: str) -> tuple[list[str], dict[str, Any]]:
        with self.store.open(self.store.stat(key)) as file:
            return header_of(file, self.shown(key))

    def file_for(self, family: Family) -> tuple[str, bool]:
        """The file for the family's denoiser, and whether it is known to be for that very expert."""
        if self._named:
            return self._named, False
        noise = noise_of(family)
        path_of = self._manifest.path_of if self._manifest else str
        ours = path_of(paths.for_expert(paths.LORA_WEIGHTS, family.config.denoiser_folder))
        if noise and self.has(ours):
            return ours, True
        if self._manifest and not self._manifest.recipe.lora_rank:
            raise UserError(f"{self._shown} has full weights, and no LoRA; give it as model.denoiser")
        usual = [name for name in (path_of(paths.LORA_WEIGHTS), paths.PEFT_WEIGHTS) if self.has(name)]
        if usual and (self._manifest or len(family.config.trained_folders) == 1):
            return usual[0], False
        files = self.weight_files()
        if noise and (experts := self._experts(files)):
            return self._only_one_for(noise, files, experts), True
        if len(files) > 1 and noise:
            raise self._ambiguous(f"has {some_of(files)}, which do not say which expert each is for")
        if len(files) > 1:
            raise UserError(
                f"{self.shown(paths.LORA_WEIGHTS)} does not exist, and the folder has several other files"
                f" ({some_of(files)}); name the one that you mean"
            )
        return files[0], False

    def weight_files(self) -> list[str]:
        if self._named:
            return [self._named]
        files = sorted(
            entry.key
            for entry in self.store.list()
            if entry.key.lower().endswith(".safetensors")
            and "/." not in f"/{entry.key}"
            and not entry.key.startswith(f"{paths.TEXT_ENCODER_LORA}/")
            and (not self._manifest or self.has(entry.key))
        )
        if not files:
            raise UserError(
                f"{self._shown} is no .safetensors file, and no folder that has one; other formats are"
                " never read"
            )
        return files

    def _experts(self, files: list[str]) -> dict[str, Noise]:
        """The expert of each file that says which it is for. Headers are read only where there are few."""
        experts = noise_by_name(files)
        for file in files if len(files) <= 2 else ():
            trained = noise_by_timesteps(self.header(file)[1])
            if trained and experts.setdefault(file, trained) != trained:
                raise self._ambiguous(
                    f"has {file}, whose name says {experts[file]} noise, but whose header says that it was"
                    f" trained on {trained} noise"
                )
        return experts

    def _only_one_for(self, noise: Noise, files: list[str], experts: dict[str, Noise]) -> str:
        fitting = [file for file in files if experts.get(file) == noise]
        if not fitting:
            raise self._ambiguous(
                f"has no file that says it is for the {noise}-noise expert: {some_of(files)}"
            )
        if len(fitting) > 1:
            count = counted(len(fitting), "file")
            raise self._ambiguous(f"has {count} for the {noise}-noise expert: {some_of(fitting)}")
        return fitting[0]

    def _ambiguous(self, cause: str) -> UserError:
        return UserError(
            f"{self._shown} {cause}; name a folder with one file that has high_noise in its name and one that"
            " has low_noise, or for one expert the file itself"
        )
