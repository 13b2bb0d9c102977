"""The model that an export was trained from, on this machine."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from vft.common.errors import ExplainedError
from vft.runs.manifests import Mirror, Recipe
from vft.runs.pinned_model import ModelFile, PinnedModel
from vft.spec import Storage
from vft.spec.model import Model
from vft.store import open_store, split
from vft_trainer.export.base_check import BaseCheck
from vft_trainer.families import family_of
from vft_trainer.models.identity import mirror_key
from vft_trainer.models.mirror import place_from_mirror
from vft_trainer.models.pin import pin
from vft_trainer.models.replacement import with_denoiser
from vft_trainer.models.sources import HubSource, Source, StoredSource, is_hub_id

log = logging.getLogger(__name__)

_Place = Callable[[ModelFile, Path], None]


class BaseModelFiles:
    def __init__(
        self, model: Model, storage: Storage, scratch: Path, mirror: Mirror | None, check: BaseCheck | None
    ) -> None:
        """Takes the run's `mirror` of a Hub model if that is on this machine, or if the Hub fails.

        `check` has the export's recipe. Someone else's LoRA has none, and gets what a new run would train.
        """
        recipe = check.recipe if check else None
        self._check = check
        self._scratch = scratch
        self._open_store = partial(open_store, storage=storage, patient=False)
        pinned, self._place = self._locate(model, recipe, mirror, storage)
        self.pinned = with_denoiser(pinned, model.denoiser, self._open_store, hashed=False)
        has_plain_captions = bool(recipe and recipe.has_plain_captions)
        self.family = family_of(self.pinned.but(has_plain_captions=has_plain_captions))

    def _locate(
        self, model: Model, recipe: Recipe | None, mirror: Mirror | None, storage: Storage
    ) -> tuple[PinnedModel, _Place]:
        if mirror is None:
            return self._from_source(model, recipe, is_patient=True)
        if not _is_on_this_machine(mirror):
            try:
                return self._from_source(model, recipe, is_patient=False)
            except ExplainedError as error:
                log.warning("Using the model's mirror in %s, because %s", mirror.cache, error)
        return _from_mirror(mirror, storage)

    def _from_source(
        self, model: Model, recipe: Recipe | None, *, is_patient: bool
    ) -> tuple[PinnedModel, _Place]:
        if is_hub_id(model.source):
            source: Source = HubSource.at_revision(model, self._scratch, patient=is_patient)
        else:
            source = StoredSource(self._open_store(model.source), hashed=False)
        pinned = pin(source, model, recipe.subfolders if recipe else None)
        return pinned, lambda file, target: source.place(pinned.source_path(file), target)

    def folder(self, component: str) -> Path:
        if self._check:
            self._check.compare(component, self.pinned, self._open_store)
        folder = self._scratch / component
        folder.mkdir()
        for file in self.pinned.files_of([component]):
            if file.location:
                store, key = split(file.location)
                self._open_store(store).link_or_download(key, self._scratch / file.path)
            else:
                self._place(file, self._scratch / file.path)
        return folder


def _from_mirror(mirror: Mirror, storage: Storage) -> tuple[PinnedModel, _Place]:
    storage = storage.but(addressing_style=mirror.addressing_style, region=mirror.region)
    return mirror.model, partial(place_from_mirror, open_store(mirror.cache, storage, patient=False))


def _is_on_this_machine(mirror: Mirror) -> bool:
    files = (file for file in mirror.model.files if not file.location)
    return all(Path(mirror.cache, mirror_key(file)).is_file() for file in files)


def usual_recipe(model: Model, pinned: PinnedModel) -> Recipe:
    """What someone else's LoRA gets, since it has no recipe: the model's usual size, frame rate and steps."""
    limits = family_of(pinned).limits
    usual = limits.defaults
    distilled = limits.distilled() if usual.guided_target or not model.denoiser else None
    return Recipe(
        model=model.but(task=pinned.task),
        subfolders=pinned.subfolders,
        omitted_adjustments=distilled.sampling.omitted_adjustments if distilled else [],
        distilled_base=distilled.sampling if distilled else None,
        precision="bf16",
        vae_precision=usual.vae_precision,
        bucket=usual.bucket,
        fps=usual.fps,
        text_tokens=usual.text_tokens,
    )
