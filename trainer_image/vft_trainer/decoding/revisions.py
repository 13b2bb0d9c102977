"""Which videos a correction to the decoder has given other pixels. Only these get new cache keys."""

import itertools
import re

from vft_trainer.decoding.demuxer import Demuxer
from vft_trainer.decoding.display import Display
from vft_trainer.decoding.timeline import DECODING_TIMES_ONLY, Timeline

_ALWAYS_READ = {"asf", "avi", "flv", "gif", "matroska", "mov", "mpeg", "mpegts", "mpegvideo"}
_PACKED = re.compile(rb"DivX\d+(b|Build)\d+p")
"""How DivX and Xvid mark a bitstream in which a B-frame shares the packet before it."""


def revision(demuxer: Demuxer, timeline: Timeline, display: Display) -> int:
    if demuxer.format not in _ALWAYS_READ:
        return 1
    # FFmpeg's GIF decoder makes transparent pixels white by itself.
    lost_alpha = display.has_alpha and demuxer.stream.codec_context.name != "gif"
    looks_different = lost_alpha or display.is_interlaced or display.is_cropped
    return 2 if looks_different or _had_wrong_times(demuxer, timeline) else 1


def _had_wrong_times(demuxer: Demuxer, timeline: Timeline) -> bool:
    if demuxer.format == "mpeg":  # A window could be a frame off, depending on where its seek landed.
        return True
    codec = demuxer.stream.codec_context
    first = demuxer.first_packet
    assert first is not None
    if demuxer.format == "mpegts" and codec.name == "mpeg4" and not first.is_keyframe:
        return True  # Time was counted from a frame that cannot be decoded.
    if demuxer.format not in DECODING_TIMES_ONLY:
        return not (timeline.has_presentation_times or demuxer.is_raw)
    if codec.name not in {"h264", "hevc"}:
        return codec.name == "mpeg4" and bool(_PACKED.search((codec.extradata or b"") + bytes(first)))
    # Each packet got the time of the next, which does no harm if they are in order and evenly spaced.
    if codec.has_b_frames or demuxer.format != "avi":  # Only an AVI's index has every frame.
        return True
    times = [entry.timestamp for entry in demuxer.stream.index_entries]
    return len({later - earlier for earlier, later in itertools.pairwise(times)}) != 1
