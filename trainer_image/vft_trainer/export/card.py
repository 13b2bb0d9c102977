"""An export's model card. Users' text stands in it only as Python or JSON literals."""

import json

from pydantic.alias_generators import to_snake

from vft import paths
from vft.runfiles import Recipe, Run
from vft_trainer.families.export import ExportFormat

_TORCH = {"bf16": "torch.bfloat16", "fp16": "torch.float16", "fp32": "torch.float32"}
_SETTINGS_OF_DATA = {"buckets", "fps", "trigger_word", "text_tokens"}


def _loading_lines(recipe: Recipe, export: ExportFormat, denoiser_class: str) -> list[str]:
    """Python that expects the names `base` and `export`, and leaves `pipeline`."""
    pipeline = export.task.pipeline
    dtypes = f'{{"default": {_TORCH[recipe.precision]}, "vae": {_TORCH[export.decoding_precision(recipe)]}}}'
    options = f"torch_dtype={dtypes}" + (f", revision={recipe.commit!r}" if recipe.commit else "")
    options += "".join(f", {component}=None" for component in export.unused_components)
    if recipe.lora_rank:
        return [
            f"pipeline = diffusers.{pipeline}.from_pretrained(base, {options})",
            *export.lora_lines(recipe.lora_rank),
        ]
    component = export.denoiser_folder
    folder = f'subfolder="{component}", torch_dtype={_TORCH[recipe.precision]}'
    return [
        f"denoiser = diffusers.{denoiser_class}.from_pretrained(export, {folder})",
        f"pipeline = diffusers.{pipeline}.from_pretrained(base, {component}=denoiser, {options})",
    ]


def model_card(run: Run, export: ExportFormat, step: int) -> str:
    recipe = Recipe.of(run)
    spec = run.spec
    source = recipe.model.source
    base = f"base = {source!r}"
    if source.startswith("s3://"):
        base = f'base = "base"  # A local copy of {source!r}'
    call = export.call_settings(recipe.bucket, recipe.fps, recipe.text_tokens)
    train = spec.train.model_dump(
        mode="json", exclude_none=True, exclude=set() if recipe.lora_rank else {"lora"}
    )
    data = spec.data.model_dump(mode="json", exclude_none=True, include=_SETTINGS_OF_DATA)
    kind = "LoRA" if recipe.lora_rank else "fine-tune"
    _, denoiser_class = run.model.configs["pipeline"][export.denoiser_folder]
    roles = [role for role in export.task.roles if role.pipeline_keyword]
    conditions = "".join(f"{role.pipeline_keyword}={to_snake(role.name)}, " for role in roles)
    lines = [
        "---",
        "library_name: diffusers",
        *([f"base_model: {json.dumps(source)}"] if recipe.commit else []),
        "---",
        "",
        f"# A {kind} of {run.model.family}, {export.task.name}, after {step} steps",
        "",
        "Trained with VideoFinetune. The base model's licence applies. To load it, run this in this folder:",
        "",
        "```python",
        "import diffusers",
        "import torch",
        "",
        base,
        'export = "."',
        *_loading_lines(recipe, export, denoiser_class),
        f"settings = {call!r}",
        "```",
        "",
        f'Then call `pipeline.to("cuda")({conditions}prompt="...", **settings)`.',
    ]
    if recipe.lora_rank:
        lines += ["It has its trained strength at scale 1."]
    if recipe.lora_rank and export.comfyui_names is not None:
        lines += [f"For ComfyUI, put `{paths.COMFYUI_LORA}` into `models/loras`."]
    settings = {"model": recipe.model.to_dict(), "data": data, "train": train}
    return "\n".join([*lines, "", "## Settings", "", "```json", json.dumps(settings, indent=2), "```", ""])
