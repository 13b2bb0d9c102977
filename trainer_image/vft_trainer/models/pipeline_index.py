"""Reads a model's index, ordinary or modular: its family, and each component's class and folder."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import diffusers

from vft.common.errors import UserError
from vft_trainer.families import Family, family_for_pipeline
from vft_trainer.models.component_folder import read_json
from vft_trainer.models.sources import Source

_ORDINARY = "model_index.json"
_MODULAR = "modular_model_index.json"
_PLAIN_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_GATHER = "a model is pinned as one source, so gather its components in one folder or repository"


@dataclass(frozen=True)
class PipelineIndex:
    family: type[Family]
    content: dict[str, Any]
    """As an ordinary index has it, with a library and a class for each component."""
    subfolders: dict[str, str]
    """The source's folder for each component that is not loaded from the folder of its own name."""
    elsewhere: dict[str, str] = field(default_factory=dict)
    """Why a component cannot be had, if the index has it loaded from outside the source."""


def read_index(source: Source, paths: Collection[str], shown: str) -> PipelineIndex:
    """`paths` are all of the source's, and messages call it `shown`."""
    present = [name for name in (_ORDINARY, _MODULAR) if name in paths]
    if not present:
        problem = f"has no {_ORDINARY}" if paths else "does not exist or is empty"
        raise UserError(f"model.source {shown} {problem}; it must be a pipeline in diffusers layout")
    content = read_json(source, present[0], shown)
    family = family_for_pipeline(str(content.get("_class_name")), shown)
    if not family.parts.pipeline.is_modular:
        return PipelineIndex(
            family, content, family.choose_subfolders({path.partition("/")[0] for path in paths})
        )
    # diffusers reads a modular pipeline's own index before the other.
    content = read_json(source, present[-1], shown) | {"_class_name": content["_class_name"]}
    stock_blocks = getattr(diffusers, content["_class_name"]).default_blocks_name
    if (blocks := content.get("_blocks_class_name") or stock_blocks) != stock_blocks:
        raise UserError(f"model.source {shown} runs the blocks {blocks}, and only {stock_blocks} are known")
    entries = {
        name: _Entry.of(name, value, shown) for name, value in content.items() if isinstance(value, list)
    }
    return PipelineIndex(
        family,
        {"_class_name": content["_class_name"]} | {name: entry.kind for name, entry in entries.items()},
        {name: entry.folder for name, entry in entries.items() if entry.folder != name},
        _outside_the_source(entries, paths, shown, source.commit),
    )


@dataclass(frozen=True)
class _Entry:
    """What a modular index says of one component."""

    kind: list[str]
    """Its library and its class."""
    folder: str
    repository: str
    revision: str
    """It and the repository are empty if the index leaves them open."""

    @classmethod
    def of(cls, name: str, value: list[Any], shown: str) -> "_Entry":
        where = value[2] if len(value) == 3 and isinstance(value[2], dict) else {}
        kind = where.get("type_hint") or value[:2]
        folder = str(where.get("subfolder") or name).removeprefix("./").rstrip("/")
        if not (isinstance(kind, list) and len(kind) == 2 and _PLAIN_PATH.fullmatch(folder)):
            raise UserError(
                f"the index of model.source {shown} must give its {name} a library, a class and a folder"
                " inside the model"
            )
        repository = where.get("pretrained_model_name_or_path") or where.get("repo")
        return cls(list(map(str, kind)), folder, str(repository or ""), str(where.get("revision") or ""))


def _outside_the_source(
    entries: Mapping[str, _Entry], paths: Collection[str], shown: str, commit: str | None
) -> dict[str, str]:
    """A copy of a model keeps its index, and its own folders then count, wherever that points.

    So it is in diffusers too, but for a repository on the Hub. If such a one points at several places, its
    makers have chosen them, and its own folders may be other weights than they mean.
    """
    places = {name: (entry.repository or shown, entry.revision or commit) for name, entry in entries.items()}
    is_a_copy = not commit or len(set(places.values())) == 1
    reasons = {}
    for name, entry in entries.items():
        is_present = any(path.startswith(f"{entry.folder}/") for path in paths)
        if places[name] != (shown, commit) and not (is_present and is_a_copy):
            place = places[name][0] + (f" at {entry.revision}" if entry.revision else "")
            reasons[name] = f"model.source {shown} takes its {name} from {place}; {_GATHER}"
    return reasons
