"""`vft merge`: adds a LoRA to its base's denoiser, and to its text encoder if that was trained too."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch

from vft.common.errors import UserError, explaining_os_errors
from vft.runs import paths
from vft.runs.manifests import Recipe
from vft.spec import Storage
from vft.spec.model import Expert, Model
from vft.store import open_store
from vft_trainer.export.base_check import BaseCheck
from vft_trainer.export.base_model import BaseModelFiles
from vft_trainer.export.local_export import LocalExport
from vft_trainer.export.merged import merged_recipe
from vft_trainer.export.shards import plan_shards, shard_index
from vft_trainer.models import text_encoder
from vft_trainer.models.lora_reader import Adapter, read_lora
from vft_trainer.models.recipes import MergeManifest
from vft_trainer.models.rounding import with_change
from vft_trainer.models.single_file import denoiser_weights
from vft_trainer.models.students import student_sigmas
from vft_trainer.models.weights import Weights


@dataclass(frozen=True)
class MergedModel:
    folder: Path
    class_name: str
    """The class whose `from_pretrained` loads the folder, with its library."""


def run(
    lora: Path,
    folder: Path,
    base: str | None,
    expert: Expert | None,
    strength: float,
    endpoint: str | None,
    denoiser: str | None = None,
) -> list[MergedModel]:
    mirror = check = None
    if recipe := _recipe_of(lora):
        model = recipe.base(base, denoiser)
        mirror = recipe.mirror if not base and expert in {None, model.expert} else None
        check = BaseCheck(recipe, has_named_base=bool(base), has_named_denoiser=bool(denoiser))
    elif base:
        model = Model(source=base, denoiser=denoiser)
    else:
        raise UserError(f"no {paths.MANIFEST} lists {lora} as it is now, and names its model; give --base")
    if (expert or model.expert) == "both" and not lora.is_dir():
        raise UserError(f"{lora} is for one of two experts; say which with --expert")
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        storage = Storage(output="-", endpoint=endpoint)
        model = model.but(expert=expert or model.expert)
        found = BaseModelFiles(model, storage, Path(scratch), mirror, check)
        models = list(_models(lora, found))  # All are checked before any is written.
        components = [component for component, _, _ in models]
        for component in components:
            if (folder / component).exists():
                raise UserError(f"{folder / component} exists; name a new folder")
        merged = merged_recipe(recipe, model, found.pinned, components)
        merged = merged.but(mirror=mirror, sigmas=student_sigmas(str(lora), open_store))
        manifest = MergeManifest(recipe=merged, strength=strength, components=components)
        for component, weights, adapters in models:
            with explaining_os_errors(f"cannot write to {folder}"):
                _merge(adapters, weights, folder / component, manifest)
        classes = found.family.config.pipeline
    return [MergedModel(folder / component, "{}.{}".format(*classes[component])) for component in components]


def _recipe_of(lora: Path) -> Recipe | None:
    """The recipe of the export that `lora` is, or that it is a file of."""
    if not lora.exists():
        raise UserError(f"{lora} does not exist; name a LoRA's file, or an export's folder")
    export = LocalExport.find(lora if lora.is_dir() else lora.parent)
    if export is None or (lora.is_file() and not export.lists(lora)):
        return None
    if not export.manifest.recipe.lora_rank:
        raise UserError(f"{lora} has full weights, and no LoRA to merge; load it as its README.md says")
    if lora.is_dir():
        export.verify()
    return export.manifest.recipe


def _models(lora: Path, found: BaseModelFiles) -> Iterator[tuple[str, Weights, dict[str, Adapter]]]:
    """Each component that the LoRA changes, with its weights and the adapters by their tensors' names."""
    for family in found.family.experts:
        adapters = {
            f"{layer}.weight": adapter
            for layer, adapter in read_lora(str(lora), family, open_store, with_text_encoder=True).items()
        }
        component = family.config.denoiser_folder
        yield component, denoiser_weights(family, found.folder(component)), adapters
        if any(name.startswith(text_encoder.PREFIX) for name in adapters):
            weights = text_encoder.text_weights(found.folder(paths.TEXT_ENCODER))
            names = {name: text_encoder.parameter_name(name) for name in weights.shapes}
            yield (
                paths.TEXT_ENCODER,
                weights,
                {name: adapters[ours] for name, ours in names.items() if ours in adapters},
            )


def _merge(adapters: Mapping[str, Adapter], base: Weights, target: Path, manifest: MergeManifest) -> None:
    """`adapters` go by the names of the tensors that they change. `target` appears only when complete."""
    shards = plan_shards(base.shapes, base.stem)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f"{target.name}.part-") as scratch:
        (draft := Path(scratch, target.name)).mkdir()
        for shard, names in shards.items():
            tensors = {name: base.read(name) for name in names}
            for name in adapters.keys() & names:
                change = manifest.strength * adapters[name].up @ adapters[name].down
                tensors[name] = with_change(tensors[name], change)
            safetensors.torch.save_file(tensors, draft / shard, {"format": "pt"})
        size = sum(file.stat().st_size for file in draft.iterdir())
        (draft / paths.weights_index(base.stem)).write_bytes(shard_index(shards, size))
        shutil.copyfile(base.folder / "config.json", draft / "config.json")
        manifest.write_into(draft)
        draft.rename(target)
