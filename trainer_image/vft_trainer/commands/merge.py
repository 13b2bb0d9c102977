"""`vft merge`: adds a LoRA to its base's denoiser, and to its text encoder if that was trained too."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from vft import paths, runfiles
from vft.errors import UserError
from vft.manifests import ExportManifest
from vft.spec import Storage
from vft.spec.model import Expert, Model
from vft.store import open_store
from vft_trainer.export.base_model import BaseModelFiles
from vft_trainer.export.merge import merge
from vft_trainer.models import text_encoder
from vft_trainer.models.lora_reader import Adapter, read_lora
from vft_trainer.models.single_file import denoiser_weights
from vft_trainer.models.weights import Weights


def run(
    lora: Path, folder: Path, base: str | None, expert: Expert | None, strength: float, endpoint: str | None
) -> None:
    if not lora.exists():
        raise UserError(f"{lora} does not exist; name a LoRA's file, or an export's folder")
    beside = lora if lora.is_dir() else lora.parent
    if manifest := runfiles.find(open_store(str(beside)), paths.MANIFEST, ExportManifest):
        model = manifest.recipe.base(base)
    elif base:
        model = Model(source=base)
    else:
        raise UserError(f"{lora} has no {paths.MANIFEST} beside it that names its model; give --base")
    if (expert or model.expert) == "both" and not lora.is_dir():
        raise UserError(f"{lora} is for one of two experts; say which with --expert")
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        is_as_trained = not base and expert in {None, model.expert}
        mirror = manifest.recipe.mirror if manifest and is_as_trained else None
        storage = Storage(output="-", endpoint=endpoint)
        found = BaseModelFiles(model.but(expert=expert or model.expert), storage, Path(scratch), mirror)
        for component, weights, adapters in _models(lora, found):
            if (target := folder / component).exists():
                raise UserError(f"{target} exists; name a new folder")
            try:
                merge(adapters, weights, target, strength=strength)
            except OSError as error:
                raise UserError(f"cannot write to {folder}: {error.strerror}") from error
            library, name = found.family.config.pipeline[component]
            print(f"Load it with {library}.{name}.from_pretrained({str(target)!r})")


def _models(lora: Path, found: BaseModelFiles) -> Iterator[tuple[str, Weights, dict[str, Adapter]]]:
    """Each component that the LoRA changes, with its weights and the adapters by their tensors' names."""
    for family in found.family.experts:
        adapters = {
            f"{layer}.weight": each
            for layer, each in read_lora(str(lora), family, open_store, with_text_encoder=True).items()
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
