"""Reads a picture as a viewer shows it: upright, in sRGB, and on white where it is transparent."""

import contextlib
import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from vft.spec import Bucket
from vft_trainer.decoding import colour_tags
from vft_trainer.decoding.media_info import WHITE, MediaInfo, Pixels, Rejected, limit_pixels, resample
from vft_trainer.decoding.picture_colours import PictureColours

Image.MAX_IMAGE_PIXELS = None  # Ours is lower, and its message is clearer.
pillow_heif.register_heif_opener()

UNKNOWN_FORMAT = "is damaged or not a picture"
CORRECTED_COLOURS = 3
"""The revision of a picture whose colours a correction has changed, and of a folder of such frames."""

_SIGNATURES = {
    "AVIF": rb"....ftypavi[fs]",
    "BMP": rb"BM",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "WEBP": rb"RIFF....WEBP",
}
_SIGNATURE_BYTES = 12
_ANIMATED = {"AVIF", "PNG", "WEBP"}
"""The further images in a JPEG, HEIF or TIFF file are thumbnails, depth maps or pages."""
_ONCE_READ_AS_VIDEO = {"AVIF", "HEIF"}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also writes the EXIF again, and fails on any odd tag."""
_SIDEWAYS = {5, 6, 7, 8}
_JFIF_AT_72_DPI = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x01\x00\x48\x00\x48\x00\x00"


def has_signature(start: bytes) -> bool:
    """Whether a file that starts with these bytes is in one of the formats of pictures."""
    return any(re.match(signature, start, re.DOTALL) for signature in _SIGNATURES.values())


def probe(file: BinaryIO) -> MediaInfo:
    """Reads the header; and of an animation the frames too, because only they tell their durations."""
    with _opened(file) as (picture, colours):
        revision = 2 if picture.format in _ONCE_READ_AS_VIDEO else 1
        if colours.were_corrected():
            revision = CORRECTED_COLOURS
        size = _upright_size(picture)
        if not _is_animated(picture):
            return MediaInfo(*size, still=True, revision=revision)
        ends = [end for _, end in _with_end_times(picture)]
        return MediaInfo(*size, ends[-1], len(ends) / ends[-1], revision=revision)


def decode(file: BinaryIO, bucket: Bucket, background: int = WHITE) -> Pixels:
    """One frame, whatever the bucket: of an animation, the first."""
    return decode_with_size(file, bucket, background)[0]


def decode_with_size(file: BinaryIO, bucket: Bucket, background: int) -> tuple[Pixels, tuple[int, int]]:
    with _opened(file) as (picture, colours):
        size = _upright_size(picture)
        return _fit(picture, colours, bucket, background)[None], size


def decode_any(
    file: BinaryIO, bucket: Bucket, fps: float, start: float, background: int
) -> Pixels | MediaInfo:
    """A still picture's one frame, or an animation's frames as `video.decode` gives a video's."""
    with _opened(file) as (picture, colours):
        if not _is_animated(picture):
            return _fit(picture, colours, bucket, background)[None]
        fit = functools.partial(_fit, colours=colours, bucket=bucket, background=background)
        frames = resample(_with_end_times(picture), fit, bucket.frames, fps, start)
    return frames if isinstance(frames, np.ndarray) else probe(file)


def _is_animated(picture: Image.Image) -> bool:
    return picture.format in _ANIMATED and getattr(picture, "is_animated", False)


def _with_end_times(animation: Image.Image) -> Iterator[tuple[Image.Image, float]]:
    milliseconds = 0.0
    first = int(animation.info.get("default_image", False))  # An APNG's poster is no frame of it.
    for number in range(first, getattr(animation, "n_frames", 1)):
        animation.seek(number)
        animation.load()
        milliseconds += animation.info.get("duration") or 100  # What browsers make of none.
        yield animation, milliseconds / 1000


def _orientation(picture: Image.Image) -> int:
    """The EXIF orientation, or 1 if the EXIF cannot be read."""
    try:
        # The base class reads the header alone, where a PNG's own method would decode the picture.
        orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    except (SyntaxError, TypeError, ValueError, struct.error):
        return 1
    return int(orientation) if orientation in _TURNS else 1


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    # Pillow has turned a TIFF's size already.
    is_sideways = picture.format != "TIFF" and _orientation(picture) in _SIDEWAYS
    return (picture.height, picture.width) if is_sideways else picture.size


def _fit(stored: Image.Image, colours: PictureColours, bucket: Bucket, background: int) -> Pixels:
    stored.load()
    picture = colours.shown(stored, background)
    if (orientation := _orientation(stored)) in _TURNS:
        picture = picture.transpose(_TURNS[orientation])
    return np.array(ImageOps.fit(picture, (bucket.width, bucket.height)))


def _open_despite_exif(file: BinaryIO) -> Image.Image:
    """Pillow reads the EXIF of a JPEG or an AVIF as it opens one, and takes a fault there for the file's."""
    try:
        return Image.open(file, formats=list(_SIGNATURES))
    except (UnidentifiedImageError, ValueError, RuntimeError):
        file.seek(0)
        start = file.read(_SIGNATURE_BYTES)
        if re.match(_SIGNATURES["JPEG"], start):  # It looks there only for a resolution that JFIF lacks.
            mended = start[:2] + _JFIF_AT_72_DPI + start[2:] + file.read()
        elif re.match(_SIGNATURES["AVIF"], start, re.DOTALL):  # Its orientation is in boxes of its own.
            mended = re.sub(rb"(?s)(infe.{8})Exif", rb"\1skip", start + file.read(), count=1)
        else:
            raise
    return Image.open(io.BytesIO(mended), formats=list(_SIGNATURES))


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[tuple[Image.Image, PictureColours]]:
    try:
        with _open_despite_exif(file) as picture:
            limit_pixels(*picture.size)
            colours = PictureColours(picture, colour_tags.of_picture(file, picture.format))
            if picture.mode in {"F", "I"}:
                raise Rejected("has 32-bit or signed samples, whose white is unknown; save 8 or 16 bits")
            yield picture, colours
    except UnidentifiedImageError as error:
        raise Rejected(UNKNOWN_FORMAT) from error
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # Each plugin has its own habit.
        raise Rejected(f"is damaged ({str(error).strip()})") from error
