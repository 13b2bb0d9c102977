"""`vft sample`: renders prompts with an export or with merged weights, and loads the model once."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from vft.common.errors import UserError
from vft.common.formatting import counted
from vft.runs import paths
from vft.runs.manifests import MERGE_MANIFEST, Recipe
from vft.runs.pinned_model import JoinedAdapter
from vft.spec import Storage
from vft.spec.rendering import Prompt, Rendering
from vft.spec.trigger import prompt_with_trigger, rendering_with_trigger
from vft.store import OpenStore, open_store
from vft_trainer.export.base_check import BaseCheck
from vft_trainer.export.base_model import BaseModelFiles
from vft_trainer.export.local_export import LocalExport, StoredExport
from vft_trainer.export.merged import MergedFolder
from vft_trainer.families import Family
from vft_trainer.models.lora_contents import contents_of_export, contents_of_recipe
from vft_trainer.models.lora_pins import read_pinned_loras
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.sampling.checks import check_rendering, check_stacked_exports
from vft_trainer.sampling.files import full_size
from vft_trainer.sampling.names import refuse_to_overwrite, sample_files
from vft_trainer.sampling.prompts import prompt_bucket, prompt_conditions
from vft_trainer.sampling.sampler import Sampler

log = logging.getLogger(__name__)

Weights = LocalExport | StoredExport | MergedFolder


def weights_in(folder: Path) -> Weights:
    if found := LocalExport.find(folder) or MergedFolder.find(folder):
        return found
    raise UserError(
        f"{folder} has no {paths.MANIFEST}, {paths.RUN} or */{MERGE_MANIFEST}; name a run, or a folder that"
        " `vft fetch` or `vft merge` has filled"
    )


def run(
    weights: Weights,
    prompts: Sequence[Prompt],
    rendering: Rendering,
    storage: Storage,
    *,
    file: Path | None = None,
    base: str | None = None,
    denoiser: str | None = None,
) -> Iterator[Path]:
    """Yields each file once it is written. `storage` says how S3 is reached."""
    recipe = weights.recipe
    prompts = [prompt_with_trigger(prompt, recipe.words_for_prompts) for prompt in prompts]
    rendering = _for_a_student(rendering_with_trigger(rendering, recipe.words_for_prompts), recipe)
    grid = [rendering.variants(prompt) for prompt in prompts]
    files = sample_files(grid, file, recipe.bucket)
    stores = partial(open_store, storage=storage, patient=False)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        check = BaseCheck(recipe, has_named_base=bool(base), has_named_denoiser=bool(denoiser))
        mirror = None if base else recipe.mirror
        found = BaseModelFiles(recipe.base(base, denoiser), storage, Path(scratch), mirror, check)
        family = found.family
        _refuse_half_a_student(weights, family)
        conditions = _conditions(prompts, family, recipe, stores)
        pinned = check_rendering(rendering, family, stores, has_lora=bool(recipe.lora_rank))
        if rendering.adapters:
            sampled = {"the sampled model": _loras_in(weights, family, stores)}
            check_stacked_exports(rendering, family, stores, sampled)
        if (count := sum(map(len, grid))) > 1:
            log.info("Rendering %d samples of %s", count, counted(len(prompts), "prompt"))
        verified = weights.linked_into(Path(scratch, "export"))
        folders = {
            name: verified / name if (verified / name).is_dir() else found.folder(name)
            for name in family.pipeline.components
        }
        device = claim_gpu(0) if torch.cuda.is_available() else torch.device("cpu")
        sampler = Sampler(
            family, folders.__getitem__, recipe, verified, device, read_pinned_loras(pinned, family, stores)
        )
        for variants, targets, its_conditions in zip(grid, files, conditions, strict=True):
            for variant, target in zip(variants, targets, strict=True):
                _, content = full_size(sampler.render(variant, its_conditions, rendering), recipe.fps)
                refuse_to_overwrite(target)  # Hours may have passed since it was first checked.
                open_store(str(target.parent.absolute())).write(target.name, content)
                yield target


def _for_a_student(asked: Rendering, recipe: Recipe) -> Rendering:
    """A student gets its own noise levels and no guidance, unless other sigmas or guidance are asked for."""
    if not recipe.sigmas:
        return asked
    if not asked.sigmas and (asked.shift or asked.steps not in {None, len(recipe.sigmas)}):
        raise UserError(
            f"this model was distilled for {counted(len(recipe.sigmas), 'step')} at the noise levels"
            f" {recipe.sigmas}; leave the steps and the shift unset, or try other levels with --sigmas"
        )
    if asked.negative_prompt and (asked.guidance_scale or 1) == 1:
        raise UserError(
            "this model is distilled to sample without guidance, so a negative prompt does nothing"
        )
    return asked.but(sigmas=asked.sigmas or recipe.sigmas, guidance_scale=asked.guidance_scale or 1.0)


def _refuse_half_a_student(weights: Weights, family: Family) -> None:
    """Each of two experts may be merged by itself."""
    if not (isinstance(weights, MergedFolder) and weights.recipe.sigmas):
        return
    for name in family.pipeline.denoisers:
        if name not in weights.manifests:
            raise UserError(
                f"{weights.folder} lacks {name}/, and a student's few steps need both experts; merge the"
                " other expert's LoRA into it too"
            )


def _loras_in(weights: Weights, family: Family, stores: OpenStore) -> list[JoinedAdapter]:
    if isinstance(weights, MergedFolder):
        return contents_of_recipe(weights.recipe)
    location = weights.output.url(weights.folder) if isinstance(weights, StoredExport) else weights.folder
    return contents_of_export(str(location), family.experts, stores)


def _conditions(
    prompts: Sequence[Prompt], family: Family, recipe: Recipe, stores: OpenStore
) -> list[dict[str, Any]]:
    """The conditions of each prompt. Prompts that differ only in their text share theirs."""
    decoded: dict[str, dict[str, Any]] = {}
    keys = [prompt.model_dump_json(exclude={"text"}) for prompt in prompts]
    for key, prompt in zip(keys, prompts, strict=True):
        if key not in decoded:
            bucket = prompt_bucket(prompt, recipe.bucket, family.limits, has_lora=bool(recipe.lora_rank))
            decoded[key] = prompt_conditions(prompt, family.task, bucket, recipe.fps, stores)
    return [decoded[key] for key in keys]
