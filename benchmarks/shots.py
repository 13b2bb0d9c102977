"""Finding shots and measuring a film, beside only decoding it. Both have one core."""

import os
import time

import av
import numpy as np

from benchmarks.rows import Row
from tests.harness.footage import shot
from vft_trainer.decoding import analyzer

_SHOTS, _FRAMES = 6, 50


def measure(folder):
    grain = (
        np.random.default_rng(0).integers(0, 20, (_FRAMES, 360, 640, 1), np.uint8).repeat(3, 1).repeat(3, 2)
    )
    parts = [
        shot(seed, _FRAMES, height=1080, width=1920, speed=4) // 10 * 9 + grain for seed in range(_SHOTS)
    ]
    film = folder / "film.mp4"
    with av.open(film, "w") as container:  # At a streaming service's rate. A higher one would flatter us.
        stream = container.add_stream(
            "libx264", 25, {"preset": "veryfast"}, width=1920, height=1080, bit_rate=6_000_000
        )
        for pixels in np.concatenate(parts):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    def decode():
        with av.open(film) as container:
            assert sum(1 for _ in container.decode(video=0)) == _SHOTS * _FRAMES

    def analyze():
        with film.open("rb") as file:
            assert len(analyzer.of_video(file).shots) == _SHOTS

    plain, ours = np.min([[_seconds(decode), _seconds(analyze)] for _ in range(3)], axis=0).tolist()
    detail = f"{ours:.2f} s against {plain:.2f} s, at {film.stat().st_size * 8 / 12e6:.1f} Mbit/s"
    yield Row("Finding shots and measuring, over decoding", ours / plain, "x", detail, at_most=1.5)


def _seconds(work):
    since = time.perf_counter()
    work()
    return time.perf_counter() - since
