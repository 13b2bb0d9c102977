"""Finds the mistakes in prompts and rendering settings without loading a model."""

import logging
from collections.abc import Collection
from dataclasses import replace

from vft.common.errors import UserError
from vft.runs.pinned_model import PinnedLora
from vft.spec.rendering import Rendering, StackedLora
from vft.spec.resolved import ResolvedSpec
from vft.store import OpenStore
from vft_trainer.families import Family
from vft_trainer.models.lora_contents import Contents, contents_of_export, refuse_hidden_repeats
from vft_trainer.models.lora_pins import pin_lora
from vft_trainer.models.students import student_sigmas
from vft_trainer.sampling.prompts import prompt_bucket, prompt_conditions
from vft_trainer.sampling.schedulers import check_schedule

log = logging.getLogger(__name__)


def check_sampling(
    spec: ResolvedSpec, family: Family, open_store: OpenStore, earlier: Collection[PinnedLora]
) -> list[PinnedLora]:
    """Raises unless a run's samples can be rendered, and pins its stacked LoRAs.

    `earlier` are those that the run's last scan pinned.
    """
    has_lora = spec.train.mode == "lora"
    for prompt in spec.validation.prompts or []:
        bucket = prompt_bucket(prompt, spec.data.buckets[0], family.limits, has_lora=has_lora)
        prompt_conditions(prompt, family.task, bucket, spec.data.fps, open_store)
    pinned = check_rendering(spec.validation.rendering, family, open_store, earlier, has_lora=has_lora)
    before = {(lora.source, file.path): file.identity for lora in earlier for file in lora.files}
    for lora in pinned:
        if any(before.get((lora.source, file.path), file.identity) != file.identity for file in lora.files):
            log.warning(
                "Warning: the stacked LoRA %s has changed since the last scan; samples use it as it is now",
                lora.source,
            )
    return pinned


def check_rendering(
    rendering: Rendering,
    family: Family,
    open_store: OpenStore,
    earlier: Collection[PinnedLora] = (),
    *,
    has_lora: bool,
) -> list[PinnedLora]:
    """Raises unless the model can render with these settings, and pins their stacked LoRAs."""
    if rendering.strengths and not has_lora:
        raise UserError("strengths are asked for, but full or merged weights have none; only a LoRA has")
    check_schedule(rendering, family)
    pinned = []
    for index, lora in enumerate(rendering.adapters or []):
        setting = f"rendering.adapters[{index}]"
        experts = _experts(lora, family, setting)
        pinned.append(
            pin_lora(lora.source, lora.strength, experts, open_store, setting=setting, earlier=earlier)
        )
    return pinned


def check_stacked_exports(
    rendering: Rendering, family: Family, open_store: OpenStore, sampled: Contents
) -> None:
    """Raises if a stacked export would spoil the samples. `sampled` has the LoRAs that they have anyway."""
    contents = dict(sampled)
    students = {}
    for index, lora in enumerate(rendering.adapters or []):
        setting = f"rendering.adapters[{index}]"
        experts = _experts(lora, family, setting)
        contents[setting] = contents_of_export(lora.source, experts, open_store, lora.strength)
        if lora.strength > 0 and (sigmas := student_sigmas(lora.source, open_store)):
            students[f"{setting} {lora.source}"] = sigmas
    refuse_hidden_repeats(contents)
    for student, sigmas in students.items():
        if not (rendering.guidance_scale and (rendering.sigmas or rendering.shift)):
            raise UserError(
                f"{student} is a few-step student, which knows only its own noise levels and no guidance;"
                f" set rendering.sigmas to {sigmas}, and rendering.guidanceScale to 1"
            )


def _experts(lora: StackedLora, family: Family, setting: str) -> list[Family]:
    """The family once for each denoiser that gets the LoRA. A sample uses all, whichever are trained."""
    denoisers = family.pipeline.denoisers
    if lora.expert is None:
        return replace(family, trained=denoisers, expert=0).experts
    if len(denoisers) == 1:
        raise UserError(f"{setting}.expert applies only to a model with two denoisers, such as Wan 2.2 A14B")
    (folder,) = family.trained_folders(family.config.pipeline, lora.expert)
    return [family.for_denoiser(folder)]
