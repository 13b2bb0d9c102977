"""`vft sample`: renders one prompt with an export."""

import tempfile
from functools import partial
from pathlib import Path

import torch

from vft import paths, runfiles
from vft.errors import UserError
from vft.manifests import ExportManifest
from vft.spec import Storage
from vft.spec.model import Prompt, Rendering
from vft.store import open_store
from vft_trainer.export.base_model import BaseModelFiles
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.sampling.files import extension_for, full_size
from vft_trainer.sampling.prompts import prompt_bucket, prompt_conditions
from vft_trainer.sampling.sampler import Sampler


def run(
    export: Path,
    prompt: Prompt,
    rendering: Rendering,
    file: Path | None,
    base: str | None,
    endpoint: str | None,
) -> None:
    if (manifest := runfiles.find(open_store(str(export)), paths.MANIFEST, ExportManifest)) is None:
        raise UserError(f"{export} has no {paths.MANIFEST}; name a folder that `vft fetch` has filled")
    recipe = manifest.recipe
    storage = Storage(output="-", endpoint=endpoint)
    extension = extension_for(prompt.bucket(recipe.bucket).frames)
    file = file or Path(f"sample{extension}")
    if file.suffix.lower() != extension or not file.parent.is_dir():
        raise UserError(f"--file must end in {extension}, and be in a folder that exists")
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        found = BaseModelFiles(
            recipe.base(base),
            storage,
            Path(scratch),
            None if base else recipe.mirror,
            has_plain_captions=recipe.has_plain_captions,
        )
        stores = partial(open_store, storage=storage, patient=False)
        family = found.family
        bucket = prompt_bucket(prompt, recipe.bucket, family.limits, has_lora=bool(recipe.lora_rank))
        conditions = prompt_conditions(prompt, family.task, bucket, recipe.fps, stores)
        device = claim_gpu(0) if torch.cuda.is_available() else torch.device("cpu")
        sampler = Sampler(family, found.folder, recipe, export, device)
        sample = sampler.render(prompt, conditions, rendering)
    open_store(str(file.parent)).write(file.name, full_size(sample, recipe.fps)[1])
    print(file)
