"""Conditions that no index names, which lie beside their clips or in a parallel folder.

For the clip `a`, that is a mask `a-masklabel.png` or `masks/a.png`, a control video `control/a.mp4`, or
references `control/a_0.png` and `control/a_1.png`.
"""

import collections
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vft.common.errors import UserError
from vft.common.grouping import grouped
from vft.runs.cache_scheme import LOSS_MASK
from vft.spec.resolved_data import DataSet
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.families.tasks.base import CONTROL_MASK, CONTROL_VIDEO, LAST_FRAME, REFERENCE
from vft_trainer.scanning.captions import caption_endings
from vft_trainer.scanning.layouts.paths import normalised_path, stem_of, stems_for
from vft_trainer.scanning.layouts.stray_masks import MASK_SUFFIX, stray_masks

MASK_SUFFIXES = ("-masklabel", "_mask", "-mask", ".mask")

_MASKS_OF_A_FOLDER = re.compile(r"(.*[^-_. /])[-_. ]?masks?", re.IGNORECASE)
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
    stray_masks: Mapping[Media, str]
    """The files that look like masks and belong to no clip, each with the reason to reject it."""


def find_companions(
    files: Collection[Media], kinds: Sequence[str], data: DataSet, mask_folder: str | None
) -> Companions:
    """`mask_folder` is the way from the set's root to `data.maskFolder`."""
    folders = _folder_patterns(kinds, data.control_folder, mask_folder)
    any_folder = re.compile(
        "|".join(["mask", *(folder.pattern for folder in folders.values())]), re.IGNORECASE
    )
    named = [file for file in files if any_folder.search(file.path)]
    captioned = {stem_of(file.path) for file in named if extension(file.path) in caption_endings(data)}
    masked_folder = _masked_folder(mask_folder, files)
    beside: dict[str, Media] = {}
    in_folders: dict[str, list[tuple[str, Media]]] = collections.defaultdict(list)
    for file in filter(_is_media, named):
        stem = stem_of(file.path)
        kind = next((kind for kind, folder in folders.items() if folder.search(stem)), None)
        if stem in captioned and (kind is None or (kind == LOSS_MASK and not mask_folder)):
            continue  # It is a picture of a mask.
        if kind == LOSS_MASK:
            bare = masked_folder.join(folders[kind].split(stem, maxsplit=1))
            in_folders[MASK_SUFFIX.sub("", bare)].append((kind, file))
        elif kind:
            in_folders[folders[kind].sub("", stem, count=1)].append((kind, file))
        elif MASK_SUFFIX.search(stem):
            beside.setdefault(MASK_SUFFIX.sub("", stem), file)
    others = {*beside.values(), *(file for found in in_folders.values() for _, file in found)}
    clips = [file for file in files if _is_media(file) and file not in others] if others else []
    names = {name for clip in clips for name in _without_a_folder(clip)}
    _file_numbered_references(in_folders, names)
    if mask_folder and not masked_folder:
        _file_masks_by_name_alone(in_folders, names, clips)
    by_clip: dict[str, dict[str, list[Media]]] = {}
    for clip in clips:
        masks = [(LOSS_MASK, mask) for mask in map(beside.get, stems_for(clip.path)) if mask]
        parallel = [entry for name in _without_a_folder(clip) for entry in in_folders.get(name, ())]
        for kind, file in parallel + masks if mask_folder else masks + parallel:
            by_clip.setdefault(clip.path, {}).setdefault(kind, []).append(file)
    paired = {file for found in by_clip.values() for of_kind in found.values() for file in of_kind}
    filed = [entry for found in in_folders.values() for entry in found]
    # Unless one of its files is a clip's mask, a folder that is merely called `masks` may hold clips.
    holds_masks = mask_folder or any(kind == LOSS_MASK and file in paired for kind, file in filed)
    spare = (file for kind, file in filed if kind != LOSS_MASK or holds_masks)
    labels = (file for stem, file in beside.items() if stem_of(file.path).endswith(MASK_SUFFIXES[0]))
    no_clips = paired.union(spare, labels)
    rest = [file for file in files if _is_media(file) and not (no_clips and file in no_clips)]
    return Companions(by_clip, no_clips, stray_masks(rest, mask_folder))


def _masked_folder(mask_folder: str | None, files: Collection[Media]) -> str:
    """`stills/` for the masks in `stills_masks`, if there is such a folder. Its clips alone get them."""
    if not (found := _MASKS_OF_A_FOLDER.fullmatch(mask_folder or "")):
        return ""
    folder = f"{found[1]}/"
    return folder if any((file.member or file.key).startswith(folder) for file in files) else ""


def _file_masks_by_name_alone(
    in_folders: dict[str, list[tuple[str, Media]]], names: Collection[str], clips: Collection[Media]
) -> None:
    """Moves the mask `a` to the clip `takes/day1/a`, if no other clip has that name."""
    stems = grouped((stem for clip in clips for stem in stems_for(clip.path)), posixpath.basename)
    for name in in_folders.keys() - names:
        if len(stems.get(name, ())) == 1:
            in_folders[stems[name][0]] += [entry for entry in in_folders[name] if entry[0] == LOSS_MASK]


def _folder_patterns(
    kinds: Sequence[str], control_folder: str | None, mask_folder: str | None
) -> dict[str, re.Pattern[str]]:
    names = {kind: _FOLDERS[kind] for kind in kinds if kind in _FOLDERS}
    if CONTROL_VIDEO in names and REFERENCE not in names:
        names[CONTROL_VIDEO] += "|references?|reference_videos?"
    if mask_folder:  # It comes first, so that it has its files even under a name that another kind has.
        names.pop(LOSS_MASK, None)
        names = {LOSS_MASK: re.escape(normalised_path(mask_folder))} | names
    if control_folder:
        if not (kind := next((kind for kind in (CONTROL_VIDEO, REFERENCE) if kind in names), None)):
            raise UserError("data.controlFolder is set, and this model's task takes no control")
        names[kind] = re.escape(control_folder.strip("/"))
    return {kind: re.compile(f"(?<![^/])(?:{name})/", re.IGNORECASE) for kind, name in names.items()}


def _file_numbered_references(in_folders: dict[str, list[tuple[str, Media]]], clips: Collection[str]) -> None:
    """Moves `a_0` and `a_1` to the clip `a`, unless they are clips' own names."""
    numbered = (found for name in in_folders.keys() - clips if (found := _NUMBERED.fullmatch(name)))
    for found in sorted(numbered, key=lambda found: (int(found[2]), found[0])):
        in_folders[found[1]] += [entry for entry in in_folders[found[0]] if entry[0] == REFERENCE]


def _is_media(file: Media) -> bool:
    return extension(file.path) in VIDEOS or extension(file.path) in PICTURES


def _without_a_folder(clip: Media) -> Iterator[str]:
    """A parallel folder may lie among the clips, or beside theirs."""
    paths = [stem.split("/") for stem in stems_for(clip.path)]
    depth = len(paths[0])
    yield from dict.fromkeys(
        "/".join(parts[:at] + parts[at + 1 :]) for at in (depth, *range(depth - 1)) for parts in paths
    )
