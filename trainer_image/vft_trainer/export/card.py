"""An export's model card. Users' text stands in it only as Python or JSON literals."""

import json

from vft import paths
from vft.runfiles import Recipe, Run
from vft_trainer.families import Family

_TORCH = {"bf16": "torch.bfloat16", "fp16": "torch.float16", "fp32": "torch.float32"}
_SETTINGS_OF_DATA = {"buckets", "fps", "trigger_word", "text_tokens"}


def loading_lines(recipe: Recipe, family: Family) -> list[str]:
    """They expect the names `base` and `export`, and leave `pipeline`."""
    pipeline = family.pipelines[family.task]
    dtypes = f'{{"default": {_TORCH[recipe.precision]}, "vae": {_TORCH[family.decoding_precision(recipe)]}}}'
    options = f"torch_dtype={dtypes}" + (f", revision={recipe.commit!r}" if recipe.commit else "")
    options += "".join(f", {component}=None" for component in family.unused_components)
    if recipe.lora_rank:
        return [
            f"pipeline = diffusers.{pipeline}.from_pretrained(base, {options})",
            *family.lora_lines(recipe.lora_rank),
        ]
    folder = f'subfolder="{family.denoiser}", torch_dtype={_TORCH[recipe.precision]}'
    return [
        f"denoiser = diffusers.{family.denoiser_name}.from_pretrained(export, {folder})",
        f"pipeline = diffusers.{pipeline}.from_pretrained(base, {family.denoiser}=denoiser, {options})",
    ]


def model_card(run: Run, family: Family, step: int) -> str:
    recipe, spec = Recipe.of(run), run.spec
    source = recipe.model.source
    base = f"base = {source!r}"
    if source.startswith("s3://"):
        base = f'base = "base"  # A local copy of {source!r}'
    call = family.call_settings(recipe.bucket, recipe.fps, recipe.text_tokens)
    train = spec.train.model_dump(
        mode="json", exclude_none=True, exclude=set() if recipe.lora_rank else {"lora"}
    )
    data = spec.data.model_dump(mode="json", exclude_none=True, include=_SETTINGS_OF_DATA)
    kind = "LoRA" if recipe.lora_rank else "fine-tune"
    picture = "image=picture, " if family.takes_pictures else ""
    lines = [
        "---",
        "library_name: diffusers",
        *([f"base_model: {json.dumps(source)}"] if recipe.commit else []),
        "---",
        "",
        f"# A {kind} of {family.name}, {family.task}, after {step} steps",
        "",
        "Trained with VideoFinetune. The base model's licence applies. To load it, run this in this folder:",
        "",
        "```python",
        "import diffusers",
        "import torch",
        "",
        base,
        'export = "."',
        *loading_lines(recipe, family),
        f"settings = {call!r}",
        "```",
        "",
        f'Then call `pipeline.to("cuda")({picture}prompt="...", **settings)`.',
    ]
    if recipe.lora_rank:
        lines += ["It has its trained strength at scale 1."]
    if recipe.lora_rank and family.comfyui_names is not None:
        lines += [f"For ComfyUI, put `{paths.COMFYUI_LORA}` into `models/loras`."]
    settings = {"model": recipe.model.to_dict(), "data": data, "train": train}
    return "\n".join([*lines, "", "## Settings", "", "```json", json.dumps(settings, indent=2), "```", ""])
