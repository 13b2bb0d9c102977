"""Parallel lists: line N of `videos.txt` goes with line N of `prompts.txt` and of `images.txt`."""

import itertools
import re
from collections.abc import Iterator

from vft.common.errors import UserError
from vft.runs.cache_scheme import FIRST_FRAME
from vft.runs.dataset_report import Problem
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.lines import lines_of
from vft_trainer.scanning.layouts.table import listed

VIDEO_LISTS = ("videos.txt", "video.txt")
CAPTION_LISTS = ("prompts.txt", "prompt.txt", "captions.txt", "caption.txt")
PICTURE_LISTS = ("images.txt", "image.txt")
USUAL_NAMES = (*VIDEO_LISTS, *CAPTION_LISTS, *PICTURE_LISTS)
_AFFIXED = re.compile(r"(.*)(videos?|images?|prompts?|captions?)(.*)\.txt", re.IGNORECASE)


def find(dataset: Dataset, names: tuple[str, ...]) -> str | None:
    found = [key for key in dataset.index_files if key.lower() in names]
    if len(found) > 1:
        raise UserError(f"{dataset.index_store.url()} has both {found[0]} and {found[1]}; remove one")
    return found[0] if found else None


def read(dataset: Dataset) -> tuple[str, Iterator[Listed | Problem]]:
    affixed = _AFFIXED.fullmatch(dataset.named or "")
    before, kind, after = affixed.groups() if affixed else ("", "", "")

    def fellow(names: tuple[str, ...]) -> str | None:
        """`videos2.txt` goes with `prompts2.txt`."""
        return find(dataset, tuple(f"{before}{name[:-4]}{after}.txt".lower() for name in names))

    names_captions = f"{kind}.txt".lower() in CAPTION_LISTS and (
        not before + after or bool(fellow(VIDEO_LISTS))
    )
    named = None if names_captions else dataset.named
    videos = named or fellow(VIDEO_LISTS) or fellow(PICTURE_LISTS)
    if not videos:
        raise UserError(f"{dataset.index_store.url()} has no videos.txt, which parallel lists need")

    def partner(names: tuple[str, ...], content: str) -> str | None:
        """The list's own fellow, or else the one of a usual name, unless that may be another list's."""
        if affixed and (own := fellow(names)):
            return own
        if (usual := find(dataset, names)) and (rival := find(dataset, VIDEO_LISTS)) and rival != videos:
            remedy = f"put its {content} in {before}{names[0][:-4]}{after}.txt"
            if not affixed:
                remedy = (
                    f"name it {videos[:-4]}_videos.txt, and put its {content} in {videos[:-4]}_{names[0]}"
                )
            raise UserError(f"{usual} may be for {rival} and not for {videos}; {remedy}")
        return usual

    captions = dataset.named if names_captions else partner(CAPTION_LISTS, "captions")
    if not captions and dataset.data.fallback_caption is None and not dataset.has_captioner:
        raise UserError(f"{dataset.index_store.url()} has no prompts.txt, which parallel lists need")
    takes_a_first_frame = any(role.kind == FIRST_FRAME for role in dataset.roles)
    pictures = partner(PICTURE_LISTS, "pictures") if takes_a_first_frame else None
    first_frames = None if pictures == videos else pictures
    names = filter(None, (videos, captions, first_frames))
    return f"lists {', '.join(names)}", _pairs(dataset, videos, captions, first_frames)


def _pairs(
    dataset: Dataset, videos: str, captions: str | None, first_frames: str | None
) -> Iterator[Listed | Problem]:
    paths = _lines(dataset, videos)
    texts = _paired_lines(dataset, captions, videos, paths) if captions else []
    pictures = _paired_lines(dataset, first_frames, videos, paths) if first_frames else []
    for number, (path, caption, picture) in enumerate(itertools.zip_longest(paths, texts, pictures), start=1):
        if path:
            conditions = {FIRST_FRAME: [picture]} if picture else {}
            yield listed(dataset, videos, f"{captions} line {number}", path, caption, conditions)


def _lines(dataset: Dataset, name: str) -> list[str]:
    with dataset.local_copy(name) as path:
        lines = [line.strip() for line in lines_of(path, name)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _paired_lines(dataset: Dataset, name: str, videos: str, paths: list[str]) -> list[str]:
    """A list's lines, if they pair with the paths.

    Some trainers drop blank lines and others count them. Where that matters, a caption could shift.
    """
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
