"""Parallel lists: line N of `videos.txt` goes with line N of `prompts.txt` and of `images.txt`."""

import itertools
from collections.abc import Iterator

from vft.errors import UserError
from vft.runfiles import Problem
from vft_trainer.data.layouts.files import Dataset, Listed
from vft_trainer.data.layouts.rows import lines_of
from vft_trainer.data.layouts.table import listed

VIDEO_LISTS = ("videos.txt", "video.txt")
CAPTION_LISTS = ("prompts.txt", "prompt.txt", "captions.txt", "caption.txt")
PICTURE_LISTS = ("images.txt", "image.txt")


def find(dataset: Dataset, names: tuple[str, ...]) -> str | None:
    found = [key for key in dataset.index_files if key.lower() in names]
    if len(found) > 1:
        raise UserError(f"{dataset.index_store.url()} has both {found[0]} and {found[1]}; remove one")
    return found[0] if found else None


def read(dataset: Dataset, *, with_pictures: bool) -> tuple[str, Iterator[Listed | Problem]]:
    named = dataset.named if dataset.named and dataset.named.lower() not in CAPTION_LISTS else None
    pictures = find(dataset, PICTURE_LISTS)
    videos = named or find(dataset, VIDEO_LISTS) or pictures
    captions = dataset.named if dataset.named and not named else find(dataset, CAPTION_LISTS)
    if not videos or (not captions and dataset.data.fallback_caption is None):
        lacking = "prompts.txt" if videos else "videos.txt"
        raise UserError(f"{dataset.index_store.url()} has no {lacking}, which parallel lists need")
    pictures = pictures if with_pictures and pictures != videos else None
    names = [name for name in (videos, captions, pictures) if name]
    return f"lists {', '.join(names)}", _pairs(dataset, videos, captions, pictures)


def _pairs(
    dataset: Dataset, videos: str, captions: str | None, pictures: str | None
) -> Iterator[Listed | Problem]:
    paths = _lines(dataset, videos)
    texts, shown = (_beside(dataset, name, videos, paths) if name else [] for name in (captions, pictures))
    for number, (path, caption, picture) in enumerate(itertools.zip_longest(paths, texts, shown), start=1):
        if path:
            yield listed(dataset, videos, f"{captions} line {number}", path, caption, picture=picture)


def _lines(dataset: Dataset, name: str) -> list[str]:
    with dataset.local_copy(name) as path:
        lines = [line.strip() for line in lines_of(path, name)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _beside(dataset: Dataset, name: str, videos: str, paths: list[str]) -> list[str]:
    """Some trainers drop blank lines and others count them. Where that matters, a caption could shift."""
    lines = _lines(dataset, name)
    pairs = list(enumerate(zip(paths, lines, strict=False), start=1))
    if len(lines) == len(paths) and all(path or not line for _, (path, line) in pairs):
        return lines
    problem = f"{videos} has {len(paths)} lines and {name} has {len(lines)}"
    for number, (path, line) in pairs:
        if bool(path) != bool(line):
            problem = (
                f"line {number} is blank in {name if path else videos} but not in {videos if path else name}"
            )
            break
    raise UserError(f"{problem}, so their lines cannot be paired; give each clip one line in each list")
