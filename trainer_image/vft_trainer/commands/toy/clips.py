"""Clips of moving shapes."""

from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from vft_trainer.commands.toy.model import FPS, FRAMES, SIDE
from vft_trainer.decoding.media_info import Pixels


def moving_shapes() -> dict[str, Pixels]:
    """Two clips, by their captions."""
    square, disc = ([Image.new("RGB", (SIDE, SIDE), "#202028") for _ in range(FRAMES)] for _ in range(2))
    for frame in range(FRAMES):
        near = 2 + 2 * frame
        ImageDraw.Draw(square[frame]).rectangle((near, 10, near + 11, 21), fill="#f03828")
        ImageDraw.Draw(disc[frame]).ellipse((9, near - 1, 22, near + 12), fill="#38a0f8")
    return {"a red square slides right": np.array(square), "a blue disc falls down": np.array(disc)}


def write_dataset(folder: Path, clips: dict[str, Pixels]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for caption, frames in clips.items():
        file = folder / f"{caption.replace(' ', '-')}.mp4"
        file.with_suffix(".txt").write_text(caption, encoding="utf-8")
        with av.open(file, "w") as container:
            stream = container.add_stream("libx264", rate=FPS, options={"crf": "4"})
            stream.height, stream.width = frames.shape[1:3]
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
