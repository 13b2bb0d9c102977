"""The sidecar layout: `a/clip.mp4` has its caption in `a/clip.txt` or `a/clip.json`."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from vft.runs.dataset_report import Problem
from vft_trainer.decoding import marks
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.scanning.captions import caption_endings
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.notes import escape_surrogates
from vft_trainer.scanning.layouts.paths import stem_of


def has_captions(dataset: Dataset) -> bool:
    return any(isinstance(clip, Listed) and clip.caption for clip in pairs(dataset))


def read(dataset: Dataset) -> Iterator[Listed | Problem]:
    clips = list(pairs(dataset))
    ours = our_own(dataset, clips)
    if len(ours) == len(clips):  # A folder of nothing but samples can only be meant for them.
        ours = {media: mark for media, mark in ours.items() if mark != marks.SAMPLE}
    for clip in clips:
        if isinstance(clip, Listed):
            if clip.media in ours:
                dataset.pass_over_as_ours(clip.media, ours[clip.media])
                continue
            dataset.mark_used(clip.media)
            if not isinstance(clip.caption, str):
                dataset.mark_used(clip.caption)
        yield clip


def our_own(dataset: Dataset, clips: Sequence[Listed | Problem]) -> dict[Media, str]:
    """The contact sheets and samples, with their marks. One that has a caption file is meant as a clip."""
    uncaptioned = (clip.media for clip in clips if isinstance(clip, Listed) and not clip.caption)
    suspects = [] if dataset.named else [media for media in uncaptioned if marks.may_have_one(media)]
    read_mark = partial(marks.read_mark, dataset.store)
    found = dataset.scan_cache.map(read_mark, suspects, topic="marks", returns=str)
    return {
        media: mark for media, mark in zip(suspects, found, strict=True) if isinstance(mark, str) and mark
    }


def pairs(dataset: Dataset) -> Iterator[Listed | Problem]:
    """Each clip with its caption file, if it has one. Nothing is marked as used."""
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
