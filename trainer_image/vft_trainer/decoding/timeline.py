"""When each frame of a video is on screen, counted from its first, and how long the video lasts."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

import av
from av.video.frame import PictureType

from vft_trainer.decoding.demuxer import Demuxer, Packet, decoding_time
from vft_trainer.decoding.length import stated_length
from vft_trainer.decoding.media_info import SLACK, Rejected

DECODING_TIMES_ONLY = {"asf", "avi"}
_LENGTH_IS_ROUGH = {"asf", "mpeg"}
"""ASF states the whole file's length, and a program stream's is estimated from sparse timestamps."""
_PACKETS_TO_SHOW_REORDERING = 32
_LARGEST_STEP_BACK = 0.5
"""Seconds. A larger one is where two recordings were joined byte for byte."""


class Timeline:
    """Gives frames their presentation times; or, in a file that has none, decoding times.

    A decoder holds back a fixed number of frames. So a frame's time is then that of the packet which made the
    decoder release it, less a constant, and that holds after a seek too.
    """

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer = demuxer
        self.has_presentation_times = not (demuxer.is_raw or demuxer.format in DECODING_TIMES_ONLY)
        packets = self._packets_from_start()
        if self.has_presentation_times and demuxer.stream.codec_context.has_b_frames:
            head: list[Packet] = []
            self.has_presentation_times = not self._are_in_decoding_order(packets, head)
            packets = itertools.chain(head, packets)
        self.rate = self._frame_rate()
        frames = demuxer.decode(packets)
        # Where the header counts several frames, a second need not be decoded to rule out a still.
        head_frames = list(itertools.islice(frames, 1 if demuxer.stream.frames > 1 else 2))
        if not head_frames:
            raise Rejected("has no frames")
        self.first = head_frames[0]
        self.is_still = len(head_frames) == 1 and demuxer.stream.frames <= 1
        self.origin = self._timestamp(self.first) or 0.0
        self._from_start = itertools.chain(head_frames, frames)

    def with_end_times(self, start: float) -> Iterator[tuple[av.VideoFrame, float]]:
        """The frames from no later than `start`, each with the time at which the next one is due."""
        shown = None
        now = 0.0
        for frame in self._from_before(start) if start else self._from_start:
            timestamp = self._timestamp(frame)
            time = None if timestamp is None else timestamp - self.origin
            if shown:
                now = self._end_time(shown, now, time)
                yield shown, now
            else:
                now = time or 0.0
            shown = frame
        if shown:
            yield shown, now + self._duration(shown)

    def seconds(self) -> float | None:
        """The video's length, as well as it can be told cheaply. It uses up `with_end_times`."""
        demuxer = self._demuxer
        if demuxer.is_raw:
            demuxer.rewind()
            return (
                sum(float((packet.duration or 0) * packet.time_base) for packet in demuxer.packets()) or None
            )
        seconds = stated_length(demuxer, self.origin)
        if seconds and demuxer.format in _LENGTH_IS_ROUGH:
            with contextlib.suppress(av.FFmpegError):  # A damaged end is no reason to reject the start.
                return max((end for _, end in self.with_end_times(seconds)), default=seconds)
        return seconds

    def _packets_from_start(self) -> Iterator[Packet]:
        packets = self._demuxer.packets()
        return _from_keyframe(packets) if self._demuxer.is_mpeg else packets

    def _are_in_decoding_order(self, packets: Iterator[Packet], head: list[Packet]) -> bool:
        """Whether the presentation times are mere decoding times, as after a copy from AVI to MP4.

        It moves packets to `head` until one rules that out, which in most files is among the first three.
        """
        for packet in itertools.islice(packets, _PACKETS_TO_SHOW_REORDERING):
            head.append(packet)
            has_both_times = self._demuxer.format == "mov" and packet.pts != packet.dts
            if has_both_times or not _rise(frame.pts for frame in head):
                return False
        try:
            return not _rise(frame.pts for frame in self._demuxer.decode(head))
        except av.FFmpegError:  # Damage rejects only the windows that reach it.
            return False

    def _frame_rate(self) -> float:
        stream = self._demuxer.stream
        if not self.has_presentation_times:  # The average counts an AVI's empty frames, or is a default.
            return float(stream.guessed_rate or stream.average_rate or 25)
        return float(stream.average_rate or stream.guessed_rate or 25)

    def _timestamp(self, frame: av.VideoFrame) -> float | None:
        ticks = frame.pts if self.has_presentation_times and frame.pts is not None else frame.dts
        return None if ticks is None or frame.time_base is None else float(ticks * frame.time_base)

    def _end_time(self, frame: av.VideoFrame, time: float, next_time: float | None) -> float:
        # HEVC's decoder releases all its frames at once where a GOP ends, with one decoding time.
        if next_time is None or (next_time <= time + SLACK and not self.has_presentation_times):
            return time + self._duration(frame)
        if self._demuxer.is_mpeg and next_time < time - _LARGEST_STEP_BACK:
            raise Rejected(f"has timestamps that start again after {time:.1f} s; remux it to MP4")
        return next_time

    def _duration(self, frame: av.VideoFrame) -> float:
        if self.has_presentation_times and frame.duration and frame.time_base:
            return float(frame.duration * frame.time_base)
        return 1 / self.rate

    def _from_before(self, start: float) -> Iterator[av.VideoFrame]:
        """The frames from before `start`. A seek may land too late, so it is tried from ever further back."""
        margin = 0
        while margin < start:
            if frames := self._after_seek(self.origin + start - margin, self.origin + start + SLACK):
                return frames
            margin = 2 * margin or 1
        self._demuxer.rewind()
        return self._demuxer.decode(self._packets_from_start())

    def _after_seek(self, time: float, latest: float) -> Iterator[av.VideoFrame] | None:
        """The whole frames that follow a seek, unless the first of them is later than `latest`."""
        try:
            packets = self._demuxer.packets_near(time)
        except av.FFmpegError:  # Some demuxers refuse a time that is past their index.
            return None
        frames = self._demuxer.decode(_from_keyframe(packets, latest))
        has_reference = False
        for frame in frames:
            has_reference |= self._is_reference(frame)
            if (timestamp := self._timestamp(frame)) is None:
                continue
            if timestamp > latest:
                break
            if has_reference:
                return itertools.chain([frame], frames)
        return None

    def _is_reference(self, frame: av.VideoFrame) -> bool:
        """Whether the frames after a seek are whole from this one on."""
        if self._demuxer.stream.codec_context.name == "mpeg4":
            # After a packet that an index wrongly calls a keyframe, its decoder predicts from grey.
            return frame.pict_type == PictureType.I
        return frame.pict_type != PictureType.B  # Those that open a GOP need the GOP before.


def _from_keyframe(packets: Iterator[Packet], latest: float = float("inf")) -> Iterator[Packet]:
    """The packets from the next keyframe on, or none if that is later than `latest`."""
    for packet in packets:
        if (time := decoding_time(packet)) is not None and time > latest:
            break
        if packet.is_keyframe:
            return itertools.chain([packet], packets)
    return iter(())


def _rise(times: Iterable[int | None]) -> bool:
    return all(a <= b for a, b in itertools.pairwise(time for time in times if time is not None))
