"""Works out which files make up a model, and what kind it is, without fetching its weights."""

import json
import re
from collections.abc import Iterable
from typing import Any

from vft.errors import UserError
from vft.runfiles import ModelFile, PinnedModel
from vft_trainer.digest import digest
from vft_trainer.families import family_for_pipeline
from vft_trainer.models.sources import Source

_INDEX = "model_index.json"
# No pickles and no code.
_WANTED = re.compile(r"[^./][^/]*\.(json|safetensors|model|txt|jinja)")
# Second copies of the weights in another precision, which from_pretrained would not read.
_VARIANT = re.compile(r"\.(fp8|fp16|bf16|fp32|non_ema)[.-]")


def pin(source: Source, name: str) -> PinnedModel:
    paths = sorted(source.paths())
    if _INDEX not in paths:
        problem = f"has no {_INDEX}" if paths else "does not exist or is empty"
        raise UserError(f"model.source {name} {problem}; it must be a pipeline in diffusers layout")
    family = family_for_pipeline(str(_read_json(source, _INDEX, name).get("_class_name")), name)
    chosen, configs = [], {}
    for component in family.components():
        inside = [path.removeprefix(f"{component}/") for path in paths if path.startswith(f"{component}/")]
        names = [file for file in inside if _WANTED.fullmatch(file) and not _VARIANT.search(file)]
        if not names:
            raise UserError(f"model.source {name} lacks its {component}/ folder")
        if component in family.weighted_components:
            if "config.json" not in names or not any(file.endswith(".safetensors") for file in names):
                raise UserError(f"{name}/{component} needs a config.json and weights in safetensors format")
            configs[component] = _read_json(source, f"{component}/config.json", name)
        chosen += [f"{component}/{file}" for file in names]
    files = [source.describe(path) for path in chosen]
    return PinnedModel(
        family=family.name, commit=source.commit, fingerprint=fingerprint(files), files=files, configs=configs
    )


def files_of(model: PinnedModel, components: Iterable[str]) -> list[ModelFile]:
    folders = tuple(f"{component}/" for component in components)
    return [file for file in model.files if file.path.startswith(folders)]


def fingerprint(files: Iterable[ModelFile]) -> str:
    return digest(sorted((file.path, file.identity) for file in files))


def _read_json(source: Source, path: str, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(source.read(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{name}/{path} is not a JSON object: {error}") from error
