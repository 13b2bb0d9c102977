"""Conditions that no index names, which lie beside their clips or in a parallel folder.

For the clip `a`, that is a mask `a-masklabel.png` or `masks/a.png`, a control video `control/a.mp4`, or
references `control/a_0.png` and `control/a_1.png`.
"""

import collections
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vft.errors import UserError
from vft.runfiles import LOSS_MASK
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.families.tasks.base import CONTROL_MASK, CONTROL_VIDEO, LAST_FRAME, REFERENCE
from vft_trainer.scanning.layouts.paths import stem_of

MASK_SUFFIXES = ("-masklabel", "_mask", "-mask", ".mask")

_MASK_SUFFIX = re.compile(r"(?<=[^/])[-_.]mask(label)?$", re.IGNORECASE)
_NUMBERED = re.compile(r"(.+)_(\d{1,4})")
_FOLDERS = {
    LOSS_MASK: "masks?",
    LAST_FRAME: "last_frames?|end_images?",
    CONTROL_VIDEO: "controls?|control_videos?",
    CONTROL_MASK: "control_masks?",
    REFERENCE: r"(references?|controls?|control_images?)[-_]?\d*",
}
"""By a role's kind. One that two kinds have goes to the first."""


@dataclass(frozen=True)
class Companions:
    by_clip: Mapping[str, Mapping[str, Sequence[Media]]]
    """By a clip's path and then by kind, in order."""
    files: Collection[Media]
    """All that are no clips themselves."""


def find_companions(
    files: Collection[Media],
    kinds: Sequence[str],
    caption_endings: Collection[str],
    control_folder: str | None,
) -> Companions:
    folders = _folder_patterns(kinds, control_folder)
    any_folder = re.compile("|".join(["mask", *(each.pattern for each in folders.values())]), re.IGNORECASE)
    named = [file for file in files if any_folder.search(file.path)]
    captioned = {stem_of(file.path) for file in named if extension(file.path) in caption_endings}
    beside: dict[str, Media] = {}
    in_folders: dict[str, list[tuple[str, Media]]] = collections.defaultdict(list)
    for file in filter(_is_media, named):
        stem = stem_of(file.path)
        kind = next((kind for kind, folder in folders.items() if folder.search(stem)), None)
        if kind in {None, LOSS_MASK} and stem in captioned:  # It is a picture of a mask.
            continue
        if kind:
            bare = folders[kind].sub("", stem, count=1)
            in_folders[_MASK_SUFFIX.sub("", bare) if kind == LOSS_MASK else bare].append((kind, file))
        elif _MASK_SUFFIX.search(stem):
            beside.setdefault(_MASK_SUFFIX.sub("", stem), file)
    others = {*beside.values(), *(file for found in in_folders.values() for _, file in found)}
    clips = [file for file in files if _is_media(file) and file not in others] if others else []
    _file_numbered_references(in_folders, {name for clip in clips for name in _without_a_folder(clip)})
    by_clip: dict[str, dict[str, list[Media]]] = {}
    for clip in clips:
        masks = [(LOSS_MASK, mask) for mask in [beside.get(stem_of(clip.path))] if mask]
        for kind, file in (
            *masks,
            *(each for name in _without_a_folder(clip) for each in in_folders.get(name, ())),
        ):
            by_clip.setdefault(clip.path, {}).setdefault(kind, []).append(file)
    paired = {file for found in by_clip.values() for its in found.values() for file in its}
    spare = (file for found in in_folders.values() for kind, file in found if kind != LOSS_MASK)
    labels = (file for stem, file in beside.items() if stem_of(file.path).endswith(MASK_SUFFIXES[0]))
    return Companions(by_clip, paired.union(spare, labels))


def _folder_patterns(kinds: Sequence[str], control_folder: str | None) -> dict[str, re.Pattern[str]]:
    names = {kind: _FOLDERS[kind] for kind in kinds if kind in _FOLDERS}
    if control_folder:
        if not (kind := next((kind for kind in (CONTROL_VIDEO, REFERENCE) if kind in names), None)):
            raise UserError("data.controlFolder is set, and this model's task takes no control")
        names[kind] = re.escape(control_folder.strip("/"))
    return {kind: re.compile(f"(?<![^/])(?:{name})/", re.IGNORECASE) for kind, name in names.items()}


def _file_numbered_references(in_folders: dict[str, list[tuple[str, Media]]], clips: Collection[str]) -> None:
    """Moves `a_0` and `a_1` to the clip `a`, unless they are clips' own names."""
    numbered = (found for name in in_folders.keys() - clips if (found := _NUMBERED.fullmatch(name)))
    for found in sorted(numbered, key=lambda found: (int(found[2]), found[0])):
        in_folders[found[1]] += [each for each in in_folders[found[0]] if each[0] == REFERENCE]


def _is_media(file: Media) -> bool:
    return extension(file.path) in VIDEOS or extension(file.path) in PICTURES


def _without_a_folder(clip: Media) -> Iterator[str]:
    """A parallel folder may lie among the clips, or beside theirs."""
    parts = stem_of(clip.path).split("/")
    yield from dict.fromkeys(
        "/".join(parts[:at] + parts[at + 1 :]) for at in (len(parts), *range(len(parts) - 1))
    )
