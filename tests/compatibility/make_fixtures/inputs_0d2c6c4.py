"""Writes the models and clips of the second release's fixtures into the folder that is its argument.

It runs with that release on its path, so these imports are the release's modules and not today's.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.harness.captioners import save_toy_captioner
from tests.harness.footage import shot, write_clip
from tests.harness.toys import TOYS
from vft_trainer.commands.toy.clips import moving_shapes, write_dataset


def write_model(folder, toy):
    """Each tensor repeats its first values, or the model would not compress to a size that belongs in git."""
    torch.manual_seed(0)
    pipeline = TOYS[toy].build()
    for part, model in pipeline.components.items():
        for weight in model.parameters() if isinstance(model, torch.nn.Module) else ():
            if part != "vae" or weight.numel() > 512:
                weight.data = weight.data.flatten()[torch.arange(weight.numel()) % 67].view(weight.shape)
    pipeline.save_pretrained(folder / "model")


def write_shapes(folder, shifts):
    """Two clips for each shift, which makes them other files."""
    for shift in shifts:
        clips = {f"{text} {shift}": np.roll(clip, shift, axis=1) for text, clip in moving_shapes().items()}
        write_dataset(folder, clips)


def write_sets(folder):
    write_shapes(folder / "clips", range(2))
    for clip in sorted((folder / "clips").glob("*.mp4"))[1:]:
        mask = np.tril(np.full((32, 32), 255, np.uint8))
        Image.fromarray(mask).save(clip.with_name(f"{clip.stem}-masklabel.png"))
    (folder / "stills").mkdir()
    for number, frame in enumerate(moving_shapes()["a blue disc falls down"][:3]):
        Image.fromarray(frame).save(folder / f"stills/{number}.png")
        (folder / f"stills/{number}.txt").write_text("a blue disc")
    for number in range(2):
        frames = shot(number, 30, height=32, width=64)
        write_clip(
            folder / f"takes/{number}.mp4", frames, caption="a pan", options={"crf": "20", "qmax": "40"}
        )


def write_films(folder):
    """Two films of two shots each, between black bars and without captions."""
    for number in range(2):
        frames = np.concatenate([shot(2 * number + index, height=48) for index in range(2)])
        letterboxed = np.pad(frames, [(0, 0), (8, 8), (0, 0), (0, 0)])
        write_clip(folder / f"{number}.mp4", letterboxed, caption=None, options={"crf": "20", "qmax": "40"})


fixtures = Path(sys.argv[1])

write_model(fixtures / "interrupted/bucket", "CogVideoX 5B")
write_sets(fixtures / "interrupted/bucket")

write_model(fixtures / "fork", "Wan 2.1")
write_shapes(fixtures / "fork/clips", range(1))
write_shapes(fixtures / "fork/more-clips", range(1, 5))

write_model(fixtures / "experts", "Wan A14B I2V low")
write_shapes(fixtures / "experts/clips", range(2))

write_model(fixtures / "footage", "Wan 2.1")
write_films(fixtures / "footage/clips")
save_toy_captioner(fixtures / "footage/captioner")

for name, toy in {"hunyuan-video": "HunyuanVideo 1.5", "qwen-image": "Qwen-Image"}.items():
    write_model(fixtures / name, toy)
    write_shapes(fixtures / name / "clips", range(2))
