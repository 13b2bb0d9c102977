"""Pins frozen LoRAs by their content, and later reads exactly what was pinned."""

import posixpath
from collections.abc import Collection, Sequence
from typing import Any

import torch

from vft.common.errors import Stale, UserError
from vft.runs import paths
from vft.runs.pinned_model import ModelFile, PinnedLora
from vft.store import Entry, Missing, OpenStore, Store, absolute, split
from vft_trainer.families import Family
from vft_trainer.models import text_encoder
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.lora_folder import LoraFiles, LoraFolder, header_of
from vft_trainer.models.lora_merging import FrozenLora
from vft_trainer.models.lora_reader import Adapter, LoraContent, LoraReader, names_its_experts
from vft_trainer.runtime.hashing import digest


def pin_lora(
    source: str,
    strength: float,
    experts: Sequence[Family],
    open_store: OpenStore,
    *,
    setting: str,
    earlier: Collection[PinnedLora] = (),
) -> PinnedLora:
    """Finds a LoRA's files for the denoisers of these `experts`, and raises unless they load whole.

    `setting` is the field that names it. What was pinned `earlier` for the same model, and has not been
    touched since, is not read again.
    """
    folder = LoraFolder.at(source, open_store, shown := f"{setting} {source}")
    known = {(file.location, file.stamp): file.identity for lora in earlier for file in lora.files}
    files = []
    for path, key in _choose_files(folder, experts, shown).items():
        entry, location = folder.store.stat(key), folder.store.url(key)
        identity = known.get((location, entry.stamp)) or folder.store.identity(key, entry.stamp)
        files.append(
            ModelFile(path=path, size=entry.size, identity=identity, stamp=entry.stamp, location=location)
        )
    pinned = PinnedLora(
        source=absolute(source),
        strength=strength,
        fingerprint=digest(fingerprint(files), float(strength)),
        files=files,
    )
    if all(lora.files != files for lora in earlier):
        _refuse_unless_finite(read_frozen(pinned, experts[0], SourceFiles(files, open_store, setting)), shown)
    return pinned


def read_pinned_loras(loras: Sequence[PinnedLora], family: Family, open_store: OpenStore) -> list[FrozenLora]:
    """Raises Stale if a file has changed or gone since it was pinned."""
    return [read_frozen(lora, family, SourceFiles(lora.files, open_store)) for lora in loras]


def _choose_files(folder: LoraFolder, experts: Sequence[Family], shown: str) -> dict[str, str]:
    """The key of each file that is read, by the path under which it is pinned."""
    weights = {}
    for expert in experts:
        key, is_of_this_expert = folder.file_for(expert)
        keys, _ = folder.header(key)
        if len(experts) > 1 and not (is_of_this_expert or names_its_experts(keys)):
            raise UserError(
                f"{shown} is one LoRA, and the model has two experts; name a folder that has a high-noise and"
                " a low-noise file, or set its expert to highNoise or lowNoise"
            )
        weights[expert.config.denoiser_folder] = key
    if text_key := folder.text_encoder_file():
        weights[paths.TEXT_ENCODER] = text_key
    files = {}
    for component, key in weights.items():
        files[f"{component}/{paths.PEFT_WEIGHTS}"] = key
        if folder.has(config := posixpath.join(posixpath.dirname(key), paths.PEFT_CONFIG)):
            files[f"{component}/{paths.PEFT_CONFIG}"] = config
    return files


class SourceFiles:
    """A LoRA's files by their pinned paths. Each read is of the pinned content, or raises."""

    def __init__(self, files: Sequence[ModelFile], open_store: OpenStore, setting: str = "") -> None:
        self._files = {file.path: file for file in files}
        self._open_store = open_store
        self._setting = setting

    def has(self, key: str) -> bool:
        return key in self._files

    def shown(self, key: str) -> str:
        return f"{self._setting} {self._files[key].location}".strip()

    def header(self, key: str) -> tuple[list[str], dict[str, Any]]:
        store, entry = self._find(key)
        with store.open(entry) as file:
            return header_of(file, self.shown(key))

    def read(self, key: str) -> bytes:
        store, entry = self._find(key)
        return store.read_range(entry.key, entry.stamp, 0, entry.size) if entry.size else b""

    def verify(self) -> None:
        for key in self._files:
            self._find(key)

    def _find(self, key: str) -> tuple[Store, Entry]:
        """Hashes the file only if its stamp has changed, as it does when a volume is copied."""
        file = self._files[key]
        assert file.location
        folder, name = split(file.location)
        store = self._open_store(folder)
        try:
            entry = store.stat(name)
        except Missing as error:
            raise Stale(f"{file.location} has gone since it was scanned") from error
        if entry.stamp != file.stamp and store.identity(name, entry.stamp) != file.identity:
            raise store.changed(name)
        return store, entry


def read_frozen(lora: PinnedLora, family: Family, files: LoraFiles) -> FrozenLora:
    """`files` has the LoRA's files under their pinned paths."""
    components = {}
    of_text: dict[str, Adapter] = {}
    for component in (*family.pipeline.denoisers, paths.TEXT_ENCODER):
        if not files.has(key := f"{component}/{paths.PEFT_WEIGHTS}"):
            continue
        is_text = component == paths.TEXT_ENCODER
        its_family = family if is_text else family.for_denoiser(component)
        reader = LoraReader(its_family, with_text_encoder=True, is_frozen=True)
        content = reader.read(files, key, text_encoder.PREFIX if is_text else "")
        for name in [name for name in content.adapters if name.startswith(text_encoder.PREFIX)]:
            of_text[name.removeprefix(text_encoder.PREFIX)] = content.adapters.pop(name)
        components[component] = content
    if of_text:  # ComfyUI's files have these beside the denoiser's.
        components[paths.TEXT_ENCODER] = LoraContent(of_text, {})
    return FrozenLora(lora.strength, components)


def _refuse_unless_finite(lora: FrozenLora, shown: str) -> None:
    for content in lora.components.values():
        halves = ((name, half) for name, pair in content.adapters.items() for half in (pair.down, pair.up))
        for name, tensor in (*halves, *content.differences.items()):
            if not torch.isfinite(tensor).all():
                raise UserError(f"{shown} has values for {name} that are not finite")
