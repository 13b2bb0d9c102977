"""Lays clips out as labelled strips of frames."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vft_trainer.data.footage import Pixels
from vft_trainer.demo.toy import FRAMES

_CELL, _GAP, _LABEL, _HEADING = 80, 4, 170, 44


def contact_sheet(groups: Mapping[str, Mapping[str, Pixels]]) -> Image.Image:
    """A heading for each group, and below it a row for each of its clips."""
    pitch = _CELL + _GAP
    height = sum(_HEADING + pitch * len(rows) for rows in groups.values()) + 12
    sheet = Image.new("RGB", (_LABEL + FRAMES * pitch + 12, height), "white")
    pen, top = ImageDraw.Draw(sheet), 0
    for heading, rows in groups.items():
        pen.text((16, top + 14), f'"{heading}"', fill="black", font=ImageFont.load_default(20))
        top += _HEADING
        for label, frames in rows.items():
            pen.text((16, top + _CELL // 2), label, fill="#444", font=ImageFont.load_default(16), anchor="lm")
            for column, frame in enumerate(frames):
                picture = Image.fromarray(np.asarray(frame)).resize((_CELL, _CELL), Image.Resampling.NEAREST)
                sheet.paste(picture, (_LABEL + column * pitch, top))
            top += pitch
    return sheet
