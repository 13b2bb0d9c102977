"""Reads a video's sound, in step with its frames."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np
import numpy.typing as npt

from vft_trainer.decoding.demuxer import Demuxer
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.decoding.timeline import Timeline

Waveform = npt.NDArray[np.float32]
"""Two channels, and their samples."""

_LEAD_SECONDS = 1
"""Decoding starts so much earlier, since a codec's first frames after a seek are not yet right."""
_LEAST_GAP_SECONDS = 0.02
"""Timestamps are rounded, so only a larger step between two frames is taken for a gap."""


def silence(samples: int) -> Waveform:
    return np.zeros((2, samples), np.float32)


def decode(file: BinaryIO, start: float, samples: int, rate: int) -> Waveform:
    """What is heard from `start`, which counts from the first frame. Where there is no sound, zeros."""
    waveform = silence(samples)
    try:
        with contextlib.closing(Demuxer(file)) as demuxer:
            timeline = Timeline(demuxer)
            begins = start + (timeline.origin if timeline.has_presentation_times else 0)
            demuxer.rewind()
            if start > _LEAD_SECONDS and demuxer.container.streams.audio:
                demuxer.container.seek(int((begins - _LEAD_SECONDS) * av.time_base))
            for time, piece in _pieces(demuxer.container, rate):
                if (at := round((time - begins) * rate)) >= samples:
                    break
                part = piece[:, max(-at, 0) : samples - at]
                waveform[:, max(at, 0) : max(at, 0) + part.shape[1]] = part
    except av.FFmpegError as error:
        raise Rejected(f"has a damaged sound track ({error.strerror})") from error
    return waveform


def _pieces(container: av.container.InputContainer, rate: int) -> Iterator[tuple[float, Waveform]]:
    """The resampled sound with its times. One channel stays one, which a mix to two would make quieter."""
    if not isinstance(stream := container.streams.best("audio"), av.AudioStream):
        return
    resampler = av.AudioResampler("fltp", "mono" if stream.channels == 1 else "stereo", rate)
    now: float | None = None
    for frame in itertools.chain(container.decode(stream), [None]):
        stamped = frame.time if frame else None
        if stamped is not None and (now is None or abs(stamped - now) > _LEAST_GAP_SECONDS):
            now = stamped
        for resampled in resampler.resample(frame):
            yield now or 0.0, resampled.to_ndarray().astype(np.float32)
            now = (now or 0.0) + resampled.samples / rate
