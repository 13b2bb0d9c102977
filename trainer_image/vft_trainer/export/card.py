"""The facts for an export's model card that only its run and its family know."""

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
        call=f'pipeline.to("cuda")({conditions}prompt="...", **settings)',
        in_comfyui=comfyui_advice(recipe.sigmas, family) if recipe.sigmas else None,
    )


def _processors(family: Family) -> list[str]:
    return [name for name in family.pipeline.components if name in PROCESSORS]


def _loading_lines(recipe: Recipe, family: Family) -> list[str]:
    """Python that expects the names `base` and `export`, and leaves `pipeline`."""
    export = family.export
    precision = _TORCH[recipe.precision]
    revision = f", revision={recipe.commit!r}" if recipe.commit else ""
    has_lora = recipe.lora_rank and not needs_merging(recipe)
    loaded = {name: f'load_processor(base, subfolder="{name}"{revision})' for name in _processors(family)}
    places = {name: f'base, subfolder="{folder}"{revision}' for name, folder in recipe.subfolders.items()}
    if not has_lora:
        places |= {name: f'export, subfolder="{name}"' for name in family.trained_components(recipe)}
    for name, place in places.items():
        library, kind = family.config.pipeline[name]
        loaded[name] = f"{library}.{kind}.from_pretrained({place}, dtype={precision})"
    options = "".join(f"{name}={name}, " for name in loaded)
    options += "".join(f"{name}=None, " for name in export.unused_components)
    options += f'torch_dtype={{"default": {precision}, "vae": {_TORCH[export.decoding_precision(recipe)]}}}'
    return [
        *(f"{name} = {call}" for name, call in loaded.items()),
        f"pipeline = diffusers.{family.task.pipeline}.from_pretrained(base, {options}{revision})",
        *(family.lora_lines(recipe) if has_lora else ()),
    ]
