"""Reads a picture as a viewer shows it: upright, in sRGB, and on white where it is transparent."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from vft.spec import Bucket
from vft_trainer.decoding.media_info import (
    WHITE,
    MediaInfo,
    Pixels,
    Rejected,
    limit_pixels,
    refuse_hdr,
)
from vft_trainer.decoding.resampling import resample

Image.MAX_IMAGE_PIXELS = None  # Ours is lower, and its message is clearer.
pillow_heif.register_heif_opener()

UNKNOWN_FORMAT = "is damaged or not a picture"

_SIGNATURES = {
    "AVIF": rb"....ftypavi[fs]",
    "BMP": rb"BM",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "WEBP": rb"RIFF....WEBP",
}
_ANIMATED = {"AVIF", "PNG", "WEBP"}
"""The further images in a JPEG, HEIF or TIFF file are thumbnails, depth maps or pages."""
_ONCE_READ_AS_VIDEO = {"AVIF", "HEIF"}
_SIDEWAYS = {5, 6, 7, 8}


def has_signature(start: bytes) -> bool:
    """Whether a file that starts with these bytes is in one of the formats of pictures."""
    return any(re.match(signature, start, re.DOTALL) for signature in _SIGNATURES.values())


def probe(file: BinaryIO) -> MediaInfo:
    """Reads the header; and of an animation the frames too, because only they tell their durations."""
    with _opened(file) as picture:
        revision = 2 if picture.format in _ONCE_READ_AS_VIDEO else 1
        size = _upright_size(picture)
        if not _is_animated(picture):
            return MediaInfo(*size, still=True, revision=revision)
        ends = [end for _, end in _with_end_times(picture)]
        return MediaInfo(*size, ends[-1], len(ends) / ends[-1], revision=revision)


def decode(file: BinaryIO, bucket: Bucket, background: int = WHITE) -> Pixels:
    """One frame, whatever the bucket: of an animation, the first."""
    return decode_with_size(file, bucket, background)[0]


def decode_with_size(file: BinaryIO, bucket: Bucket, background: int) -> tuple[Pixels, tuple[int, int]]:
    with _opened(file) as picture:
        size = _upright_size(picture)
        return _fit(picture, bucket, background)[None], size


def decode_any(
    file: BinaryIO, bucket: Bucket, fps: float, start: float, background: int
) -> Pixels | MediaInfo:
    """A still picture's one frame, or an animation's frames as `video.decode` gives a video's."""
    with _opened(file) as picture:
        if not _is_animated(picture):
            return _fit(picture, bucket, background)[None]
        frames = resample(
            _with_end_times(picture), lambda frame: _fit(frame, bucket, background), bucket.frames, fps, start
        )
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


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    # The base class reads the header alone, where a PNG's own method would decode the picture.
    sideways = Image.Image.getexif(picture).get(ExifTags.Base.Orientation) in _SIDEWAYS
    # Pillow has turned a TIFF's size already.
    return (picture.height, picture.width) if sideways and picture.format != "TIFF" else picture.size


def _fit(stored: Image.Image, bucket: Bucket, background: int) -> Pixels:
    picture = ImageOps.exif_transpose(stored)
    if picture.mode.startswith("I;16"):
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        ground = Image.new("RGBA", picture.size, (background, background, background))
        picture = Image.alpha_composite(ground, picture.convert("RGBA")).convert("RGB")
    if profile := stored.info.get("icc_profile"):
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers, too, ignore one that does not apply.
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
            picture = converted or picture
    return np.array(ImageOps.fit(picture.convert("RGB"), (bucket.width, bucket.height)))


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=list(_SIGNATURES)) as picture:
            limit_pixels(*picture.size)
            refuse_hdr(picture.info.get("nclx_profile", {}).get("transfer_characteristics"))
            if picture.mode in {"F", "I"}:
                raise Rejected("has 32-bit or signed samples, whose white is unknown; save 8 or 16 bits")
            yield picture
    except UnidentifiedImageError as error:
        raise Rejected(UNKNOWN_FORMAT) from error
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # Each plugin has its own habit.
        raise Rejected(f"is damaged ({str(error).strip()})") from error
