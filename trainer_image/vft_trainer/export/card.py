"""The facts for an export's model card that only its run and its family know."""

import json

import torch
from pydantic.alias_generators import to_snake

from vft.runs.card_facts import CardFacts, Usage
from vft.runs.export_names import short_name
from vft.runs.manifests import Recipe
from vft.runs.model_card import MERGED, needs_merging
from vft.runs.run_record import Run
from vft.store import absolute
from vft_trainer.export.student_usage import comfyui_advice, student_lines, use_noise_levels
from vft_trainer.families import Family
from vft_trainer.families.export import source_lines
from vft_trainer.families.qwen_vl import PROCESSORS, load_processor
from vft_trainer.models.pipelines import component_class

_TORCH = {"bf16": "torch.bfloat16", "fp16": "torch.float16", "fp32": "torch.float32"}
_SETTINGS_OF_DATA = {"buckets", "fps", "trigger_word", "text_tokens"}


def run_name(run: Run) -> str:
    return short_name(absolute(run.spec.storage.output))


def facts_of(run: Run, family: Family) -> CardFacts:
    recipe = Recipe.of(run)
    spec = run.spec
    train = spec.train.model_dump(
        mode="json", exclude_none=True, exclude=set() if recipe.lora_rank else {"lora"}
    )
    data = spec.data.model_dump(mode="json", exclude_none=True, include=_SETTINGS_OF_DATA)
    return CardFacts(
        name=run_name(run),
        family=family.name,
        usage=usage_of(recipe, family),
        settings={"data": data, "train": train},
    )


def usage_of(recipe: Recipe, family: Family) -> Usage:
    settings = family.export.call_settings(recipe.bucket, recipe.fps, recipe.text_tokens)
    roles = [role for role in family.task.roles if role.is_needed_by_prompts]
    conditions = "".join(f"{role.pipeline_keyword}={to_snake(role.kind)}, " for role in roles)
    adjustments = [
        adjust for adjust in family.export.adjustments() if adjust.__name__ not in recipe.omitted_adjustments
    ]
    helpers: list[object] = [*adjustments, *([load_processor] if _processors(family) else [])]
    if conditioner := family.task.conditioner:
        helpers += [*family.task.conditioner_helpers, conditioner.func]
        given = [
            *(to_snake(role.kind) for role in roles),
            *(f"{name}={value}" for name, value in conditioner.keywords.items()),
        ]
        conditions = f"**{conditioner.func.__name__}(settings, {', '.join(given)}), "
    of_student = [use_noise_levels] if recipe.sigmas else []
    preamble = [
        *(["from typing import Any", ""] if helpers or of_student else []),
        "import diffusers",
        "import torch",
        "import transformers",
        "",
        *(line for helper in (*helpers, *of_student) for line in ("", *source_lines(helper), "", "")),
    ]
    loading = [
        f'export = "{MERGED if needs_merging(recipe) else "."}"',
        *_loading_lines(recipe, family),
        *(f"{adjust.__name__}(pipeline)" for adjust in adjustments),
        f"settings = {settings!r}",
        *(family.export.distilled_lines(recipe.distilled_base.sigmas) if recipe.distilled_base else ()),
        *(student_lines(recipe.sigmas, family) if recipe.sigmas else ()),
    ]
    return Usage(
        preamble="\n".join(preamble),
        loading="\n".join(loading),
        call=family.pipeline.call_line(f'{conditions}prompt="...", **settings'),
        licence_note=family.export.licence_note,
        in_comfyui=comfyui_advice(recipe.sigmas, family) if recipe.sigmas else None,
    )


def _processors(family: Family) -> list[str]:
    return [name for name in family.pipeline.components if name in PROCESSORS]


def _loading_lines(recipe: Recipe, family: Family) -> list[str]:
    """Python that expects the names `base` and `export`, and leaves `pipeline`."""
    precision, of_the_vae = _TORCH[recipe.precision], _TORCH[family.export.decoding_precision(recipe)]
    revision = f", revision={recipe.commit!r}" if recipe.commit else ""
    has_lora = recipe.lora_rank and not needs_merging(recipe)
    exported = [] if has_lora else family.trained_components(recipe)

    def loading(name: str) -> str:
        place = f"base, subfolder={json.dumps(recipe.subfolders.get(name, name))}{revision}"
        if name in PROCESSORS:
            return f"load_processor({place})"
        place = f'export, subfolder="{name}"' if name in exported else place
        has_weights = issubclass(component_class(family.config.pipeline, name), torch.nn.Module)
        dtype = f", dtype={of_the_vae if name == 'vae' else precision}" if has_weights else ""
        return "{}.{}".format(*family.config.pipeline[name]) + f".from_pretrained({place}{dtype})"

    stock = family.pipeline
    singly = stock.components if stock.is_modular else (*_processors(family), *recipe.subfolders, *exported)
    components = {name: name for name in singly}
    return [
        *(f"{name} = {loading(name)}" for name in components),
        *stock.building_lines(
            components | dict.fromkeys(family.export.unused_components, "None"),
            f'torch_dtype={{"default": {precision}, "vae": {of_the_vae}}}{revision}',
        ),
        *(family.lora_lines(recipe) if has_lora else ()),
    ]
