import io
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.harness.footage import (
    numbered,
    numbers_of,
    plain,
    write_clip,
    write_clip_that_overstates_its_length,
    write_clip_with_longer_sound,
)
from vft.spec import Bucket
from vft_trainer.decoding import video
from vft_trainer.decoding.media_info import Rejected, frames_within, too_short


def probe(path):
    return video.probe(io.BytesIO(path.read_bytes()))


def decode(path, frames, fps=8, start=0):
    return video.decode(io.BytesIO(path.read_bytes()), Bucket(frames=frames, height=64, width=64), fps, start)


def test_the_harness_writes_b_frames(tmp_path):
    with av.open(write_clip(tmp_path / "a.mp4", plain((9, 9, 9)))) as container:
        times = [packet.pts for packet in container.demux() if packet.size]
    assert times != sorted(times)


@pytest.mark.parametrize(
    ("name", "codec", "b_frames", "revision"),
    [
        ("a.mp4", "libx264", 3, 1),
        ("a.mkv", "libx264", 3, 1),
        ("a.flv", "libx264", 3, 1),
        ("a.ts", "libx264", 3, 1),
        ("a.h264", "libx264", 3, 1),
        ("a.avi", "mpeg4", 2, 1),
        ("a.avi", "libx264", 0, 1),
        ("a.avi", "libx264", 3, 2),
        ("a.wmv", "libx264", 3, 2),
        ("a.mpg", "mpeg2video", 2, 2),
    ],
)
def test_reordered_frames_come_in_order_from_any_start(tmp_path, name, codec, b_frames, revision):
    clip = write_clip(tmp_path / name, numbered(60), codec=codec, b_frames=b_frames, rate=25)
    for first in range(0, 56, 5):
        assert numbers_of(decode(clip, 5, 25, first / 25)) == list(range(first, first + 5))
    assert (probe(clip).seconds, probe(clip).revision) == (pytest.approx(2.4), revision)


def test_a_frame_that_an_avi_dropped_is_filled_by_the_one_before(tmp_path):
    times = [0, 0.125, 0.25, 0.75, 0.875, 1, 1.125]
    clip = write_clip(tmp_path / "a.avi", numbered(7), times=times, b_frames=0)
    assert numbers_of(decode(clip, 9)) == [0, 1, 2, 2, 2, 2, 3, 4, 5]
    assert probe(clip).revision == 2


def write_packed_bitstream(path, frames):
    """As DivX does: a B-frame shares the packet before it, and leaves one byte in its place."""
    source = write_clip(path.with_stem("unpacked"), frames, codec="mpeg4", b_frames=1)
    with av.open(source) as unpacked, av.open(path, "w") as packed:
        stream = packed.add_stream_from_template(unpacked.streams.video[0])
        stream.time_base = Fraction(1, 8)
        chunks = []
        for chunk in (bytes(packet) for packet in unpacked.demux() if packet.size):
            header, start_code, picture = chunk.partition(b"\0\0\1\xb6")
            if picture[0] >> 6 == 2:
                chunks[-1:] = [chunks[-1] + chunk, b"\x7f"]
            else:
                chunks.append(header + (header and b"\0\0\1\xb2DivX503b1393p") + start_code + picture)
        for number, chunk in enumerate(chunks):
            packet = av.Packet(chunk)
            packet.stream = stream
            packet.time_base = Fraction(1, 8)
            packet.pts = packet.dts = number
            packet.is_keyframe = b"DivX" in chunk
            packed.mux(packet)
    return path


def remuxed(source, path):
    with av.open(source) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in (packet for packet in old.demux() if packet.size):
            packet.stream = stream
            packet.pts = packet.dts
            new.mux(packet)
    return path


@pytest.mark.parametrize("container", ["avi", "mp4"])
def test_a_packed_bitstream_comes_in_order_from_any_start(tmp_path, container):
    clip = write_packed_bitstream(tmp_path / "a.avi", numbered(41))
    if container == "mp4":  # The copy also takes the one-byte packet after a keyframe for another.
        clip = remuxed(clip, tmp_path / "a.mp4")
    assert probe(clip).revision == 2
    for first in range(36):
        assert numbers_of(decode(clip, 5, start=first / 8)) == list(range(first, first + 5))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.mpg", "a.wmv"])
def test_a_window_late_in_a_film_reads_little_of_it(tmp_path, name):
    class Counting(io.BytesIO):
        bytes_read = 0

        def read(self, size=-1):
            content = super().read(size)
            self.bytes_read += len(content)
            return content

    film = np.tile(numbered(256, grain=60), (12, 1, 1, 1))
    content = write_clip(tmp_path / name, film, codec="mpeg4", rate=25).read_bytes()
    file = Counting(content)
    seen = video.decode(file, Bucket(frames=5, height=64, width=64), 25, (10 * 256 + 7) / 25)
    assert numbers_of(seen) == [7, 8, 9, 10, 11]
    assert file.bytes_read < len(content) / 4


def test_recordings_that_were_joined_byte_for_byte_are_refused(tmp_path):
    clip = write_clip(tmp_path / "a.ts", numbered(16))
    clip.write_bytes(2 * clip.read_bytes())
    with pytest.raises(Rejected, match=r"has timestamps that start again after 1\.9 s; remux it"):
        decode(clip, 25)


def test_the_video_streams_own_length_counts_where_the_header_has_it(tmp_path):
    write_clip_with_longer_sound(tmp_path / "tagged.mkv", frames=12)
    write_clip_that_overstates_its_length(tmp_path / "untagged.mkv", frames=12)
    assert probe(tmp_path / "tagged.mkv").seconds == 1.5
    assert probe(tmp_path / "untagged.mkv").seconds == pytest.approx(10)
    assert decode(tmp_path / "untagged.mkv", 17).seconds == 1.5


@pytest.mark.parametrize(("frames", "rate"), [(121, 24), (161, 32)])
def test_a_clip_is_long_enough_when_its_last_needed_frame_is_on_screen(tmp_path, frames, rate):
    clip = write_clip(tmp_path / "a.mp4", numbered(frames), rate=rate)
    assert frames_within(probe(clip).seconds, 16) == 81
    assert numbers_of(decode(clip, 81, 16))[-1] == frames - 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("frames", "rate"), [(24, 24), (25, 24), (17, 16), (31, Fraction(30000, 1001))])
@pytest.mark.parametrize("start", [0, 0.3, 0.5])
def test_the_header_promises_exactly_the_frames_that_come(tmp_path, name, frames, rate, start):
    clip = write_clip(tmp_path / name, numbered(frames), rate=rate)
    promised = frames_within(probe(clip).seconds - start, 16)
    assert len(decode(clip, promised, 16, start)) == promised
    assert frames_within(decode(clip, promised + 1, 16, start).seconds - start, 16) == promised


@pytest.mark.parametrize(
    ("seconds", "fps", "needed", "message"),
    [
        (0.5, 8, 9, "lasts 0.5 s, which gives 4 frames at 8 fps; 9 frames need 1.1 s"),
        (4.16, 24, 101, "lasts 4.16 s, which gives 100 frames at 24 fps; 101 frames need 4.21 s"),
        (0, 8, 9, "starts after the end of its video"),
    ],
)
def test_a_short_clips_two_lengths_never_read_alike(seconds, fps, needed, message):
    assert str(too_short(seconds, fps, needed)) == message
