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
from vft.runfiles import Run
from vft_trainer.data.footage import Footage, Rejected
from vft_trainer.data.layouts.files import media_root
from vft_trainer.data.media import MediaReader
from vft_trainer.data.samples import Sample
from vft_trainer.digest import seed_for
from vft_trainer.pod import Pod

CLIPS, FRAMES = 16, 5
WIDTH, MARGIN, GAP, HEADING = 1280, 16, 4, 52
_TALLEST = 240


def draw_sheet(run: Run, samples: list[Sample], pod: Pod, target: Path) -> None:
    reader = MediaReader(pod.store(media_root(run.spec.data)), run.spec.data)
    rows = list(prefetched(partial(_row, reader), _chosen(samples), ahead=2))
    sheet, top = Image.new("RGB", (WIDTH, sum(row.height for row in rows) + MARGIN), "white"), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    try:
        sheet.save(target)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the contact sheet {target}: {error}") from error


def _chosen(samples: list[Sample]) -> list[Sample]:
    """From each bucket in turn, and the same ones every time."""
    buckets = collections.defaultdict(list)
    for sample in samples:
        buckets[sample.frames, sample.height, sample.width].append(sample)
    picks = (
        heapq.nsmallest(CLIPS, each, key=lambda sample: seed_for(sample.path)) for each in buckets.values()
    )
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*picks)))
    return sorted(itertools.islice(in_turn, CLIPS), key=lambda sample: (sample.media.path, sample.start))


def _row(reader: MediaReader, sample: Sample) -> Image.Image:
    note, frames = sample.caption, []
    try:
        pixels = reader.decode(sample.media, sample.bucket, sample.start)
        if isinstance(pixels, Footage):
            note = (
                f"It ends after {pixels.seconds:.1f} s, too soon for this bucket, whatever its header says."
            )
        else:
            frames = list(pixels[np.unique(np.linspace(0, len(pixels) - 1, FRAMES).round().astype(int))])
    except Rejected as rejection:
        note = f"The encoder will reject it: it {rejection}."
    scale = min(((WIDTH - 2 * MARGIN + GAP) // FRAMES - GAP) / sample.width, _TALLEST / sample.height)
    width, height = max(round(sample.width * scale), 1), max(round(sample.height * scale), 1)
    row = Image.new("RGB", (WIDTH, HEADING + (height if frames else 0)), "white")
    pen = ImageDraw.Draw(row)
    pen.text(
        (MARGIN, 12), _drawable(f"{sample.path}  ({sample.bucket})"), "black", ImageFont.load_default(15)
    )
    pen.text((MARGIN, 31), _drawable(note), "#555" if frames else "#b00", ImageFont.load_default(14))
    for column, frame in enumerate(frames):
        row.paste(Image.fromarray(frame).resize((width, height)), (MARGIN + column * (width + GAP), HEADING))
    return row


def _drawable(text: str) -> str:
    """Pillow's own font has no accents."""
    letters = (each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return textwrap.shorten("".join(letters), 180, placeholder=" ...")
