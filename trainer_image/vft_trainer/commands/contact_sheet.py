"""Draws some of a dataset's clips from the very pixels that the encoder would get."""

import collections
import heapq
import itertools
import textwrap
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vft.errors import UserError
from vft.prefetch import prefetched
from vft.spec.resolved import ResolvedSpec
from vft.store import open_store
from vft_trainer.data.example import Example
from vft_trainer.data.source import media_root
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.runtime.hashing import seed_for

CLIPS = 16
FRAMES = 5
WIDTH = 1280
MARGIN = 16
GAP = 4
HEADING = 52
_TALLEST = 240


def draw_sheet(spec: ResolvedSpec, examples: list[Example], target: Path) -> None:
    reader = MediaReader(open_store(media_root(spec.data), spec.storage), spec.data)
    rows = list(prefetched(partial(_row, reader), _chosen(examples), ahead=2))
    sheet = Image.new("RGB", (WIDTH, sum(row.height for row in rows) + MARGIN), "white")
    top = 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    try:
        sheet.save(target)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the contact sheet {target}: {error}") from error


def _chosen(examples: list[Example]) -> list[Example]:
    """Some examples from each bucket in turn, and the same ones every time."""
    buckets = collections.defaultdict(list)
    for example in examples:
        buckets[example.bucket].append(example)
    picks = (
        heapq.nsmallest(CLIPS, each, key=lambda example: seed_for(example.path)) for each in buckets.values()
    )
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*picks)))
    return sorted(
        itertools.islice(in_turn, CLIPS),
        key=lambda example: (example.target.media.path, example.target.start),
    )


def _row(reader: MediaReader, example: Example) -> Image.Image:
    note = example.caption
    frames = []
    try:
        pixels = reader.decode(example.target.media, example.bucket, example.target.start)
        if isinstance(pixels, MediaInfo):
            note = (
                f"It ends after {pixels.seconds:.1f} s, too soon for this bucket, whatever its header says."
            )
        else:
            frames = list(pixels[np.unique(np.linspace(0, len(pixels) - 1, FRAMES).round().astype(int))])
    except Rejected as rejection:
        note = f"The encoder will reject it: it {rejection}."
    scale = min(
        ((WIDTH - 2 * MARGIN + GAP) // FRAMES - GAP) / example.bucket.width, _TALLEST / example.bucket.height
    )
    width, height = max(round(example.bucket.width * scale), 1), max(round(example.bucket.height * scale), 1)
    row = Image.new("RGB", (WIDTH, HEADING + (height if frames else 0)), "white")
    pen = ImageDraw.Draw(row)
    pen.text(
        (MARGIN, 12), _drawable(f"{example.path}  ({example.bucket})"), "black", ImageFont.load_default(15)
    )
    pen.text((MARGIN, 31), _drawable(note), "#555" if frames else "#b00", ImageFont.load_default(14))
    for column, frame in enumerate(frames):
        row.paste(Image.fromarray(frame).resize((width, height)), (MARGIN + column * (width + GAP), HEADING))
    return row


def _drawable(text: str) -> str:
    """Shortens the text and drops its accents, which Pillow's own font lacks."""
    letters = (each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return textwrap.shorten("".join(letters), 180, placeholder=" ...")
