"""An export's model card, from its manifest alone. Users' text stands in it only as literals and as code."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic.alias_generators import to_snake

from vft.common.formatting import counted, printable
from vft.runs import paths
from vft.runs.card_facts import CardFacts, Evidence, ScoreRow
from vft.runs.manifests import ExportManifest, Recipe, StoredFile

MERGED = "merged"
"""The folder into which the card has a LoRA merged, where that is needed."""

_PIPELINE_TAGS = {
    "textToVideo": "text-to-video",
    "imageToVideo": "image-to-video",
    "firstLastFrameToVideo": "image-to-video",
    "controlToVideo": "video-to-video",
    "videoToVideo": "video-to-video",
    "videoExtension": "video-to-video",
    "videoInpainting": "video-to-video",
    "textToImage": "text-to-image",
    "imageEdit": "image-to-image",
}
"""The Hub's name for each task."""


def needs_merging(recipe: Recipe) -> bool:
    """diffusers reads a single file for only some families, and passes over its fp8 scales."""
    return bool(recipe.lora_rank and recipe.model.denoiser)


def with_card(manifest: ExportManifest, facts: CardFacts) -> tuple[ExportManifest, bytes]:
    """The manifest with these facts and with their card in place of any earlier one, and that card."""
    card = _model_card(manifest, facts).encode()
    others = [file for file in manifest.files if file.path != paths.MODEL_CARD]
    return manifest.but(card=facts, files=[*others, StoredFile.of_content(card, paths.MODEL_CARD)]), card


def _model_card(manifest: ExportManifest, facts: CardFacts) -> str:
    recipe = manifest.recipe
    evidence = facts.evidence or Evidence()
    sections = [
        _front_matter(recipe, facts, evidence),
        _introduction(manifest, facts),
        _joined_adapters(recipe),
        _samples(evidence),
        _scores(evidence, _step_0(recipe)),
        _usage(manifest, facts),
        _settings(recipe, facts),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _front_matter(recipe: Recipe, facts: CardFacts, evidence: Evidence) -> list[str]:
    fields: dict[str, Any] = {
        "library_name": "diffusers",
        "pipeline_tag": _PIPELINE_TAGS.get(recipe.model.task or ""),
        "license": facts.license,
        "tags": ["videofinetune", *(["lora", "template:diffusion-lora"] if recipe.lora_rank else [])],
        "instance_prompt": ", ".join(recipe.words_for_prompts or []),
        "widget": [{"text": sample.prompt, "output": {"url": sample.path}} for sample in evidence.samples],
    }
    if recipe.commit:
        relation = "adapter" if recipe.lora_rank else "finetune"
        fields |= {"base_model": recipe.model.source, "base_model_relation": relation}
    # YAML reads JSON, and the escapes of `printable` too, but not JSON's escapes of surrogate pairs.
    values = {name: json.dumps(value, ensure_ascii=False) for name, value in fields.items() if value}
    return ["---", *(f"{name}: {printable(value)}" for name, value in values.items()), "---"]


def _introduction(manifest: ExportManifest, facts: CardFacts) -> list[str]:
    recipe = manifest.recipe
    kind = f"A LoRA of rank {recipe.lora_rank}" if recipe.lora_rank else "A fine-tune"
    origin = f"trained with VideoFinetune for {counted(manifest.step, 'step')}"
    if facts.converted_from:
        origin = f"converted with VideoFinetune from {' and '.join(map(_code, facts.converted_from))}"
    purpose = f"for the model family `{facts.family}` and the task `{recipe.model.task}`"
    lines = [f"# {facts.name}", "", f"{kind} {purpose}, {origin}."]
    if recipe.sigmas:
        lines.append(f"It is distilled to sample in {counted(len(recipe.sigmas), 'step')}, without guidance.")
    if facts.conversion_error is not None:
        lines.append(f"The conversion's relative error is {facts.conversion_error:.2%}.")
    lines += filter(None, ["The base model's licence applies.", facts.usage.licence_note])
    if recipe.words_for_prompts:
        lines += ["", "## Trigger", "", _about_triggers(recipe)]
    return lines


def _about_triggers(recipe: Recipe) -> str:
    """The words of a run's sets are alternatives. Each joined LoRA needs its own word beside them."""
    own = recipe.trigger_words or []
    joined = " and ".join(_code(word) for word in recipe.all_trigger_words if word not in own)
    if not own:
        return f"Put {joined} into the prompt."
    further = f" Add {joined} for what the joined LoRAs have learnt." if joined else ""
    return f"Put {' or '.join(map(_code, own))} into the prompt.{further}"


def _joined_adapters(recipe: Recipe) -> list[str]:
    if not recipe.joined_adapters:
        return []
    lines = [
        "## Joined LoRAs",
        "",
        "These are part of it, so do not load them too. Their licences apply.",
        "",
    ]
    for adapter in recipe.joined_adapters:
        words = " or ".join(map(_code, adapter.trigger_words))
        trigger = f", with the trigger {words}" if words else ""
        lines.append(f"- {_code(adapter.name)} at strength {adapter.strength:g}{trigger}")
    return lines


def _samples(evidence: Evidence) -> list[str]:
    if not (evidence.samples or evidence.copies):
        return []
    lines = ["## Samples"]
    if evidence.samples:
        lines += ["", "<Gallery />", ""]
    lines += [
        f"- [Seed {sample.seed}, strength {sample.strength:g}]({sample.path}): {_code(sample.prompt)}"
        for sample in evidence.samples
    ]
    if evidence.samples and evidence.has_stacked_loras:
        lines += ["", "They were rendered with further LoRAs, which are not in this folder."]
    if evidence.copies:
        lines += ["", f"Left out as copies of the training footage: {counted(evidence.copies, 'sample')}."]
    return lines


def _step_0(recipe: Recipe) -> str:
    """What the samples show that were rendered before the run's training."""
    if recipe.sigmas:
        return "The teacher"
    return "The base model with the joined LoRAs" if recipe.joined_adapters else "The base model"


def _scores(evidence: Evidence, step_0: str) -> list[str]:
    lines = _table(evidence.scores, step_0) if any(row.means for row in evidence.scores) else []
    for row in evidence.scores:
        if row.rejected_for:
            faults = " and ".join(row.rejected_for)
            lines += ["", f"At strength {row.strength:g}, the run's verdict rejects it for {faults}."]
    if evidence.recommended_strength is not None:
        lines += ["", _recommendation(evidence, step_0)]
    return ["## Scores", *lines] if lines else []


def _recommendation(evidence: Evidence, step_0: str) -> str:
    """The verdict recommends the best step that passes, even if training has gained nothing."""
    sentence = f"The run's verdict recommends it, at strength {evidence.recommended_strength:g}."
    likeness = {row.strength: row.means.get("likeness") for row in evidence.scores}
    own, before = likeness.get(evidence.recommended_strength), likeness.get(None)
    if own is None or before is None or own > before:
        return sentence
    return f"{sentence} Yet it is no more like the footage than {step_0[0].lower()}{step_0[1:]}."


def _table(rows: Sequence[ScoreRow], step_0: str) -> list[str]:
    def line(*cells: str) -> str:
        return f"| {' | '.join(cells)} |"

    names = list(dict.fromkeys(name for row in rows for name in row.means))
    labels = [step_0 if row.strength is None else f"Strength {row.strength:g}" for row in rows]
    return [
        "",
        "Each score is a mean over the run's samples, with its 95% interval where that is known.",
        "",
        line("Samples of", *(to_snake(name).replace("_", " ").capitalize() for name in names)),
        line(*["---"] * (1 + len(names))),
        *(
            line(label, *(_cell(row, name) for name in names))
            for label, row in zip(labels, rows, strict=True)
        ),
    ]


def _cell(row: ScoreRow, name: str) -> str:
    if name not in row.means:
        return ""
    interval = " ({:.3g} to {:.3g})".format(*row.intervals[name]) if name in row.intervals else ""
    return f"{row.means[name]:.3g}{interval}"


def _usage(manifest: ExportManifest, facts: CardFacts) -> list[str]:
    recipe = manifest.recipe
    source = recipe.model.source
    base = f"base = {source!r}"
    if source.startswith("s3://") or "source" in recipe.withheld:
        base = f'base = "base"  # A local copy of {source!r}'
    lines = ["## Use", ""]
    if needs_merging(recipe):
        options = {"source": " --base base", "denoiser": " --denoiser WEIGHTS"}
        command = f"vft merge . {MERGED}" + "".join(options[field] for field in recipe.withheld)
        lines.append(f"It is for the weights in `model.denoiser`, so first run `{command}`.")
    lines += [
        "To load it, run this in this folder:",
        "",
        "```python",
        facts.usage.preamble,
        base,
        _renamed(facts.usage.loading, manifest.renamed or {}),
        "```",
        "",
        f"Then call `{facts.usage.call}`.",
    ]
    if recipe.lora_rank:
        lines.append(f"It has its {'full' if facts.converted_from else 'trained'} strength at scale 1.")
    if distilled := recipe.distilled_base:
        levels = f", in Euler steps from the noise levels {distilled.sigmas}" if distilled.sigmas else ""
        lines.append(f"Its guidance is distilled, so sample it with a guidance scale (CFG) of 1{levels}.")
    if files := manifest.comfyui_files:
        lines.append(
            f"For ComfyUI, put {' and '.join(_code(file.path) for file in files)} into `models/loras`."
        )
        lines += filter(None, [facts.usage.in_comfyui])
    return lines


def _settings(recipe: Recipe, facts: CardFacts) -> list[str]:
    settings = {"model": recipe.model.to_dict(), **facts.settings}
    return ["## Settings", "", "```json", json.dumps(settings, indent=2), "```"]


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\w+\.safetensors", lambda found: names.get(found[0], found[0]), text)


def _code(text: str) -> str:
    """Markdown that shows the text as it is, on one line."""
    text = printable(" ".join(text.split()))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
