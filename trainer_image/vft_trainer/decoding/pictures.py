"""Reads a still picture as a viewer shows it: upright, in sRGB, and on white where it is transparent."""

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from vft.spec import Bucket
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected, limit_pixels

Image.MAX_IMAGE_PIXELS = None  # Ours is lower, and its message is clearer.

_SIDEWAYS = {5, 6, 7, 8}


def probe(file: BinaryIO) -> MediaInfo:
    with _opened(file) as picture:
        if picture.format != "MPO" and getattr(picture, "is_animated", False):  # MPO: a JPEG with extras.
            raise Rejected(f"is an animated {picture.format}, which cannot be read; convert it to MP4 or GIF")
        # The base class reads the header alone, where a PNG's own method would decode the picture.
        sideways = Image.Image.getexif(picture).get(ExifTags.Base.Orientation) in _SIDEWAYS
        width, height = reversed(picture.size) if sideways else picture.size
        return MediaInfo(width, height, still=True)


def decode(file: BinaryIO, bucket: Bucket) -> Pixels:
    with _opened(file) as stored:
        picture = ImageOps.exif_transpose(stored)
        if picture.mode == "I;16":
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
        if profile := stored.info.get("icc_profile"):
            with contextlib.suppress(ImageCms.PyCMSError):  # Viewers, too, ignore one that does not apply.
                srgb = ImageCms.createProfile("sRGB")
                converted = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
                picture = converted or picture
        return np.array(ImageOps.fit(picture.convert("RGB"), (bucket.width, bucket.height)))[None]


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=["BMP", "JPEG", "PNG", "WEBP"]) as picture:
            limit_pixels(*picture.size)
            yield picture
    except UnidentifiedImageError as error:
        raise Rejected("is damaged or not a picture") from error
    except OSError as error:
        raise Rejected(f"is damaged ({error})") from error
