"""Checks that the base which an export is about to be used with is the one that it was trained on."""

import logging
from dataclasses import dataclass

from vft.common.errors import UserError
from vft.runs.manifests import Recipe
from vft.runs.pinned_model import ModelFile, PinnedModel
from vft.store import OpenStore, split

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaseCheck:
    """What the user has named, with `--base` or `--denoiser`, is taken as it is."""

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
