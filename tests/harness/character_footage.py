"""The folder of footage that the guides start from."""

from PIL import Image

from tests.harness.footage import shot, write_clip

_FPS = 16
_SCENES = ["on a quay", "in a kitchen", "in a park", "on a train", "in an office", "at a market"]


def write_stills(folder, count, *, height=32, width=32):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.fromarray(shot(number, 1, height=height, width=width)[0]).save(folder / f"{number}.jpg")
        (folder / f"{number}.txt").write_text(f"[trigger] smiles {_scene(number)}")


def write_videos(folder, numbers, *, frames, height=32, width=32, subject="[trigger]"):
    for number in numbers:
        pixels = shot(100 * frames + number, frames, height=height, width=width)
        caption, quickly = f"{subject} walks {_scene(number)}", {"preset": "ultrafast", "crf": "23"}
        write_clip(folder / f"{number}.mp4", pixels, rate=_FPS, caption=caption, options=quickly)


def _scene(number):
    return _SCENES[number % len(_SCENES)]
