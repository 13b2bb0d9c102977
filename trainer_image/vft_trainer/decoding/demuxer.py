"""A video stream's packets, and the decoder for them."""

import itertools
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypeAlias

import av
from av.format import Flags
from av.stream import Disposition

from vft_trainer.decoding.media_info import MAX_PIXELS, Rejected, UnknownFormat, limit_pixels

Packet: TypeAlias = "av.Packet[av.VideoStream]"

# Playlists are left out: whatever its name, such a file would make FFmpeg open other files and URLs.
VIDEO_FORMATS = "asf,avi,flv,gif,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf"
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders ignore the alpha that WebM keeps beside each frame."""


class Demuxer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._open()
        self.first_packet: Packet | None = None
        flags = Flags(self.container.format.flags)
        self.format = self.container.format.name.partition(",")[0]
        self.is_raw = Flags.no_timestamps in flags
        """Whether the file is a bare stream, with no timestamps, index or length."""
        self.is_mpeg = self.format in {"mpeg", "mpegts"}
        """Whether it is a program or transport stream: one without an index, which may be cut anywhere."""

    def packets(self) -> Iterator[Packet]:
        """The packets from the present position. Those of a raw stream get decoding times."""
        ticks = 0
        for packet in self.container.demux(self.stream):
            if not packet.size:  # It would end the decoding.
                continue
            if self.is_raw:
                packet.pts, packet.dts = None, ticks
                ticks += packet.duration or 0
            if self.first_packet is None:
                self.first_packet = packet
            yield packet

    def packets_near(self, time: float) -> Iterator[Packet]:
        """Seeks, which may land before or after `time`, and on any kind of frame."""
        if self.is_raw:
            self.rewind()
            return itertools.dropwhile(lambda packet: (decoding_time(packet) or 0) < time, self.packets())
        assert self.stream.time_base
        self.container.seek(int(time / self.stream.time_base), stream=self.stream)
        packets = self.packets()
        if self.format != "mpeg":
            return packets
        # A program stream resumes with the rest of a frame, which takes the next frame's timestamp. Times are
        # then one frame late, up to the next packet that has a timestamp, and so a position, of its own.
        return itertools.dropwhile(lambda packet: packet.pos is None, itertools.islice(packets, 1, None))

    def decode(self, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
        """The frames in the order in which they are shown. It forgets any earlier packets."""
        self._decoder.flush_buffers()
        for packet in itertools.chain(packets, [None]):
            for frame in self._decoder.decode(packet):
                frame.time_base = self.stream.time_base
                yield frame

    def rewind(self) -> None:
        """Opens the file anew, since no seek is sure to reach the first packet."""
        self.close()
        self._open()

    def close(self) -> None:
        self.container.close()

    def _open(self) -> None:
        self.container = open_container(self._file, VIDEO_FORMATS, "a video")
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
            raise Rejected("has no video stream")
        if stream.codec_context is None:
            raise Rejected("has a video codec that FFmpeg cannot decode")
        limit_pixels(stream.width, stream.height)
        self.stream = stream
        self._decoder = stream.codec_context
        if tags(stream).get("ALPHA_MODE") == "1" and (name := _ALPHA_DECODERS.get(self._decoder.name)):
            self._decoder = av.Codec(name, "r").create("video")


def open_container(file: BinaryIO, formats: str, noun: str) -> av.container.InputContainer:
    """Opens the file from its start, or raises that it is not `noun` in one of these formats of FFmpeg's."""
    file.seek(0)
    try:
        return av.open(
            file,
            mode="r",
            # The timestamps that genpts makes up are wrong where H.264 or HEVC reorders frames.
            container_options={"format_whitelist": formats, "fflags": "-genpts"},
            options={"max_pixels": str(MAX_PIXELS)},  # Opening a file may already decode frames.
            metadata_errors="ignore",
        )
    except av.FFmpegError as error:
        raise UnknownFormat(f"is damaged or not {noun} ({error.strerror})") from error


def tags(stream: av.VideoStream | av.AudioStream) -> dict[str, str]:
    return {name.upper(): value for name, value in stream.metadata.items()}


def decoding_time(packet: Packet) -> float | None:
    return None if packet.dts is None else float(packet.dts * packet.time_base)
