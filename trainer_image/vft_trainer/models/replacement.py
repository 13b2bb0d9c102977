"""`model.denoiser`: pins other weights in place of those of the model's own denoiser."""

from collections.abc import Iterable, Iterator
from typing import Any

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.runs import paths
from vft.runs.pinned_model import ModelFile, PinnedModel
from vft.store import OpenStore, Store, split
from vft.store.base import exists
from vft_trainer.families import Family, family_of
from vft_trainer.families.switches import differing_settings
from vft_trainer.models import single_file
from vft_trainer.models.component_folder import ComponentFolder, read_json
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.sources import StoredSource, read_header

_CONFIG = "config.json"


def with_denoiser(
    model: PinnedModel,
    location: str | None,
    open_store: OpenStore,
    *,
    hashed: bool = True,
    known: Iterable[ModelFile] = (),
) -> PinnedModel:
    """The model with the files at `location`, which it checks. `known` ones are not hashed again."""
    if location is None:
        return model
    family = family_of(model)
    stamped = [file.but(path=split(file.location)[1]) for file in known if file.location]
    if location.lower().endswith(".safetensors"):
        files = [_single_file(family, location, open_store, hashed, stamped)]
    else:
        files = list(_exported_files(family, location, open_store, hashed, stamped))
    replaced = {file.path.partition("/")[0] for file in files}
    kept = [
        file
        for file in model.files
        if file.path.partition("/")[0] not in replaced
        or (file.path.endswith("/config.json") and not file.location)
    ]
    spare = [file for file in model.spare_files if file.path.partition("/")[0] not in replaced]
    return model.but(files=kept + files, spare_files=spare, fingerprint=fingerprint(kept + files))


def refuse_another_configuration(model: PinnedModel, open_store: OpenStore) -> None:
    """The weights go into the model's own denoiser, so a config.json beside them must describe it."""
    places = (split(file.location) for file in model.files_of(model.denoisers) if file.location)
    for folder in sorted({folder for folder, name in places if name.startswith(paths.WEIGHTS_STEM)}):
        store = open_store(folder)
        if not exists(store, _CONFIG):
            continue
        config = read_json(StoredSource(store, only=_CONFIG), _CONFIG, folder)
        if "_diffusers_version" in config and (settings := differing_settings(family_of(model), config)):
            raise UserError(
                f"model.denoiser is another kind of denoiser than that of model.source: {store.url(_CONFIG)}"
                f" has {some_of(settings)}; set model.source to the model that these weights are for"
            )


def _single_file(
    family: Family, location: str, open_store: OpenStore, hashed: bool, known: list[ModelFile]
) -> ModelFile:
    if len(family.config.trained_folders) > 1:
        raise UserError(
            "model.denoiser is one file, and model.expert: both needs a full export with both experts"
        )
    folder, name = split(location)
    store = open_store(folder)
    file = StoredSource(store, hashed=hashed, known=known, only=name).describe(name)
    _check_fit(family, store, [name], location)
    return file.but(path=f"{family.config.denoiser_folder}/{single_file.FILE_NAME}", location=store.url(name))


def _exported_files(
    family: Family, location: str, open_store: OpenStore, hashed: bool, known: list[ModelFile]
) -> Iterator[ModelFile]:
    """The files of every model in the export: a run may have trained both experts, or the text encoder."""
    present = [entry.key for entry in open_store(location).list()]
    folders = {key.partition("/")[0] for key in present}
    is_bare = (
        f"{paths.WEIGHTS_STEM}.safetensors" in present or paths.weights_index(paths.WEIGHTS_STEM) in present
    )
    trained = family.config.trained_folders
    if not (folders.issuperset(trained) or (is_bare and len(trained) == 1)):
        raise UserError(
            f"model.denoiser {location} is no .safetensors file,"
            f" and no full export with {' and '.join(trained)}/; a LoRA goes in train.lora.initial"
        )
    inside = [name for name in (*family.pipeline.denoisers, paths.TEXT_ENCODER) if name in folders]
    places = (
        {trained[0]: location} if is_bare else {name: f"{location.rstrip('/')}/{name}" for name in inside}
    )
    for component, folder in places.items():
        store = open_store(folder)
        source = StoredSource(store, hashed=hashed, known=known)
        stem = paths.TEXT_WEIGHTS_STEM if component == paths.TEXT_ENCODER else paths.WEIGHTS_STEM
        names = ComponentFolder(source, source.paths(), "", folder).loaded(stem)
        names.remove(_CONFIG)
        files = [source.describe(name) for name in names]
        if component != paths.TEXT_ENCODER:
            _check_fit(family, store, [name for name in names if name.endswith(".safetensors")], folder)
        yield from (
            file.but(path=f"{component}/{file.path}", location=store.url(file.path)) for file in files
        )


def _check_fit(family: Family, store: Store, names: list[str], location: str) -> None:
    """Raises unless these files together have the denoiser's tensors."""
    header: dict[str, Any] = {}
    for name in names:
        with store.open(store.stat(name)) as content:
            header |= read_header(content)[0]
    single_file.find_places(header, family, f"model.denoiser {location}")
