"""Which LoRAs an export has in it, so that none is applied twice."""

import itertools
from collections.abc import Mapping, Sequence

from vft.common.errors import UserError
from vft.runs.export_names import short_name
from vft.runs.manifests import ExportManifest, Recipe
from vft.runs.pinned_model import JoinedAdapter
from vft.store import OpenStore, absolute
from vft_trainer.families import Family
from vft_trainer.models.lora_folder import LoraFolder
from vft_trainer.models.recipes import recipes_at

Contents = Mapping[str, Sequence[JoinedAdapter]]
"""The LoRAs that each setting or argument brings, by what messages call it."""


def contents_of_export(
    location: str, experts: Sequence[Family], open_store: OpenStore, strength: float = 1
) -> list[JoinedAdapter]:
    """The exported LoRA and those that are joined into it, for these experts. Empty if it is no such LoRA."""
    folder = LoraFolder.at(location, open_store, location)
    export = folder.manifest
    if not (export and export.recipe.lora_rank):
        return []
    checksums = checksums_of(folder, experts)
    parts = [JoinedAdapter(name=lora_name(location, export), strength=1, checksums=checksums)]
    for part in export.recipe.joined_adapters or []:
        used = {component: sha256 for component, sha256 in part.checksums.items() if component in checksums}
        parts.append(part.but(checksums=used))
    return [part.times(strength) for part in parts]


def checksums_of(export: LoraFolder, experts: Sequence[Family]) -> dict[str, str]:
    """A LoRA is known by its files for diffusers, also when the one for ComfyUI is named."""
    assert export.manifest
    listed = {file.path: file.sha256 for file in export.manifest.files}
    whole = LoraFolder(export.store, export.store.url())
    return {expert.config.denoiser_folder: listed[whole.file_for(expert)[0]] for expert in experts}


def contents_of_weights(location: str, open_store: OpenStore) -> list[JoinedAdapter]:
    """The LoRAs that `vft merge` has added to the full weights at this location."""
    return [part for recipe in recipes_at(location, open_store) for part in recipe.joined_adapters or []]


def contents_of_recipe(recipe: Recipe) -> list[JoinedAdapter]:
    """The same for weights whose own LoRA has no file: it is merged, or still to be trained."""
    return [JoinedAdapter(name="", strength=1, checksums={}), *(recipe.joined_adapters or [])]


def lora_name(location: str, export: ExportManifest | None) -> str:
    return export.card.name if export and export.card else short_name(absolute(location))


def refuse_repeats(contents: Contents) -> None:
    """Raises if two of them have the same LoRA. One that is taken away again is no repeat."""
    for (one, its_parts), (other, other_parts) in itertools.combinations(contents.items(), 2):
        for part, repeat in itertools.product(its_parts, other_parts):
            if part.strength * repeat.strength > 0 and part.checksums.items() & repeat.checksums.items():
                raise UserError(
                    f"{one} and {other} both have the LoRA {part.name}, which would count twice, since an"
                    " export or a merge has its LoRAs joined in; name it only once"
                )


def refuse_hidden_repeats(contents: Contents) -> None:
    """As `refuse_repeats`, but a plain LoRA may be named twice, since the user can see that."""
    for pair in itertools.combinations(contents.items(), 2):
        if any(len(parts) > 1 for _, parts in pair):
            refuse_repeats(dict(pair))
