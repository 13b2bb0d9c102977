"""Finds masks and controls for which the job has no use, so that none of them becomes a clip."""

import collections
import posixpath
import re
import statistics
from collections.abc import Collection

from vft.common.grouping import grouped
from vft_trainer.decoding.media import Media
from vft_trainer.scanning.layouts.paths import stem_of, stems_for

MASK_SUFFIX = re.compile(r"(?<=[^/])[-_.]mask(label)?$", re.IGNORECASE)

_MASK_WORD = re.compile(r"^(mask|matte|seg|alpha)[-_. ]?|[-_. ](matte|seg|alpha)$", re.IGNORECASE)
_CONTROLS = r"(?<![^/])(control|reference)(_video|_image)?s?"
_UP_TO_A_FOLDER_OF_MASKS = re.compile(
    rf".*((mask|(?<![a-z])(matte|segmentation|annotation))s?(?![a-z])[^/]*|{_CONTROLS})(?=/)", re.IGNORECASE
)


def stray_masks(media: Collection[Media], mask_folder: str | None) -> dict[Media, str]:
    """The files of each folder that is named for masks and mostly has clips' names, each with the reason."""
    by_parent = grouped(media, lambda file: posixpath.dirname(file.member or file.key))
    by_folder: dict[str, list[Media]] = collections.defaultdict(list)
    for parent, files in by_parent.items():
        found = _UP_TO_A_FOLDER_OF_MASKS.match(f"{parent}/")
        by_folder[found[0] if found else ""] += files
    strays: dict[Media, str] = {}
    for folder, files in by_folder.items():
        if not folder:
            continue
        parts = folder.split("/")
        above = ("/".join(parts[:depth]) for depth in range(len(parts)))
        clips = {
            posixpath.basename(stem)
            for outer in above
            for clip in by_folder.get(outer, ())
            for stem in stems_for(clip.path)
        }
        steps = [step for file in files if (step := _step_to_pair(file, clips)) is not None]
        if 2 * len(steps) >= len(files):
            strays |= dict.fromkeys(files, _reason(folder, statistics.mode(steps), mask_folder))
    return strays


def _step_to_pair(mask: Media, clips: Collection[str]) -> str | None:
    """What the user must do before `data.maskFolder` finds a mask. None if no clip has its name."""
    name = posixpath.basename(stem_of(mask.path))
    if MASK_SUFFIX.sub("", name) in clips:
        return ""
    if posixpath.basename(posixpath.dirname(mask.path)) in clips:
        return "join the frames in each of its folders into a video with its clip's name and rate, and "
    if _MASK_WORD.sub("", name) in clips:
        return "give each its clip's very name, such as a.png for a.mp4, and "
    return None


def _reason(folder: str, first_step: str, mask_folder: str | None) -> str:
    if re.search(f"({_CONTROLS}|control_masks?)$", folder, re.IGNORECASE):
        return (
            f"looks like a condition, since the files in {folder}/ have the names of clips; set model.task to"
            " one that takes it, or if they are clips, make that folder a set of its own"
        )
    remedy = (
        "give their clips a set of their own, with that folder as its maskFolder"
        if mask_folder
        else f"set data.maskFolder: {folder}"
    )
    return (
        f"looks like a mask, since the files in {folder}/ have the names of clips; {first_step}{remedy}, or"
        " if they are clips, make that folder a set of its own"
    )
