"""Works out which files make up a model, and what kind it is, without fetching its weights."""

import inspect
import json
import re
from typing import Any

from vft.errors import UserError
from vft.paths import TEXT_ENCODER, WEIGHTS_STEM, weights_index
from vft.runfiles import PinnedModel
from vft.spec.model import Model
from vft_trainer.families import Family, family_for_pipeline
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.pipelines import component_class
from vft_trainer.models.sources import Source

_INDEX = "model_index.json"
_CONFIG_FILES = {"scheduler": "scheduler_config.json", "guider": "guider_config.json"}
# No pickles and no code.
_WANTED = re.compile(r"[^./][^/]*\.(json|safetensors|model|txt|jinja)")
# Second copies of the weights in another precision, which from_pretrained would not read.
_VARIANT = re.compile(r"\.(fp8|fp16|bf16|fp32|non_ema)[.-]")
_WEIGHTLESS = {
    "tokenizer",
    "tokenizer_2",
    "image_processor",
    "feature_extractor",
    "processor",
    "text_processor",
    *_CONFIG_FILES,
}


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
    denoiser, *second = family.config.trained_folders
    for folder in family.config.trained_folders:
        weight_files(source, f"{folder}/", name)
    return PinnedModel(
        family=family.name,
        task=family.task.name,
        denoiser=denoiser,
        second_denoiser=second[0] if second else None,
        commit=source.commit,
        fingerprint=fingerprint(files),
        files=files,
        configs={part: dict(config) for part, config in family.configs.items()},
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
    trained = denoiser, *_ = kind.trained_folders(index, model.expert)

    def config(component: str) -> dict[str, Any]:
        _files(paths, component, name)
        found = _read_json(source, f"{component}/{_CONFIG_FILES.get(component, 'config.json')}", name)
        return found if component == TEXT_ENCODER else completed(found, component_class(index, component))

    is_trainable = issubclass(kind.parts.text_encoder, TrainableTextEncoder)
    components = ["vae", "scheduler", *kind.configured_components, *[TEXT_ENCODER] * is_trainable]
    configs = {"pipeline": index, "denoiser": config(denoiser)} | {each: config(each) for each in components}
    wanted = kind.parts.denoiser.class_name
    if (found := index[denoiser][1]) != wanted:
        raise UserError(f"model.source {name} has a {found}, and only a {wanted} can be trained")
    if "quantization_config" in configs["denoiser"]:
        raise UserError(f"model.source {name} is quantized, and cannot be trained")
    tasks = kind(configs, None, trained).tasks
    if model.task and model.task not in tasks:
        raise UserError(f"model.task is {model.task}, and {name} can be trained for {' or '.join(tasks)}")
    return kind(configs, model.task, trained)


def _files(paths: list[str], component: str, name: str) -> list[str]:
    inside = [path.removeprefix(f"{component}/") for path in paths if path.startswith(f"{component}/")]
    if not any(map(_WANTED.fullmatch, inside)):
        raise UserError(f"model.source {name} lacks its {component}/ folder")
    return [f"{component}/{file}" for file in component_files(inside, component, f"{name}/{component}")]


def component_files(inside: list[str], component: str, shown: str) -> list[str]:
    """Those of the files in a component's folder that `from_pretrained` needs."""
    files = [file for file in inside if _WANTED.fullmatch(file) and not _VARIANT.search(file)]
    has_weights = "config.json" in files and any(file.endswith(".safetensors") for file in files)
    if component not in _WEIGHTLESS and not has_weights:
        raise UserError(f"{shown} needs a config.json and weights in safetensors format")
    return files


def weight_files(source: Source, prefix: str, name: str) -> list[str]:
    """The shards of the denoiser whose folder is `prefix`. Raises if one is not there."""
    paths = source.paths()
    shards = {f"{WEIGHTS_STEM}.safetensors"}
    if (index := prefix + weights_index(WEIGHTS_STEM)) in paths:
        shards = set(_read_json(source, index, name).get("weight_map", {}).values())
    for shard in sorted(shards):
        if prefix + shard not in paths:
            raise UserError(f"the model {name} lacks {prefix}{shard}")
    return sorted(shards)


def _read_json(source: Source, path: str, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(source.read(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{name}/{path} is not a JSON object: {error}") from error
