"""Reads a video as a player shows it: upright, unstretched, in its own colours, and by timestamp."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import av
import numpy as np

from vft.spec import Bucket
from vft_trainer.decoding.colour_tags import UNSPECIFIED, transfer_of_profile
from vft_trainer.decoding.demuxer import Demuxer
from vft_trainer.decoding.display import Display
from vft_trainer.decoding.media_info import WHITE, MediaInfo, Pixels, Rejected, refuse_hdr, resample
from vft_trainer.decoding.revisions import revision
from vft_trainer.decoding.stream_description import StreamDescription
from vft_trainer.decoding.timeline import Timeline

MAX_HOURS = 6

_MOST_ELONGATED = 20
_SDR_BASE_LAYER = 2
"""The compatibility id of Dolby Vision that any player shows as SDR."""
_PROFILES_WITH_SDR_BASE = {0, 2, 4, 9}
"""Files of these Dolby Vision profiles may be older than the compatibility id."""


def probe(file: BinaryIO) -> MediaInfo:
    """Reads the header. It also decodes one frame, because only frames tell their rotation."""
    with opened(file) as (demuxer, timeline, display):
        _refuse_any_hdr(timeline.first, display.description)
        info = MediaInfo(*display.size, still=True, revision=revision(demuxer, timeline, display))
        if not timeline.is_still:
            info = replace(info, seconds=timeline.seconds(), rate=timeline.rate, still=False)
        if (info.seconds or 0) > MAX_HOURS * 3600:
            raise Rejected(f"lasts more than {MAX_HOURS} hours, which is the limit; split it")
        if max(info.width / info.height, info.height / info.width) > _MOST_ELONGATED:
            raise Rejected(f"is shown at {info.width:.0f}x{info.height:.0f}, a strip beyond 20:1")
        return info


def decode(
    file: BinaryIO, bucket: Bucket, fps: float, start: float, background: int = WHITE
) -> Pixels | MediaInfo:
    """The frames on screen at `start`, 1/fps later and so on; or the true length, if it ends too soon.

    A video of one frame is a picture, and never too short: it gives that frame.
    """
    with opened(file) as (demuxer, timeline, display):
        # The deinterlacer looks at the frame before, so a window must have that one too.
        lead = 2 / timeline.rate if display.is_interlaced else 0
        shown = display.filtered(timeline.with_end_times(max(start - lead, 0)))
        frames = resample(
            shown, lambda frame: display.fit(frame, bucket, background), bucket.frames, fps, start
        )
        if isinstance(frames, np.ndarray):
            return frames
        if timeline.is_still:
            ((frame, _),) = display.filtered([(timeline.first, 0.0)])
            return display.fit(frame, bucket, background)[None]
        return MediaInfo(*display.size, frames, timeline.rate, revision=revision(demuxer, timeline, display))


def _refuse_any_hdr(first: av.VideoFrame, description: StreamDescription) -> None:
    refuse_hdr(first.color_trc)
    refuse_hdr(description.hdr_transfer())
    if (icc_profile := first.side_data.get("ICC_PROFILE")) is not None:
        refuse_hdr(transfer_of_profile(bytes(icc_profile)))
    if dolby_vision := description.dolby_vision():
        profile, compatibility = dolby_vision
        if compatibility != _SDR_BASE_LAYER and profile not in _PROFILES_WITH_SDR_BASE:
            raise Rejected(f"is HDR (Dolby Vision profile {profile}); convert it to SDR first")
    elif first.color_trc == UNSPECIFIED and first.side_data.get("DOVI_RPU_BUFFER") is not None:
        # A raw or remuxed stream has lost the container's record. A base layer in SDR would be tagged.
        raise Rejected("is HDR (Dolby Vision); convert it to SDR first")


@contextlib.contextmanager
def opened(file: BinaryIO) -> Iterator[tuple[Demuxer, Timeline, Display]]:
    try:
        with contextlib.closing(Demuxer(file)) as demuxer:
            timeline = Timeline(demuxer)
            yield demuxer, timeline, Display(demuxer.stream, timeline.first)
    except av.FFmpegError as error:
        raise Rejected(f"is damaged or not a video ({error.strerror})") from error
