"""Loss masks that no index names: `a-masklabel.png`, `a_mask.mp4` or `masks/a.png` for the clip `a`."""

import re
from collections.abc import Collection, Iterator

from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.scanning.layouts.paths import stem_of

USUAL_SUFFIXES = ("-masklabel", "_mask", "-mask", ".mask")

_SUFFIX = re.compile(r"(?<=[^/])[-_.]mask(label)?$", re.IGNORECASE)
_FOLDER = re.compile(r"(?<![^/])masks?/", re.IGNORECASE)


def find_masks(files: Collection[Media], caption_endings: Collection[str]) -> dict[str, Media]:
    """The mask of each clip that has one, by the clip's path. A file with a caption of its own is no mask."""
    named = [file for file in files if "mask" in file.path.lower()]
    captioned = {stem_of(file.path) for file in named if extension(file.path) in caption_endings}
    beside: dict[str, Media] = {}
    in_folder: dict[str, Media] = {}
    for file in filter(_is_media, named):
        if (stem := stem_of(file.path)) in captioned:
            continue
        if _FOLDER.search(stem):
            in_folder.setdefault(_SUFFIX.sub("", _FOLDER.sub("", stem, count=1)), file)
        elif _SUFFIX.search(stem):
            beside.setdefault(_SUFFIX.sub("", stem), file)
    masks = {*beside.values(), *in_folder.values()}
    found = {}
    for clip in (file for file in files if _is_media(file) and file not in masks) if masks else ():
        stem = stem_of(clip.path)
        if mask := beside.get(stem) or next(filter(None, map(in_folder.get, _without_a_folder(stem))), None):
            found[clip.path] = mask
    return found


def is_mask_label(path: str) -> bool:
    """Whether the name can mean nothing else, even if its clip has gone."""
    return stem_of(path).endswith(USUAL_SUFFIXES[0])


def _is_media(file: Media) -> bool:
    return extension(file.path) in VIDEOS or extension(file.path) in PICTURES


def _without_a_folder(stem: str) -> Iterator[str]:
    """The folder of masks may lie among the clips, or beside theirs."""
    parts = stem.split("/")
    yield stem
    yield from ("/".join(parts[:at] + parts[at + 1 :]) for at in range(len(parts) - 1))
