"""An export's model card. Users' text stands in it only as Python or JSON literals."""

import json

from pydantic.alias_generators import to_snake

from vft.runs import paths
from vft.runs.manifests import Recipe
from vft.runs.run_record import Run
from vft_trainer.families import Family
from vft_trainer.families.export import source_lines
from vft_trainer.families.qwen_vl import PROCESSORS, load_processor

_TORCH = {"bf16": "torch.bfloat16", "fp16": "torch.float16", "fp32": "torch.float32"}
_SETTINGS_OF_DATA = {"buckets", "fps", "trigger_word", "text_tokens"}
_MERGED = "merged"


def model_card(run: Run, family: Family, step: int) -> str:
    recipe = Recipe.of(run)
    spec = run.spec
    source = recipe.model.source
    base = f"base = {source!r}"
    if source.startswith("s3://"):
        base = f'base = "base"  # A local copy of {source!r}'
    call = family.export.call_settings(recipe.bucket, recipe.fps, recipe.text_tokens)
    train = spec.train.model_dump(
        mode="json", exclude_none=True, exclude=set() if recipe.lora_rank else {"lora"}
    )
    data = spec.data.model_dump(mode="json", exclude_none=True, include=_SETTINGS_OF_DATA)
    kind = "LoRA" if recipe.lora_rank else "fine-tune"
    roles = [role for role in family.task.roles if role.pipeline_keyword and not role.is_optional]
    conditions = "".join(f"{role.pipeline_keyword}={to_snake(role.kind)}, " for role in roles)
    helpers = [*family.export.adjustments(), *([load_processor] if _processors(family) else [])]
    first = ""
    if _needs_merging(recipe):
        first = f" It is for the weights in `model.denoiser`, so first run `vft merge . {_MERGED}`."
    lines = [
        "---",
        "library_name: diffusers",
        *([f"base_model: {json.dumps(source)}"] if recipe.commit else []),
        "---",
        "",
        f"# A {kind} of {run.model.family}, {family.task.name}, after {step} steps",
        "",
        f"Trained with VideoFinetune. The base model's licence applies.{first}",
        "To load it, run this in this folder:",
        "",
        "```python",
        *(["from typing import Any", ""] if helpers else []),
        "import diffusers",
        "import torch",
        "import transformers",
        "",
        *(line for helper in helpers for line in ("", *source_lines(helper), "", "")),
        base,
        f'export = "{_MERGED if _needs_merging(recipe) else "."}"',
        *_loading_lines(recipe, family),
        *(f"{adjust.__name__}(pipeline)" for adjust in family.export.adjustments()),
        f"settings = {call!r}",
        "```",
        "",
        f'Then call `pipeline.to("cuda")({conditions}prompt="...", **settings)`.',
    ]
    if recipe.lora_rank:
        lines += ["It has its trained strength at scale 1."]
    if recipe.lora_rank and family.export.comfyui:
        files = " and ".join(f"`{expert.export.file_name(paths.COMFYUI_LORA)}`" for expert in family.experts)
        lines += [f"For ComfyUI, put {files} into `models/loras`."]
    settings = {"model": recipe.model.to_dict(), "data": data, "train": train}
    return "\n".join([*lines, "", "## Settings", "", "```json", json.dumps(settings, indent=2), "```", ""])


def _needs_merging(recipe: Recipe) -> bool:
    """diffusers reads a single file for only some families, and passes over its fp8 scales."""
    return bool(recipe.lora_rank and recipe.model.denoiser)


def _processors(family: Family) -> list[str]:
    return [name for name in family.pipeline.components if name in PROCESSORS]


def _loading_lines(recipe: Recipe, family: Family) -> list[str]:
    """Python that expects the names `base` and `export`, and leaves `pipeline`."""
    export = family.export
    precision = _TORCH[recipe.precision]
    revision = f", revision={recipe.commit!r}" if recipe.commit else ""
    has_lora = recipe.lora_rank and not _needs_merging(recipe)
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
