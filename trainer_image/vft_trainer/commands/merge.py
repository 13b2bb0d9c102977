"""`vft merge`: adds a LoRA to its base's denoiser."""

import tempfile
from pathlib import Path

from vft import paths, runfiles
from vft.errors import UserError
from vft.runfiles import ExportManifest
from vft.spec import Storage
from vft.spec.model import Expert, Model
from vft.store import open_store
from vft_trainer.export.base_model import BaseModelFiles
from vft_trainer.export.merge import merge
from vft_trainer.models.weights import Weights


def run(
    lora: Path, folder: Path, base: str | None, expert: Expert | None, strength: float, endpoint: str | None
) -> None:
    file = lora / paths.LORA_WEIGHTS if lora.is_dir() else lora
    if not file.is_file():
        raise UserError(f"{file} does not exist; name a LoRA's file, or an export's folder")
    if manifest := runfiles.find(open_store(str(file.parent)), paths.MANIFEST, ExportManifest):
        model = manifest.recipe.base(base)
    elif base:
        model = Model(source=base)
    else:
        raise UserError(f"{file} has no {paths.MANIFEST} beside it that names its model; give --base")
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        is_as_trained = not base and expert in {None, model.expert}
        mirror = manifest.recipe.mirror if manifest and is_as_trained else None
        storage = Storage(output="-", endpoint=endpoint)
        found = BaseModelFiles(model.but(expert=expert or model.expert), storage, Path(scratch), mirror)
        family = found.family
        component = family.config.denoiser_folder
        target = folder / component
        if target.exists():
            raise UserError(f"{target} exists; name a new folder")
        try:
            merge(file, family.export, Weights(found.folder(component)), target, strength=strength)
        except OSError as error:
            raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    print(f"Load it with diffusers.{family.denoiser.class_name}.from_pretrained({str(target)!r})")
