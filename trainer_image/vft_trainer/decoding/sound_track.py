"""The track of a file that a player plays, and its decoded frames from any time on."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

import av
from av.stream import Disposition

from vft_trainer.decoding.demuxer import VIDEO_FORMATS, Demuxer, open_container
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.decoding.timeline import Timeline

Packet: TypeAlias = "av.Packet[av.AudioStream]"

_FORMATS = f"{VIDEO_FORMATS},aac,ac3,aiff,caf,eac3,flac,mp3,ogg,w64,wav"
_LEAD_SECONDS = 1
"""Decoding starts so much earlier, since a codec's first frames after a seek are not yet right."""
_PARTIAL_PACKETS = 4
"""So many packets may be undecodable where a recording starts, or where a seek lands."""


class SoundTrack:
    """A file's sound track. The methods take the file's own timestamps, in seconds."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.picture = _timeline(file)
        """The timeline of the file's video, if it has one."""
        self._is_unread = True
        self._open()

    def origin(self) -> float:
        """When the first frame is shown. In a file without a picture, when the sound starts."""
        if self.picture:
            return self.picture.origin
        first = next(self._decoded(self.packets_from_start(), needed_from=0), None)
        return (first and first.time) or 0.0

    def frames_from(self, time: float) -> Iterator[av.AudioFrame]:
        """The frames from before that time. A seek may land too late, so it is tried ever further back."""
        origin = self.origin()
        lead = _LEAD_SECONDS
        # A packet of a DVD's PCM may start in the middle of a sample, and all that follows is then noise.
        can_seek = self.stream and self.stream.codec_context.name != "pcm_dvd"
        while can_seek and lead < time - origin:
            frames = self._decoded(self._packets_near(time - lead), needed_from=time)
            first = next(frames, None)
            if first and first.time is not None and first.time <= time - _LEAD_SECONDS / 4:
                return itertools.chain([first], frames)
            lead *= 2
        return self._decoded(self.packets_from_start(), needed_from=time)

    def packets_from_start(self) -> Iterator[Packet]:
        self._rewind()
        return self.container.demux(self.stream) if self.stream else iter(())

    def close(self) -> None:
        self.container.close()

    def _packets_near(self, time: float) -> Iterator[Packet]:
        self._rewind()
        assert self.stream
        try:
            self.container.seek(int(time * av.time_base))
        except av.FFmpegError:  # Some demuxers refuse a time that is past their index.
            return iter(())
        packets = self.container.demux(self.stream)
        if self.container.format.name != "mpeg":
            return packets
        # A program stream resumes with the rest of a frame, which takes the next frame's timestamp.
        return itertools.dropwhile(lambda packet: packet.pos is None, itertools.islice(packets, 1, None))

    def _decoded(self, packets: Iterator[Packet], *, needed_from: float) -> Iterator[av.AudioFrame]:
        """Passes over damage that comes before it is needed, and over a last packet that breaks off."""
        damage = None
        time = needed_from
        for number, packet in enumerate(packets):
            if damage and packet.size:
                raise damage
            time = time if packet.pts is None else float(packet.pts * packet.time_base)
            try:
                yield from packet.decode()
            except av.FFmpegError as error:
                if number >= _PARTIAL_PACKETS and time >= needed_from:
                    damage = error

    def _rewind(self) -> None:
        """Opens the file anew, since no seek is sure to reach the first packet or to reset the decoder."""
        if not self._is_unread:
            self.close()
            self._open()
        self._is_unread = False

    def _open(self) -> None:
        self.container = open_container(self._file, _FORMATS, "a sound file")
        self.stream = _played_stream(self.container)


def _timeline(file: BinaryIO) -> Timeline | None:
    with contextlib.suppress(Rejected), contextlib.closing(Demuxer(file)) as demuxer:
        return Timeline(demuxer)
    return None


def _played_stream(container: av.container.InputContainer) -> av.AudioStream | None:
    """The track that the ffmpeg program would choose: a default one, the most channels, then the first."""
    decodable = [stream for stream in container.streams.audio if stream.codec_context is not None]
    if container.streams.audio and not decodable:
        raise Rejected("has a sound codec that FFmpeg cannot decode")
    # A transport stream may announce a track that it does not carry, which then has no channels.
    return max(
        (stream for stream in decodable if stream.channels),
        key=lambda stream: (bool(stream.disposition & Disposition.default), stream.channels),
        default=None,
    )
