"""The sidecar layout: `a/clip.mp4` has its caption in `a/clip.txt` or `a/clip.json`."""

import re
from collections.abc import Iterator

from vft.dataset_report import Problem
from vft_trainer.decoding.media import PICTURES, VIDEOS, extension
from vft_trainer.scanning.layouts.files import Dataset, Listed, caption_endings
from vft_trainer.scanning.layouts.notes import escape_surrogates
from vft_trainer.scanning.layouts.paths import stem_of


def has_captions(dataset: Dataset) -> bool:
    return any(isinstance(clip, Listed) and clip.caption for clip in _pairs(dataset))


def warn_of_unused(dataset: Dataset, layout: str) -> None:
    """An index that was left in the folder hides the clips that it does not list."""
    doubt = f"has a caption file but is not used, since the source is read as {layout}; set data.layout"
    for clip in _pairs(dataset):
        if isinstance(clip, Listed) and clip.caption and not dataset.is_used(clip.media):
            dataset.notes.warn(clip.media.path, doubt)


def read(dataset: Dataset) -> Iterator[Listed | Problem]:
    for clip in _pairs(dataset):
        if isinstance(clip, Listed):
            dataset.mark_used(clip.media)
            if not isinstance(clip.caption, str):
                dataset.mark_used(clip.caption)
        yield clip


def _pairs(dataset: Dataset) -> Iterator[Listed | Problem]:
    captions = {
        stem_of(key): file
        for ending in reversed(caption_endings(dataset.data))
        for key, file in dataset.files.items()
        if extension(key) == ending
    }
    videos = {stem_of(key) for key in dataset.files if extension(key) in VIDEOS}
    for key, media in dataset.files.items():
        if extension(key) not in VIDEOS and extension(key) not in PICTURES:
            continue
        stem = stem_of(key)
        # A video's thumbnail is no clip of its own, nor is what CogVideo's trainer leaves behind.
        if media.is_picture and (stem in videos or "/first_frames/" in f"/{key}"):
            continue
        if media in dataset.companions.files:
            continue
        if escape_surrogates(key) != key:
            yield Problem(escape_surrogates(key), "has a name that is not UTF-8; rename it")
            continue
        # CogVideo's older trainer keeps the captions for videos/ in labels/.
        caption = captions.get(stem) or captions.get(re.sub(r"(^|/)videos/", r"\1labels/", stem))
        yield Listed(media, caption or "")
