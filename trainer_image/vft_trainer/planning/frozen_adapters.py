"""Pins `model.adapters` at a run's first scan, and refuses those that it could not train on or export."""

import hashlib

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.runs import paths
from vft.runs.manifests import ExportManifest
from vft.runs.pinned_model import JoinedAdapter, PinnedAdapter, PinnedLora, added_rank
from vft.spec.adapters import FrozenAdapter
from vft.spec.resolved import ResolvedSpec, Train
from vft.store import OpenStore
from vft_trainer.families import Family
from vft_trainer.models.adapter_algebra import without_unused_ranks
from vft_trainer.models.denoiser import build_stock
from vft_trainer.models.lora_contents import (
    checksums_of,
    contents_of_export,
    contents_of_weights,
    lora_name,
    refuse_repeats,
)
from vft_trainer.models.lora_folder import LoraFolder, noise_of
from vft_trainer.models.lora_merging import FrozenLora
from vft_trainer.models.lora_pairs import noise_by_name, noise_by_timesteps
from vft_trainer.models.lora_pins import SourceFiles, pin_lora, read_frozen
from vft_trainer.models.lora_reader import linear_shapes, names_its_experts
from vft_trainer.planning.lora_size import refuse_too_large_an_export
from vft_trainer.runtime.hashing import digest


def pin_adapters(spec: ResolvedSpec, family: Family, open_store: OpenStore) -> list[PinnedAdapter]:
    train = spec.train
    if spec.model.adapters and train.mode == "full":
        raise UserError(
            "model.adapters lie beneath a LoRA, and train.mode is full; add a LoRA to the weights with"
            " `vft merge`, and give the result as model.denoiser"
        )
    pinned = {}
    exported_layers: set[str] = set()
    for index, adapter in enumerate(spec.model.adapters or ()):
        setting = f"model.adapters[{index}]"
        pinned[setting], layers = _pin(adapter, setting, train, family, open_store)
        exported_layers |= layers
    contents = {setting: adapter.joined for setting, adapter in pinned.items()}
    if train.lora.initial:
        contents["train.lora.initial"] = contents_of_export(train.lora.initial, family.experts, open_store)
    if spec.model.denoiser:
        contents["model.denoiser"] = contents_of_weights(spec.model.denoiser, open_store)
    refuse_repeats(contents)
    if pinned:
        refuse_too_large_an_export(family, train.lora, added_rank(pinned.values()), exported_layers)
    return list(pinned.values())


def _pin(
    adapter: FrozenAdapter, setting: str, train: Train, family: Family, open_store: OpenStore
) -> tuple[PinnedAdapter, set[str]]:
    """The pinned adapter, and the layers that it adds to the export."""
    shown = f"{setting} {adapter.source}"
    experts = _experts(adapter, family, setting)
    lora = pin_lora(adapter.source, adapter.strength, experts, open_store, setting=setting)
    files = SourceFiles(lora.files, open_store, setting)
    if not adapter.expert and len(experts) == 1:
        _refuse_the_other_expert(lora, files, family, shown)
    frozen = read_frozen(lora, family, files)
    if paths.TEXT_ENCODER in frozen.components and not train.text_encoder:
        raise UserError(
            f"{shown} has a LoRA of the text encoder, which the cached captions would lack; set"
            " train.textEncoder, with which the encoder runs in every step"
        )
    checksums = {file.path: hashlib.sha256(files.read(file.path)).hexdigest() for file in lora.files}
    pinned = PinnedAdapter(
        **dict(lora.but(fingerprint=digest(sorted(checksums.items()), lora.strength))),
        checksums=checksums,
        training_only=adapter.training_only,
    )
    export = _export_of(pinned, open_store, shown)
    if adapter.training_only:
        return pinned, set()
    _refuse_what_no_export_can_hold(frozen, family, shown)
    ranks = {
        component: max(
            (len(without_unused_ranks(pair).down) for pair in content.adapters.values()), default=0
        )
        for component, content in frozen.components.items()
    }
    layers = {layer for content in frozen.components.values() for layer in content.adapters}
    itself, *within = _described(pinned, files, export)
    if export:
        usual = checksums_of(LoraFolder.at(adapter.source, open_store, shown), experts)
        itself = itself.but(checksums=itself.checksums | usual)
    return pinned.but(ranks=ranks, joined=[itself, *within]), layers


def _experts(adapter: FrozenAdapter, family: Family, setting: str) -> list[Family]:
    """The family once for each denoiser that gets the adapter."""
    if adapter.expert is None:
        return family.experts
    if len(family.pipeline.denoisers) == 1:
        raise UserError(f"{setting}.expert applies only to a model with two denoisers, such as Wan 2.2 A14B")
    (folder,) = family.trained_folders(family.config.pipeline, adapter.expert)
    if folder not in family.config.trained_folders:
        raise UserError(
            f"{setting}.expert is {adapter.expert}, which this run does not train; to have that LoRA in the"
            " samples, name it in validation.rendering.adapters"
        )
    return [family.for_denoiser(folder)]


def _refuse_the_other_expert(lora: PinnedLora, files: SourceFiles, family: Family, shown: str) -> None:
    """Both experts have the same layers, so nothing else would notice a LoRA that is for the other."""
    if not (noise := noise_of(family)):
        return
    file = lora.files[0]
    keys, metadata = files.header(file.path)
    name = (file.location or "").rpartition("/")[2]
    stated = noise_by_timesteps(metadata) or noise_by_name([name]).get(name, noise)
    if stated != noise and not names_its_experts(keys):
        raise UserError(
            f"{shown} seems to be for the {stated}-noise expert, and this run trains the {noise}-noise one;"
            f" set its expert to {noise}Noise to use it all the same"
        )


def _export_of(adapter: PinnedAdapter, open_store: OpenStore, shown: str) -> ExportManifest | None:
    """The manifest of the export that the adapter is. A file that the user names may be any LoRA."""
    export = LoraFolder.at(adapter.source, open_store, shown).manifest
    if not export or set(adapter.checksums.values()) <= {file.sha256 for file in export.files}:
        return export
    if adapter.source.lower().endswith(".safetensors"):
        return None
    raise UserError(
        f"{shown} has a file that is not the one that its manifest lists; name an export that is whole, or"
        " to use the file as it is, the file itself"
    )


def _refuse_what_no_export_can_hold(lora: FrozenLora, family: Family, shown: str) -> None:
    linear = linear_shapes(build_stock(family.denoiser))
    for component in family.config.trained_folders:
        if not (content := lora.components.get(component)):
            continue
        if others := [*content.differences, *(layer for layer in content.adapters if layer not in linear)]:
            raise UserError(
                f"{shown} changes {some_of(others)}, and an exported LoRA can hold only adapters of linear"
                " layers; to train on it, set its trainingOnly, and to have it in the samples, name it in"
                " validation.rendering.adapters"
            )


def _described(
    adapter: PinnedAdapter, files: SourceFiles, export: ExportManifest | None
) -> list[JoinedAdapter]:
    """What an export says of the adapter, and of any that are part of it."""
    if export:
        words = export.recipe.trigger_words or []
    else:
        phrase = str(files.header(adapter.files[0].path)[1].get("modelspec.trigger_phrase", ""))
        words = [" ".join(phrase.split())] if phrase.strip() else []
    itself = JoinedAdapter(
        name=lora_name(adapter.source, export),
        strength=adapter.strength,
        trigger_words=words,
        checksums={
            file.path.partition("/")[0]: adapter.checksums[file.path]
            for file in adapter.files
            if file.is_of_weights
        },
    )
    within = export.recipe.joined_adapters if export else None
    return [itself, *(part.times(adapter.strength) for part in within or [])]
