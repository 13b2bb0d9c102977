"""Recognises what our own commands have left in a dataset's folder, which is no part of the dataset.

No name decides alone, since a user's footage could have it: a marker file's content must say that it is ours.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from vft.common.errors import Stale, UserError
from vft.common.prefetch import prefetched
from vft.runs import cache, choices, footage_files, paths
from vft.runs.own_files import EXPORT_FILES, OWN_FILES
from vft.store import Store
from vft_trainer.decoding.media import Media

_HEAD_BYTES = 1 << 16
_READS_AT_ONCE = 16
_CACHE_ENTRY = re.compile(rf"(.*/)?({cache.CACHE_FILES.pattern})")
"""A file of a cache that lies anywhere in the dataset. No clip has such a name."""
_STEP = r"step-\d{8}"


@dataclass(frozen=True)
class _Kind:
    """One kind of folder that a command fills."""

    noun: str
    marker: str
    """A pattern for the path, within such a folder, of a file that tells it."""
    signs: tuple[str, ...]
    """Patterns that are all found near that file's start."""
    files: re.Pattern[str]
    """The paths, within such a folder, of all that the command writes."""


def _fields(*names: str) -> tuple[str, ...]:
    return tuple(rf'"{name}"\s*:' for name in ("formatVersion", *names))


_OF_A_RUN = re.compile(f"{OWN_FILES.pattern}|{footage_files.FOOTAGE_FILES.pattern}")
_RUN = _Kind("a run's output", re.escape(paths.RUN), _fields("spec", "model", "data"), _OF_A_RUN)
_SWEEP = _Kind(
    "a sweep's output",
    re.escape(paths.SWEEP),
    _fields("winner", "trials"),
    re.compile("|".join(map(re.escape, (paths.SWEEP, paths.LOCK)))),
)
_EXPORT = _Kind("an export", re.escape(paths.MANIFEST), _fields("step", "files", "sha256"), EXPORT_FILES)
_COMPONENTS = f"(?:transformer|transformer_2|unet|{paths.TEXT_ENCODER})"
_MERGED = _Kind(
    "a model's weights",
    rf"{_COMPONENTS}/config\.json",
    (r'"(_class_name|transformers_version)"\s*:',),
    re.compile(rf"{_COMPONENTS}/((config|merged)\.json|[^/]+\.safetensors(\.index\.json)?)"),
)
_DEMO = _Kind(
    "the demo",
    r"job\.yaml",
    (r"kind: VideoFinetune\b", r"metadata:[\s{]+name: demo\b", r"source: \./model\b"),
    re.compile(
        r"job\.yaml|model/.+\.(json|safetensors)"
        r"|clips/(again/)?(a-red-square-slides-right|a-blue-disc-falls-down)\.(mp4|txt)"
    ),
)
_KINDS = (
    _RUN,
    # A run that its first scan refused has no run.json, and a user may have deleted one.
    replace(_RUN, marker=re.escape(paths.DATASET_REPORT), signs=_fields("layout", "listed", "rejected")),
    replace(
        _RUN,
        marker=rf"{paths.SAMPLES}/{_STEP}/{re.escape(paths.MANIFEST)}",
        signs=_fields("rendering", "samples"),
    ),
    replace(_RUN, marker=re.escape(footage_files.edit(1)), signs=_fields("window", "name", "time")),
    _SWEEP,
    _EXPORT,
    _MERGED,
    _DEMO,
    _Kind("the blind choices", re.escape(choices.MARKER), _fields("holds"), choices.FILES),
)
_MARKERS = re.compile("(?:^|/)(?:" + "|".join(f"({kind.marker})" for kind in _KINDS) + ")$")


def own_output(files: Mapping[str, Media], store: Store, output: str) -> dict[str, str]:
    """The listed keys that we wrote, each with what it is part of. `output` is this run's URL."""
    folders: dict[str, list[_Kind]] = {}
    if f"{output}/".startswith(root := f"{store.url()}/"):
        folders[f"{output}/".removeprefix(root)] = [_RUN]
    markers = list(_possible_markers(files))
    heads = prefetched(lambda marker: _head(store, marker[0]), markers, ahead=_READS_AT_ONCE)
    for (_, folder, kind), head in zip(markers, heads, strict=True):
        if all(re.search(sign.encode(), head) for sign in kind.signs):
            folders.setdefault(folder, []).append(kind)
    return {key: noun for key in files if (noun := _part_of(key, folders))}


def _possible_markers(files: Mapping[str, Media]) -> Iterator[tuple[Media, str, _Kind]]:
    """Each file that has a marker's name, with the folder and the kind that it would mark."""
    for key, media in files.items():
        if key.endswith((".json", ".yaml")) and (found := _MARKERS.search(key)) and found.lastindex:
            folder, kind = key[: found.start(found.lastindex)], _KINDS[found.lastindex - 1]
            if kind is _DEMO and not folder:  # The source itself names the demo.
                continue
            # A dataset may have a manifest.json for each clip, and those are not worth reading.
            if kind is not _EXPORT or any(
                folder + name in files for name in (paths.MODEL_CARD, paths.LORA_WEIGHTS)
            ):
                yield media, folder, kind


def _head(store: Store, file: Media) -> bytes:
    try:
        try:
            return store.read_range(file.key, file.stamp, 0, _HEAD_BYTES) if file.size else b""
        except Stale:  # A run that is under way has written it again.
            return store.read(file.key)
    except UserError:
        return b""


def _part_of(key: str, folders: Mapping[str, Collection[_Kind]]) -> str | None:
    if "v1/" in key and _CACHE_ENTRY.fullmatch(key):
        return "a cache"
    if not folders:
        return None
    for start in (0, *(slash.end() for slash in re.finditer("/", key))):
        for kind in folders.get(key[:start], ()):
            if kind.files.fullmatch(key, start):
                return kind.noun
    return None
