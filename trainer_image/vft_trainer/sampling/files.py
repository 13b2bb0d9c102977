"""A sample as a file that any browser shows."""

import io
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image

from vft_trainer.decoding import marks
from vft_trainer.decoding.audio import Waveform
from vft_trainer.decoding.media_info import Pixels

_PREVIEW_SIDE = 320


@dataclass(frozen=True)
class Sound:
    waveform: Waveform
    rate: int


@dataclass(frozen=True)
class Sample:
    frames: Pixels
    sound: Sound | None = None


def extension_for(frames: int) -> str:
    return ".mp4" if frames > 1 else ".png"


def full_size(sample: Sample, fps: float) -> tuple[str, bytes]:
    """The file's extension and its content."""
    frames = sample.frames
    content = _video(frames, fps, sample.sound, quality=16) if len(frames) > 1 else _picture(frames, "PNG")
    return extension_for(len(frames)), content


def preview(sample: Sample, fps: float) -> tuple[str, bytes]:
    """The extension and content of a copy that is small enough for the report to hold a hundred."""
    frames = sample.frames
    scale = _PREVIEW_SIDE / max(frames.shape[1:3])
    height, width = (max(round(side * scale / 2), 1) * 2 for side in frames.shape[1:3])
    small = np.stack([np.asarray(Image.fromarray(frame).resize((width, height))) for frame in frames])
    if len(frames) > 1:
        return ".mp4", _video(small, fps, sample.sound, quality=26)
    return ".jpg", _picture(small, "JPEG")


def _picture(frames: Pixels, kind: str) -> bytes:
    Image.fromarray(frames[0]).save(content := io.BytesIO(), kind, quality=85, exif=marks.exif(marks.SAMPLE))
    return content.getvalue()


def _video(frames: Pixels, fps: float, sound: Sound | None, *, quality: int) -> bytes:
    with av.open(content := io.BytesIO(), "w", format="mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        # x264's macroblock tree reads uninitialised memory on some CPUs, so alike samples would differ.
        stream = container.add_stream("libx264", rate=rate, options={"crf": str(quality), "mbtree": "0"})
        stream.height, stream.width = frames.shape[1:3]
        codec = stream.codec_context  # Untagged, its colours would be each player's guess.
        codec.pix_fmt = "yuv420p"
        codec.color_range = ColorRange.MPEG
        codec.colorspace = Colorspace.ITU709
        codec.color_primaries = ColorPrimaries.BT709
        codec.color_trc = ColorTrc.IEC61966_2_1
        if sound:
            track = container.add_stream("aac", rate=sound.rate, layout="stereo")
            samples = av.AudioFrame.from_ndarray(np.ascontiguousarray(sound.waveform), "fltp", "stereo")
            samples.sample_rate = sound.rate
            samples.pts = 0
            container.mux([*track.encode(samples), *track.encode()])
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            converted = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
            container.mux(stream.encode(converted))
        container.mux(stream.encode())
    return content.getvalue() + marks.mp4_box(marks.SAMPLE)
