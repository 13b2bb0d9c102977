"""Refuses to guess between an index that may have been left in a folder, and the files that it would hide."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.runs.dataset_report import Problem
from vft_trainer.decoding.media import Media, extension
from vft_trainer.scanning.captions import read_caption
from vft_trainer.scanning.layouts import sidecars
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.splits import other_splits

_SECONDS_OF_ONE_COPY = 600
"""Files that were copied or uploaded together differ in age by chance, and by about this much at most."""


def refuse_if_it_hides_files(
    dataset: Dataset, layout: str, indexes: Collection[str], listed: Sequence[Listed | Problem]
) -> None:
    """`layout` is the phrase for what was detected, and its `indexes` gave the `listed` clips."""
    folders = {posixpath.dirname(index) for index in indexes}
    found = [
        clip
        for clip in sidecars.pairs(dataset)
        if isinstance(clip, Listed) and (clip.caption or not dataset.is_used(clip.media))
    ]
    times = cache(lambda: {entry.key: entry.modified for entry in dataset.store.list()})

    def is_newer(file: Media) -> bool:
        indexed = max(times().get(index, 0) for index in indexes)
        return times().get(file.key, 0) > indexed + _SECONDS_OF_ONE_COPY

    if hidden := _hidden_clips(dataset, found, folders, is_newer, listed):
        cause = f"which leaves out {some_of(hidden)}"
    elif overruled := _overruled_captions(dataset, found, is_newer, listed):
        cause = f"whose captions differ from the newer ones in {some_of(overruled)}"
    else:
        return
    raise UserError(
        f"data.source {dataset.data.source} would be read as {layout}, {cause}; set data.layout to sidecars"
        f" to use every clip with the caption file beside it, or to {layout.split()[0]} to use only what is"
        " listed"
    )


def _hidden_clips(
    dataset: Dataset,
    found: Sequence[Listed],
    folders: Collection[str],
    is_newer: Callable[[Media], bool],
    listed: Sequence[Listed | Problem],
) -> list[str]:
    """The unlisted clips that lie outside the folders of the indexes, or were captioned after them.

    An index that leaves out older clips beside it is a selection.
    """
    has_stand_in = dataset.has_captioner or dataset.data.fallback_caption is not None
    inside = tuple(f"{folder}/" if folder else "" for folder in folders)
    splits = other_splits(inside)
    rejected = {clip.path for clip in listed if isinstance(clip, Problem)}

    def is_hidden(clip: Listed) -> bool:
        if clip.media.key.startswith(inside):
            return isinstance(clip.caption, Media) and is_newer(clip.caption)
        # A picture without a caption is more often an illustration than a clip.
        return bool(clip.caption) or has_stand_in or not clip.media.is_picture

    hidden = [
        clip
        for clip in found
        if not (
            dataset.is_used(clip.media) or clip.media.path in rejected or clip.media.key.startswith(splits)
        )
        and is_hidden(clip)
    ]
    ours = sidecars.our_own(dataset, hidden)
    return [clip.media.path for clip in hidden if clip.media not in ours]


def _overruled_captions(
    dataset: Dataset,
    found: Sequence[Listed],
    is_newer: Callable[[Media], bool],
    listed: Sequence[Listed | Problem],
) -> list[str]:
    """The caption files that are newer than the indexes, and say something else of their clips.

    A JSON file is as often about other things, and a segment's caption is not that of its whole video.
    """
    files = {
        clip.media.path: clip.caption
        for clip in found
        if isinstance(clip.caption, Media)
        and extension(clip.caption.path) != ".json"
        and not dataset.is_used(clip.caption)
    }
    if not files or dataset.data.caption_column:
        return []
    files = {path: file for path, file in files.items() if is_newer(file)}
    in_the_index: dict[Media, list[str]] = {}
    for clip in (clip for clip in listed if isinstance(clip, Listed) and not clip.segment):
        if clip.media.path in files and isinstance(clip.caption, str):
            in_the_index.setdefault(files[clip.media.path], []).extend(clip.caption.split("\n"))
    read = partial(read_caption, dataset.store, column=None, per_line=False)
    texts = dataset.scan_cache.map(read, list(in_the_index), topic="sidecars", returns=str)
    return [
        file.path
        for (file, captions), text in zip(in_the_index.items(), texts, strict=True)
        if isinstance(text, str) and text not in {"", *captions, " ".join(captions)}
    ]
