"""Draws some of a dataset's clips from the very pixels that the encoder would get."""

import heapq
import itertools
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from vft.common.errors import Stale, UserError
from vft.common.formatting import counted, redacted
from vft.common.grouping import grouped
from vft.common.prefetch import prefetched
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.pinned_model import PinnedModel
from vft.spec.resolved import ResolvedSpec
from vft.store import open_store
from vft_trainer.commands.still_tiles import in_rows, tile
from vft_trainer.data.example import Example
from vft_trainer.decoding import marks
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.families import family_of
from vft_trainer.families.tasks.base import AUDIO, Role
from vft_trainer.methods import method_of
from vft_trainer.runtime.hashing import seed_for

CLIPS = 16
FRAMES = 5
WIDTH = 1280
MARGIN = 16
GAP = 4
HEADING = 52
_TALLEST = 240
_LEAST_OF_A_SET = 4
_MASKED_OUT = (255, 0, 255)


def draw_sheet(spec: ResolvedSpec, model: PinnedModel, examples: list[Example], target: Path) -> None:
    data = spec.data
    roles = method_of(family_of(model), spec.train).roles()
    draw = partial(_row, ExampleReader(data, partial(open_store, storage=spec.storage)), roles)
    rows = []
    for index, data_set in enumerate(data.all_sets):
        own = [example for example in examples if example.set_index == index]
        if data_set.name:
            rows.append(
                _title(f"{data_set.name}: {counted(len(own), 'clip')} from {redacted(data_set.source)}")
            )
        rows += in_rows(prefetched(draw, sampled(own, len(data.all_sets)), ahead=2), WIDTH)
    rows.append(Image.new("RGB", (WIDTH, MARGIN), "white"))
    sheet = Image.fromarray(np.vstack([np.asarray(row) for row in rows]))
    try:
        sheet.save(target, exif=marks.exif(marks.CONTACT_SHEET))
    except (OSError, ValueError) as error:
        raise UserError(f"cannot write the contact sheet {target}: {error}") from error


def sampled(examples: list[Example], sets: int) -> list[Example]:
    """Some of one set's examples, from each bucket in turn, and the same ones every time."""
    count = max(CLIPS // sets, _LEAST_OF_A_SET)
    buckets = grouped(examples, lambda example: example.bucket)
    picks = (
        heapq.nsmallest(count, members, key=lambda example: seed_for(example.path))
        for members in buckets.values()
    )
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*picks)))
    return sorted(
        itertools.islice(in_turn, count),
        key=lambda example: (example.target.media.path, example.target.start),
    )


def _title(text: str) -> Image.Image:
    row = Image.new("RGB", (WIDTH, HEADING), "white")
    pen = ImageDraw.Draw(row)
    pen.rectangle((0, MARGIN, WIDTH, HEADING), "#222")
    pen.text((MARGIN, MARGIN + 7), _drawable(text), "white", ImageFont.load_default(18))
    return row


def _row(reader: ExampleReader, roles: Sequence[Role], example: Example) -> Image.Image:
    note = example.caption
    strips: list[list[Pixels]] = []
    try:
        pixels = reader.target(example)
        if isinstance(pixels, MediaInfo):
            note = (
                f"It ends after {pixels.seconds:.1f} s, too soon for this bucket, whatever its header says."
            )
        else:
            strips = [list(strip) for strip in _strips(reader, roles, example, pixels)]
    except Rejected as rejection:
        note = f"The encoder will reject it: it {rejection}."
    except Stale as error:
        note = f"It cannot be shown: {error}."
    scale = min(
        ((WIDTH - 2 * MARGIN + GAP) // FRAMES - GAP) / example.bucket.width, _TALLEST / example.bucket.height
    )
    width, height = max(round(example.bucket.width * scale), 1), max(round(example.bucket.height * scale), 1)
    if example.bucket.frames == 1:  # An edit and its references fit side by side.
        strips = [[frame for strip in strips for frame in strip]] if strips else []
        if strips and len(strips[0]) == 1:
            lines = example.path, ", ".join(_details(roles, example)), note
            still = ImageOps.pad(Image.fromarray(strips[0][0]), (width, height), color="white")
            return tile(still, list(map(_drawable, lines)), WIDTH)
    row = Image.new("RGB", (WIDTH, HEADING + len(strips) * (height + GAP)), "white")
    pen = ImageDraw.Draw(row)
    heading = f"{example.path}  ({', '.join(_details(roles, example))})"
    pen.text((MARGIN, 12), _drawable(heading), "black", ImageFont.load_default(15))
    pen.text((MARGIN, 31), _drawable(note), "#555" if strips else "#b00", ImageFont.load_default(14))
    for line, frames in enumerate(strips):
        for column, frame in enumerate(frames):
            corner = (MARGIN + column * (width + GAP), HEADING + line * (height + GAP))
            row.paste(ImageOps.pad(Image.fromarray(frame), (width, height), color="white"), corner)
    return row


def _strips(
    reader: ExampleReader, roles: Sequence[Role], example: Example, pixels: Pixels
) -> Iterator[Pixels]:
    """Some frames of the target, and under them those of any rejected clip and each listed condition."""

    def some(frames: Pixels) -> Pixels:
        return frames.take(np.unique(np.linspace(0, len(frames) - 1, FRAMES).round().astype(int)), axis=0)

    yield some(pixels)
    if example.rejected:
        yield some(_rejected_frames(reader, example.clips[1]))
    for role in (role for role, _ in _listed(roles, example) if role.name != AUDIO):
        frames = some(reader.condition(example, role))
        yield tinted(some(pixels), frames) if role.name == LOSS_MASK else frames


def tinted(pixels: Pixels, mask: Pixels) -> Pixels:
    """Draws a loss mask over its target, where a mask that is out of place shows."""
    tint = 0.75 * (1 - mask.mean(axis=-1, keepdims=True) / 255)
    mixed: Pixels = (pixels * (1 - tint) + np.array(_MASKED_OUT) * tint).astype(np.uint8)
    return mixed


def _rejected_frames(reader: ExampleReader, clip: Example) -> Pixels:
    try:
        if isinstance(pixels := reader.target(clip), MediaInfo):
            raise Rejected("is shorter than its header says")
    except Rejected as rejection:
        raise Rejected(f"has a rejected clip, {clip.target.media.path}, that {rejection}") from rejection
    return pixels


def _listed(roles: Sequence[Role], example: Example) -> Iterator[tuple[Role, Media]]:
    """Each file once, though two roles may take it."""
    for role in (role for role in roles if role.is_reference or not role.listed_as):
        if (condition := example.conditions.get(role.name)) and condition.media:
            yield role, condition.media


def _details(roles: Sequence[Role], example: Example) -> Iterator[str]:
    yield str(example.bucket)
    if example.rejected:
        yield f"preferred to {example.rejected.target.media.path}"
    if example.target.crop:
        yield f"crop {example.target.crop}"
    if example.held_out:
        yield "held out"
    if example.repeats > 1:
        yield f"{example.repeats} repeats"
    if example.weight != 1:
        yield f"weight {example.weight:g}"
    if example.other_captions:
        yield f"{len(example.captions)} captions"
    yield from (f"{role.noun} {media.path}" for role, media in _listed(roles, example))


def _drawable(text: str) -> str:
    """Shortens the text and drops its accents, which Pillow's own font lacks."""
    letters = (char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return textwrap.shorten("".join(letters), 180, placeholder=" ...")
