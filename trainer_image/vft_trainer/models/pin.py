"""Works out which files make up a model, and what kind it is, without fetching its weights."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from vft.common.errors import UserError
from vft.runs.paths import TEXT_ENCODER, TEXT_WEIGHTS_STEM, WEIGHTS_STEM
from vft.runs.pinned_model import ModelFile, PinnedModel
from vft.spec.model import Model
from vft.store import OpenStore
from vft_trainer.families import Family
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.families.tasks.base import TASK_SETTINGS
from vft_trainer.models.component_folder import ComponentFolder
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.pipeline_index import read_index
from vft_trainer.models.pipelines import component_class
from vft_trainer.models.replacement import with_denoiser
from vft_trainer.models.sources import Source, StoredSource

_CONFIG_FILES = {
    "scheduler": "scheduler_config.json",
    "audio_scheduler": "scheduler_config.json",
    "guider": "guider_config.json",
}
_WEIGHTLESS = {
    "tokenizer",
    "tokenizer_2",
    "image_processor",
    "feature_extractor",
    "processor",
    "text_processor",
    *_CONFIG_FILES,
}


def pin(source: Source, model: Model, subfolders: Mapping[str, str] | None = None) -> PinnedModel:
    """`subfolders` are those of an earlier pin. Without them, the family chooses as for a new run."""
    paths = sorted(source.paths())
    listed = read_index(source, paths, model.source)
    kind, index = listed.family, listed.content
    if subfolders is None:
        subfolders = listed.subfolders

    @functools.cache
    def folder(component: str) -> ComponentFolder:
        if component in listed.elsewhere:
            raise UserError(listed.elsewhere[component])
        name = subfolders.get(component, component)
        found = ComponentFolder(source, paths, f"{name}/", model.source)
        if not found.names:
            raise UserError(f"model.source {model.source} lacks its {name}/ folder")
        return found

    family = _family(kind, index, folder, model, subfolders)
    encoders = (*family.pipeline.text_components, *family.pipeline.video_components)
    files: list[ModelFile] = []
    spare: list[ModelFile] = []
    for component in family.pipeline.components:
        if family.pipeline.is_modular:  # Its model card names every class.
            component_class(index, component)
        loaded = folder(component).loaded(_weights_stem(index, component))
        files += folder(component).describe(loaded, component)
        if component in encoders:
            spare += folder(component).describe_spare(loaded, component)
    denoiser, *second = family.config.trained_folders
    return PinnedModel(
        family=family.name,
        task=family.task.name,
        denoiser=denoiser,
        second_denoiser=second[0] if second else None,
        commit=source.commit,
        fingerprint=fingerprint(files),
        files=files,
        spare_files=spare,
        subfolders=dict(subfolders),
        configs={part: dict(config) for part, config in family.configs.items()},
    )


def pin_again(earlier: PinnedModel, model: Model, open_store: OpenStore) -> tuple[PinnedModel, list[str]]:
    """The model as it is now, and a phrase for each file that is not what it was.

    Weights that no loader reads may come and go, and the run keeps its cache keys.
    """
    known = earlier.files + earlier.spare_files
    pinned = earlier
    if not earlier.commit:
        in_source = (file.but(path=earlier.source_path(file)) for file in known)
        pinned = pin(StoredSource(open_store(model.source), known=in_source), model, earlier.subfolders)
    pinned = with_denoiser(pinned, model.denoiser, open_store, known=earlier.files)
    before, now = ({file.path: file.identity for file in model.files} for model in (earlier, pinned))
    needed = {file.path for file in earlier.files if not file.is_of_weights}
    changed = sorted(path for path in needed | now.keys() if before.get(path) != now.get(path))
    spare = [file for file in known if file.path not in now]
    pinned = pinned.but(has_plain_captions=earlier.has_plain_captions, spare_files=spare)
    return pinned, [f"the model's {path} has changed" for path in changed]


def completed(config: dict[str, Any], kind: Any) -> dict[str, Any]:
    """Adds the class's defaults, for settings that did not exist when the model was saved."""
    parameters = inspect.signature(kind.__init__).parameters.values()
    defaults = {option.name: option.default for option in parameters if option.default is not option.empty}
    return dict(json.loads(json.dumps(defaults))) | config


def _family(
    kind: type[Family],
    index: dict[str, Any],
    folder: Callable[[str], ComponentFolder],
    model: Model,
    subfolders: Mapping[str, str],
) -> Family:
    name = model.source
    trained = denoiser, *_ = kind.trained_folders(index, model.expert)

    def config(component: str) -> dict[str, Any]:
        found = folder(component).read_json(_CONFIG_FILES.get(component, "config.json"))
        return found if component == TEXT_ENCODER else completed(found, component_class(index, component))

    components = ["vae", "scheduler", *kind.configured_components]
    if issubclass(kind.parts.text_encoder, TrainableTextEncoder):
        components.append(TEXT_ENCODER)
    configs = {"pipeline": index, "denoiser": config(denoiser)} | {part: config(part) for part in components}
    if model.task_settings:
        configs[TASK_SETTINGS] = model.task_settings
    wanted = kind.parts.denoiser.class_name
    if (found := index[denoiser][1]) != wanted:
        raise UserError(f"model.source {name} has a {found}, and only a {wanted} can be trained")
    if "quantization_config" in configs["denoiser"]:
        raise UserError(f"model.source {name} is quantized, and cannot be trained")
    tasks = kind(configs, None, trained).tasks
    if model.task and model.task not in tasks:
        raise UserError(f"model.task is {model.task}, and {name} can be trained for {' or '.join(tasks)}")
    return kind(configs, model.task, trained, subfolders=subfolders)


def _weights_stem(index: dict[str, Any], component: str) -> str | None:
    """How the component's library names its files of weights, if it has any."""
    if component in _WEIGHTLESS:
        return None
    library, _ = index.get(component) or (None, None)
    return TEXT_WEIGHTS_STEM if library == "transformers" else WEIGHTS_STEM
