"""A folder that `vft merge` has filled, and the recipe by which it can be sampled."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.manifests import MERGE_MANIFEST, Recipe
from vft.runs.pinned_model import PinnedModel
from vft.spec.model import Model
from vft.store import absolute, open_store
from vft_trainer.export.base_model import usual_recipe
from vft_trainer.export.local_export import link_verified
from vft_trainer.models.recipes import MergeManifest


@dataclass(frozen=True)
class MergedFolder:
    folder: Path
    manifests: dict[str, MergeManifest]
    """By component. Each of two experts may have been merged by itself."""

    @classmethod
    def find(cls, folder: Path) -> "MergedFolder | None":
        """`folder` may also be that of one of its components."""
        if (folder / MERGE_MANIFEST).is_file():
            folder = folder.resolve().parent
        store = open_store(str(folder))
        found = {
            file.parent.name: record_files.load(store, f"{file.parent.name}/{MERGE_MANIFEST}", MergeManifest)
            for file in sorted(folder.glob(f"*/{MERGE_MANIFEST}"))
        }
        manifests = {name: manifest for name, manifest in found.items() if name in manifest.components}
        for manifest in found.values() if not manifests else manifests.values():
            if lacking := [name for name in manifest.components if name not in manifests]:
                raise UserError(f"{folder} lacks the {lacking[0]}/ that `vft merge` wrote; merge it again")
        if len({(each.recipe.model.source, each.recipe.commit) for each in manifests.values()}) > 1:
            raise UserError(f"the folders in {folder} were merged into different models; keep them apart")
        return cls(folder, manifests) if manifests else None

    @property
    def recipe(self) -> Recipe:
        recipes = [manifest.recipe for manifest in self.manifests.values()]
        known = [recipe.trigger_words for recipe in recipes if recipe.trigger_words is not None]
        words = list(dict.fromkeys(word for words in known for word in words)) if known else None
        return recipes[0].but(trigger_words=words)

    def linked_into(self, folder: Path) -> Path:
        """A new folder of only the verified files."""
        for component, manifest in self.manifests.items():
            link_verified(manifest.files, open_store(str(self.folder)), component, folder / component)
        return folder


def merged_recipe(
    of_lora: Recipe | None, model: Model, base: PinnedModel, components: Collection[str]
) -> Recipe:
    """The recipe of full weights for these components, with all others from the `base` that `model` names.

    Someone else's LoRA has no recipe, and gets the model's usual size and frame rate.
    """
    model = model.but(
        source=model.source if base.commit else absolute(model.source),
        denoiser=model.denoiser and absolute(model.denoiser),
        task=base.task,
    )
    recipe = of_lora or usual_recipe(model, base)
    files = recipe.base_files
    if of_lora is None or model.source != recipe.model.source:
        files = base.unpinned_files
    elif files is not None and model.denoiser != recipe.model.denoiser:
        files = [file for file in files if not file.location] + [file for file in base.files if file.location]
    merged = tuple(f"{component}/" for component in components)
    if all(file.path.startswith(merged) for file in base.files if file.location):
        model = model.but(denoiser=None)  # The merged weights have all of it, so it may be deleted.
    return recipe.but(
        model=model,
        withheld=[],
        commit=base.commit,
        subfolders=base.subfolders,
        base_files=files and [file for file in files if not file.path.startswith(merged)],
        lora_rank=None,
        has_text_encoder=paths.TEXT_ENCODER in components,
    )
