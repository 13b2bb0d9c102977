"""The section `sample` of ai-toolkit's job file, whose prompts may end in flags such as `--w 832`."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from vft.launch.other_trainers.conversion import Conversion
from vft.launch.other_trainers.table import COUNT, INTEGER, NUMBER, SWITCH, TEXT, TEXTS, Table

_MOST_PROMPTS = 16
_NEGATIVE = TypeAdapter[str | bool](str | bool)
_FLAGS = {
    "w": "width",
    "h": "height",
    "d": "seed",
    "m": "network_multiplier",
    "frames": "num_frames",
    "n": "neg",
    "l": "guidance_scale",
    "cfg": "guidance_scale",
    "s": "sample_steps",
    "steps": "sample_steps",
}
"""The setting that each flag stands for, unless it has that setting's own name."""
_ONLY_SHARED = "all prompts share the settings in validation.rendering"


def set_samples(job: Conversion, sample: Table, words: Mapping[str, str]) -> None:
    """`words` has what replaces each mark in a prompt."""
    if sample.has("samples"):
        items = sample.tables("samples")
    else:
        items = [
            Table({"prompt": text}, sample.file, f"{sample.name_of('prompts')}[{index}]")
            for index, text in enumerate(sample.get("prompts", TEXTS) or ())
        ]
        job.tables += items
    seed = sample.get("seed", INTEGER) or 0
    walk = 1 if sample.get("walk_seed", SWITCH) else 0
    prompts: list[dict[str, Any]] = []
    for index, item in enumerate(items):
        text, *flags = _filled(item.get("prompt", TEXT) or "", words).split("--")
        if len(prompts) == _MOST_PROMPTS:
            item.leave_out_all(f"a job has at most {_MOST_PROMPTS} prompts")
        elif not text.strip() or "${" in text:
            item.leave_out_all("a prompt must have a text of its own")
        else:
            job.tables.append(flagged := _flags(flags, item))
            prompt = _prompt([flagged, item], sample, seed + walk * index, "train.mode" not in job.settings)
            prompts.append({"text": " ".join(text.split())} | prompt)
    job.set("validation.everySteps", sample.get("sample_every", INTEGER) or None)
    if not prompts:
        return
    job.set("validation.prompts", prompts)
    job.set("validation.rendering.steps", sample.get("sample_steps", COUNT))
    if (guidance := sample.get("guidance_scale", NUMBER)) is not None:
        job.set("validation.rendering.guidanceScale", max(guidance, 1))  # Both 0 and 1 turn it off there.
    if isinstance(negative := sample.get("neg", _NEGATIVE), str):
        job.set("validation.rendering.negativePrompt", _filled(negative, words) or None)


def _filled(text: str, words: Mapping[str, str]) -> str:
    for mark, word in words.items():
        text = text.replace(mark, word)
    return text


def _flags(flags: list[str], item: Table) -> Table:
    pairs = (flag.strip().partition(" ") for flag in flags if flag.strip())
    return Table({_FLAGS.get(flag, flag): value.strip() for flag, _, value in pairs}, item.file, item.name)


def _prompt(own: list[Table], sample: Table, usual_seed: int, has_lora: bool) -> dict[str, Any]:
    """A flag takes precedence over the prompt's own setting, and that over the section's."""

    def first(key: str, kind: TypeAdapter[Any], tables: list[Table]) -> Any:
        values = [table.get(key, kind) for table in tables]
        return next((value for value in values if value is not None), None)

    for table in own:
        table.leave_out(_ONLY_SHARED, "neg", "guidance_scale", "sample_steps")
    seed = first("seed", INTEGER, own)
    strength = first("network_multiplier", NUMBER, [*own, sample]) if has_lora else None
    pictures = [
        path
        for key in ("ctrl_img", "ctrl_img_1", "ctrl_img_2", "ctrl_img_3")
        for table in own
        if (path := table.path(key))
    ]
    pictures = list(dict.fromkeys(pictures))
    prompt = {
        "seed": max(usual_seed if seed is None else seed, 0),  # -1 asks for a random one there.
        "frames": first("num_frames", COUNT, [*own, sample]) or 1,
        "height": first("height", COUNT, [*own, sample]),
        "width": first("width", COUNT, [*own, sample]),
        "strength": None if strength == 1 else strength,
        "image": pictures[0] if len(pictures) == 1 else None,
        "references": pictures if len(pictures) > 1 else None,
    }
    return {key: value for key, value in prompt.items() if value is not None}
