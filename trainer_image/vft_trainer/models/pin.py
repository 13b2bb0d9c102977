"""Works out which files make up a model, and what kind it is, without fetching its weights."""

import inspect
import json
import re
from typing import Any

from vft.errors import UserError
from vft.paths import WEIGHTS_INDEX, WEIGHTS_STEM
from vft.runfiles import PinnedModel
from vft.spec.model import Model
from vft_trainer.families import Family, family_for_pipeline
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.pipelines import component_class
from vft_trainer.models.sources import Source

_INDEX = "model_index.json"
_CONFIGS = ("pipeline", "vae", "denoiser", "scheduler")
# No pickles and no code.
_WANTED = re.compile(r"[^./][^/]*\.(json|safetensors|model|txt|jinja)")
# Second copies of the weights in another precision, which from_pretrained would not read.
_VARIANT = re.compile(r"\.(fp8|fp16|bf16|fp32|non_ema)[.-]")
_WEIGHTLESS = {"tokenizer", "image_processor", "scheduler"}


def pin(source: Source, model: Model) -> PinnedModel:
    paths = sorted(source.paths())
    name = model.source
    if _INDEX not in paths:
        problem = f"has no {_INDEX}" if paths else "does not exist or is empty"
        raise UserError(f"model.source {name} {problem}; it must be a pipeline in diffusers layout")
    family = _family(source, model, paths)
    files = [
        source.describe(path)
        for component in family.pipeline.components
        for path in _files(paths, component, name)
    ]
    _check_shards(source, family.config.denoiser_folder, paths, name)
    return PinnedModel(
        family=family.name,
        task=family.task.name,
        denoiser=family.config.denoiser_folder,
        commit=source.commit,
        fingerprint=fingerprint(files),
        files=files,
        configs={part: getattr(family.config, part) for part in _CONFIGS},
    )


def completed(config: dict[str, Any], kind: Any) -> dict[str, Any]:
    """Adds the class's defaults, for settings that did not exist when the model was saved."""
    parameters = inspect.signature(kind.__init__).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return dict(json.loads(json.dumps(defaults))) | config


def _family(source: Source, model: Model, paths: list[str]) -> Family:
    name = model.source
    index = _read_json(source, _INDEX, model.source)
    kind = family_for_pipeline(str(index.get("_class_name")), name)
    denoiser = kind.denoiser_folder(index, model.expert)
    configs = {"pipeline": index}
    for part, component in {"vae": "vae", "denoiser": denoiser, "scheduler": "scheduler"}.items():
        _files(paths, component, name)
        file = "scheduler_config.json" if part == "scheduler" else "config.json"
        configs[part] = completed(
            _read_json(source, f"{component}/{file}", name), component_class(index, component)
        )
    wanted = kind.parts.denoiser.class_name
    if (found := index[denoiser][1]) != wanted:
        raise UserError(f"model.source {name} has a {found}, and only a {wanted} can be trained")
    if "quantization_config" in configs["denoiser"]:
        raise UserError(f"model.source {name} is quantized, and cannot be trained")
    tasks = kind(configs, None, denoiser).tasks
    if model.task and model.task not in tasks:
        raise UserError(f"model.task is {model.task}, and {name} can be trained for {' or '.join(tasks)}")
    return kind(configs, model.task, denoiser)


def _files(paths: list[str], component: str, name: str) -> list[str]:
    inside = [path.removeprefix(f"{component}/") for path in paths if path.startswith(f"{component}/")]
    files = [file for file in inside if _WANTED.fullmatch(file) and not _VARIANT.search(file)]
    if not files:
        raise UserError(f"model.source {name} lacks its {component}/ folder")
    has_weights = "config.json" in files and any(file.endswith(".safetensors") for file in files)
    if component not in _WEIGHTLESS and not has_weights:
        raise UserError(f"{name}/{component} needs a config.json and weights in safetensors format")
    return [f"{component}/{file}" for file in files]


def _check_shards(source: Source, component: str, paths: list[str], name: str) -> None:
    shards = {f"{WEIGHTS_STEM}.safetensors"}
    if f"{component}/{WEIGHTS_INDEX}" in paths:
        shards = set(_read_json(source, f"{component}/{WEIGHTS_INDEX}", name).get("weight_map", {}).values())
    for shard in sorted(shards):
        if f"{component}/{shard}" not in paths:
            raise UserError(f"model.source {name} lacks {component}/{shard}")


def _read_json(source: Source, path: str, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(source.read(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{name}/{path} is not a JSON object: {error}") from error
