"""A tiny model of each variant, with its data and the tests' own ways in and out of its layout."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import diffusers
import numpy as np
from PIL import Image

from tests.harness.footage import add_sound, frames_of, tone, write_clip
from tests.harness.toy_ltx import ltx_23, ltx_25
from tests.harness.toy_pipelines import cogvideox_i2v, hunyuan, longcat, ltx, ltx2, modelscope, qwen, wan
from vft_trainer.commands.toy.model import toy_pipeline


@dataclass(frozen=True)
class Layout:
    """Between batch, channels, frames, height and width, and what the pipeline calls `latents`."""

    pack: Callable = lambda pipeline, latents: latents
    unpack: Callable = lambda pipeline, latents, shape: latents


FRAMES_FIRST = Layout(lambda _, x: x.transpose(1, 2), lambda _, x, shape: x.transpose(1, 2))
TOKENS = Layout(lambda p, x: p._pack_latents(x), lambda p, x, shape: p._unpack_latents(x, *shape[2:]))
SQUARES = Layout(
    lambda p, x: p._pack_latents(x[:, :, 0], *x.shape[:2], *x.shape[3:]),
    lambda p, x, shape: p._unpack_latents(
        x[:, : shape[3] * shape[4] // 4], 8 * shape[3], 8 * shape[4], 8
    ).reshape(shape),
)


def with_references(clips, count=1):
    """Each clip's own first frame, turned. Any further one has a shape of its own."""
    (clips / "control").mkdir(exist_ok=True)
    for clip in clips.glob("*.mp4"):
        picture = Image.fromarray(frames_of(clip)[0])
        for number in range(count):
            picture.rotate(180).resize((32, 32 + 64 * number)).save(
                clips / f"control/{clip.stem}_{number}.png"
            )


def with_control(clips):
    with_references(clips, 2)
    (clips / "control").rename(clips / "references")
    (clips / "control_masks").mkdir()
    for clip in clips.glob("*.mp4"):
        write_clip(clips / "control" / clip.name, 255 - frames_of(clip), caption=None)
        Image.fromarray(np.tril(np.full((32, 32), 255, np.uint8), 8)).save(
            clips / f"control_masks/{clip.stem}.png"
        )


def with_sound(clips):
    for clip, hertz in zip(sorted(clips.glob("*.mp4")), (300, 3000), strict=False):
        add_sound(clip, tone(hertz, seconds=9 / 8))


def with_small_pictures(monkeypatch):
    """The editing pipelines bring each picture to a megapixel, which is too much for hundreds of steps."""
    for name, area in {
        "qwenimage.pipeline_qwenimage_edit": 1200,
        "qwenimage.pipeline_qwenimage_edit_plus": 1200,
        "longcat_image.pipeline_longcat_image_edit": 32 * 32,
    }.items():
        module = importlib.import_module(f"diffusers.pipelines.{name}")
        stock = module.calculate_dimensions
        monkeypatch.setattr(
            module, "calculate_dimensions", lambda _, ratio, stock=stock, area=area: stock(area, ratio)
        )


@dataclass(frozen=True)
class Toy:
    build: Callable
    layout: Layout = field(default_factory=Layout)
    model: dict = field(default_factory=dict)
    bucket: tuple = (9, 32, 64)
    data: dict = field(default_factory=dict)
    add_to_clips: Callable = lambda clips: None


ROTARY = {"use_rotary_positional_embeddings": True}
V15 = {"patch_size_t": 2, "sample_height": 4, "sample_width": 8}
SHORT, I2V, STILL, SQUARE = {"textTokens": 16}, {"task": "imageToVideo"}, (1, 32, 64), (9, 32, 32)
LTX_095 = partial(ltx, "Lightricks/LTX-Video-0.9.5")
TI2V, A14B, A14B_I2V = (
    partial(wan, f"Wan-AI/Wan2.2-{each}-Diffusers") for each in ("TI2V-5B", "T2V-A14B", "I2V-A14B")
)
TOYS = {
    "CogVideoX 2B": Toy(toy_pipeline, FRAMES_FIRST),
    "CogVideoX 5B": Toy(partial(toy_pipeline, **ROTARY), FRAMES_FIRST),
    "CogVideoX 5B I2V": Toy(
        partial(cogvideox_i2v, use_learned_positional_embeddings=True), FRAMES_FIRST, bucket=SQUARE
    ),
    "CogVideoX 1.5": Toy(partial(toy_pipeline, **ROTARY, **V15), FRAMES_FIRST),
    "CogVideoX 1.5 I2V": Toy(
        partial(cogvideox_i2v, invert=True, ofs_embed_dim=32, **V15), FRAMES_FIRST, bucket=(9, 64, 32)
    ),
    "LTX": Toy(ltx, TOKENS, data=SHORT),
    "LTX I2V": Toy(partial(ltx, pipeline=diffusers.LTXImageToVideoPipeline), TOKENS),
    "LTX 0.9.5": Toy(LTX_095, TOKENS, data=SHORT),
    "LTX 0.9.5 I2V": Toy(LTX_095, TOKENS, model=I2V, data=SHORT),
    "LTX-2": Toy(ltx2, TOKENS, data=SHORT, add_to_clips=with_sound),
    "LTX-2 I2V": Toy(ltx2, TOKENS, model=I2V, data=SHORT, add_to_clips=with_sound),
    "LTX-2.3": Toy(ltx_23, TOKENS, data=SHORT, add_to_clips=with_sound),
    "LTX-2.5": Toy(ltx_25, TOKENS, data=SHORT, add_to_clips=with_sound),
    "LTX-2.5 I2V": Toy(ltx_25, TOKENS, model=I2V, data=SHORT, add_to_clips=with_sound),
    "Wan 2.1": Toy(wan, data=SHORT),
    "Wan 2.1 I2V": Toy(partial(wan, "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers")),
    "Wan FLF2V": Toy(partial(wan, "Wan-AI/Wan2.1-FLF2V-14B-720P-diffusers")),
    "Wan VACE": Toy(partial(wan, "Wan-AI/Wan2.1-VACE-14B-diffusers"), data=SHORT, add_to_clips=with_control),
    "Wan TI2V": Toy(TI2V),
    "Wan TI2V I2V": Toy(TI2V, model=I2V, data=SHORT),
    "Wan A14B high": Toy(A14B, model={"expert": "highNoise"}, data=SHORT),
    "Wan A14B I2V low": Toy(A14B_I2V, model={"expert": "lowNoise"}, data=SHORT),
    "Wan A14B FLF2V high": Toy(
        A14B_I2V, model={"expert": "highNoise", "task": "firstLastFrameToVideo"}, data=SHORT
    ),
    "HunyuanVideo 1.5": Toy(partial(hunyuan, "t2v")),
    "HunyuanVideo 1.5 I2V": Toy(partial(hunyuan, "i2v"), bucket=SQUARE),
    "Qwen-Image": Toy(qwen, SQUARES, bucket=STILL),
    "Qwen-Image-Edit": Toy(
        partial(qwen, "Qwen/Qwen-Image-Edit"), SQUARES, bucket=(1, 32, 32), add_to_clips=with_references
    ),
    "Qwen-Image-Edit Plus": Toy(
        partial(qwen, "Qwen/Qwen-Image-Edit-2511"),
        SQUARES,
        bucket=(1, 32, 32),
        add_to_clips=partial(with_references, count=2),
    ),
    "LongCat-Image": Toy(longcat, SQUARES, bucket=STILL),
    "LongCat-Image-Edit": Toy(
        partial(longcat, "meituan-longcat/LongCat-Image-Edit"),
        SQUARES,
        bucket=(1, 32, 32),
        add_to_clips=with_references,
    ),
    "ModelScope": Toy(modelscope, bucket=(3, 32, 32)),
}
ONE_OF_EACH = [
    "CogVideoX 1.5",
    "LTX",
    "LTX-2",
    "Wan 2.1",
    "HunyuanVideo 1.5",
    "Qwen-Image",
    "LongCat-Image",
    "ModelScope",
]
"""Of the families that need nothing but a caption."""
