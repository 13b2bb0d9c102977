"""The model that an export was trained from, on this machine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vft.common.errors import ExplainedError, UserError
from vft.runs.manifests import Mirror, Recipe
from vft.runs.pinned_model import ModelFile, PinnedModel
from vft.spec import Storage
from vft.spec.model import Model
from vft.store import OpenStore, open_store, split
from vft_trainer.families import family_of
from vft_trainer.models.mirror import place_from_mirror
from vft_trainer.models.pin import pin
from vft_trainer.models.replacement import with_denoiser
from vft_trainer.models.sources import HubSource, Source, StoredSource, is_hub_id

log = logging.getLogger(__name__)

_Place = Callable[[ModelFile, Path], None]


@dataclass(frozen=True)
class BaseCheck:
    """Checks that the base which an export is about to be used with is the one that it was trained on.

    What the user has named, with `--base` or `--denoiser`, is taken as it is.
    """

    recipe: Recipe
    has_named_base: bool
    has_named_denoiser: bool

    def __post_init__(self) -> None:
        may_have_changed = not self.recipe.commit or self.recipe.model.denoiser
        if self.recipe.base_files is None and may_have_changed and not self.has_named_base:
            log.warning(
                "Warning: this export does not record its base's content, so that cannot be checked;"
                " fetch it again if its run is still there"
            )

    def compare(self, component: str, model: PinnedModel, open_store: OpenStore) -> None:
        """Raises if a component of `model` differs. A file is hashed only if it was touched since."""
        recipe = self.recipe
        if recipe.base_files is None:
            return
        recorded = {file.path: file for file in recipe.base_files if file.path.startswith(f"{component}/")}
        present = {file.path: file for file in model.unpinned_files if file.path.startswith(f"{component}/")}
        is_replaced = any(file.location for file in (*recorded.values(), *present.values()))
        if self.has_named_denoiser if is_replaced else self.has_named_base:
            return
        # Other weights in their place would be among the present files, and unread ones do not matter.
        needed = {path for path, file in recorded.items() if not file.is_of_weights}
        for path in sorted(needed | present.keys()):
            old, new = recorded.get(path), present.get(path)
            is_of_denoiser = any(file and file.location for file in (old, new))
            if (is_of_denoiser or not self.has_named_base) and not self._is_same(old, new, model, open_store):
                self._complain(path, is_of_denoiser=is_of_denoiser)
                return

    def _is_same(
        self, old: ModelFile | None, new: ModelFile | None, model: PinnedModel, open_store: OpenStore
    ) -> bool:
        if not (old and new and new.stamp) or old.size != new.size:
            return False
        folder, key = (
            split(new.location) if new.location else (self.recipe.model.source, model.source_path(new))
        )
        return new.stamp == old.stamp or open_store(folder).identity(key, new.stamp) == old.identity

    def _complain(self, path: str, *, is_of_denoiser: bool) -> None:
        model = self.recipe.model
        place = f"model.denoiser {model.denoiser}" if is_of_denoiser else f"model.source {model.source}"
        problem = f"the base's {path} has changed since this export was trained on it, in {place}"
        if self.has_named_base:
            log.warning("Warning: %s; --denoiser names other weights in its place", problem)
        elif is_of_denoiser:
            raise UserError(
                f"{problem}; name the weights that it had then with --denoiser, such as that run's export of"
                f" the same step, or give --base {model.source} to use it as it is now"
            )
        else:
            raise UserError(
                f"{problem}; name a copy of the original with --base, or this one to use it anyway"
            )


class BaseModelFiles:
    def __init__(
        self, model: Model, storage: Storage, scratch: Path, mirror: Mirror | None, check: BaseCheck | None
    ) -> None:
        """Tries the Hub before the run's `mirror` of it, since whoever has an export may not have that.

        `check` has the export's recipe. Someone else's LoRA has none, and gets what a new run would train.
        """
        recipe = check.recipe if check else None
        self._check = check
        self._scratch = scratch
        self._open_store = partial(open_store, storage=storage, patient=False)
        try:
            if is_hub_id(model.source):
                source: Source = HubSource.at_revision(model, scratch, patient=not mirror)
            else:
                source = StoredSource(self._open_store(model.source), hashed=False)
            self._pinned = pin(source, model, recipe.subfolders if recipe else None)
            self._place: _Place = lambda file, target: source.place(self._pinned.source_path(file), target)
        except ExplainedError as error:
            if mirror is None:
                raise
            log.warning("Using the model's mirror in %s, because %s", mirror.cache, error)
            storage = storage.but(addressing_style=mirror.addressing_style, region=mirror.region)
            cache = open_store(mirror.cache, storage, patient=False)
            self._pinned = mirror.model
            self._place = partial(place_from_mirror, cache)
        self._pinned = with_denoiser(self._pinned, model.denoiser, self._open_store, hashed=False)
        has_plain_captions = bool(recipe and recipe.has_plain_captions)
        self.family = family_of(self._pinned.but(has_plain_captions=has_plain_captions))

    def folder(self, component: str) -> Path:
        if self._check:
            self._check.compare(component, self._pinned, self._open_store)
        folder = self._scratch / component
        folder.mkdir()
        for file in self._pinned.files_of([component]):
            if file.location:
                store, key = split(file.location)
                self._open_store(store).link_or_download(key, self._scratch / file.path)
            else:
                self._place(file, self._scratch / file.path)
        return folder
