"""`vft sample`: renders one prompt with an export."""

import tempfile
from functools import partial
from pathlib import Path

import torch

from vft.common.errors import UserError
from vft.runs import paths
from vft.spec import Storage
from vft.spec.rendering import Prompt, Rendering
from vft.spec.trigger import prompt_with_trigger, rendering_with_trigger
from vft.store import open_store
from vft_trainer.decoding import marks
from vft_trainer.export.base_check import BaseCheck
from vft_trainer.export.base_model import BaseModelFiles
from vft_trainer.export.local_export import LocalExport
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
    denoiser: str | None = None,
) -> Path:
    if (local := LocalExport.find(export)) is None:
        raise UserError(f"{export} has no {paths.MANIFEST}; name a folder that `vft fetch` has filled")
    recipe = local.manifest.recipe
    prompt = prompt_with_trigger(prompt, recipe.trigger_words)
    rendering = rendering_with_trigger(rendering, recipe.trigger_words)
    storage = Storage(output="-", endpoint=endpoint)
    extension = extension_for(prompt.bucket(recipe.bucket).frames)
    file = file or Path(f"sample{extension}")
    if file.suffix.lower() != extension or not file.parent.is_dir():
        raise UserError(f"--file must end in {extension}, and be in a folder that exists")
    if marks.is_someone_elses(file, marks.SAMPLE):
        raise UserError(f"{file} exists and is not one of our samples; move it, or name another with --file")
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        verified = local.linked_into(Path(scratch, "export"))
        check = BaseCheck(recipe, has_named_base=bool(base), has_named_denoiser=bool(denoiser))
        mirror = None if base else recipe.mirror
        found = BaseModelFiles(recipe.base(base, denoiser), storage, Path(scratch), mirror, check)
        stores = partial(open_store, storage=storage, patient=False)
        family = found.family
        bucket = prompt_bucket(prompt, recipe.bucket, family.limits, has_lora=bool(recipe.lora_rank))
        conditions = prompt_conditions(prompt, family.task, bucket, recipe.fps, stores)
        device = claim_gpu(0) if torch.cuda.is_available() else torch.device("cpu")
        sampler = Sampler(family, found.folder, recipe, verified, device)
        sample = sampler.render(prompt, conditions, rendering)
    open_store(str(file.parent)).write(file.name, full_size(sample, recipe.fps)[1])
    return file
