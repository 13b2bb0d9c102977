"""The models that are measured, with random weights, and a job for each on a bucket of 720p clips."""

import contextlib
import gc
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import diffusers
import numpy as np
import torch
import transformers

from benchmarks.bucket import serve_bucket
from tests.harness import toys
from tests.harness.footage import write_clip
from tests.harness.jobs import Job
from tests.harness.released import COG_15, WAN_SMALL
from tests.harness.toy_pipelines import WIDTH
from vft.launch.machine import free_port
from vft_trainer.commands.toy.model import toy_pipeline
from vft_trainer.runtime import torchrun
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import run_stage

_SOURCE_FPS = 24


def _text(encoder=transformers.T5EncoderModel):
    """Of the real width, but one layer deep: a caption costs under 1% of what a clip does."""
    tokenizer = toy_pipeline().tokenizer
    config = encoder.config_class(vocab_size=len(tokenizer), d_model=4096, d_ff=64, num_layers=1, num_heads=1)
    return {"tokenizer": tokenizer, "text_encoder": encoder(config)}


def cogvideox(**denoiser):
    return diffusers.CogVideoXPipeline(
        vae=diffusers.AutoencoderKLCogVideoX(),
        transformer=diffusers.CogVideoXTransformer3DModel(**COG_15.denoiser | denoiser),
        scheduler=diffusers.CogVideoXDDIMScheduler(prediction_type="v_prediction"),
        **_text(),
    )


def wan(**denoiser):
    return diffusers.WanPipeline(
        vae=diffusers.AutoencoderKLWan(),
        transformer=diffusers.WanTransformer3DModel(**WAN_SMALL | denoiser),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **_text(transformers.UMT5EncoderModel),
    )


def large_wan():
    """Wan 14B, whose denoiser is made in bf16, since it would take 57 GB in fp32."""
    torch.set_default_dtype(torch.bfloat16)
    denoiser = diffusers.WanTransformer3DModel()
    torch.set_default_dtype(torch.float32)
    return diffusers.WanPipeline(**wan(**_ONE_BLOCK).components | {"transformer": denoiser})


def ltx(**denoiser):
    return diffusers.LTXPipeline(
        vae=diffusers.AutoencoderKLLTXVideo(),
        transformer=diffusers.LTXVideoTransformer3DModel(**denoiser),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **_text(),
    )


def small(**denoiser):
    """CogVideoX 1.5's denoiser, narrow and shallow, on the toy's encoders."""
    sizes = {"num_layers": 4, "num_attention_heads": 4, "attention_head_dim": 64, "max_text_seq_length": 226}
    return toy_pipeline(**COG_15.denoiser | sizes | denoiser)


def small_wan():
    """A sixth as wide as Wan 1.3B's denoiser, and shallow, on the toy's encoders."""
    return toys.wan(num_layers=4, num_attention_heads=2, attention_head_dim=128, ffn_dim=8960 // 6)


def deep_wan():
    """Half as wide again, so that it can be deep enough for a choice block by block."""
    return toys.wan(num_layers=16, num_attention_heads=2, attention_head_dim=64, ffn_dim=8960 // 12)


def small_ltx():
    """An eighth as wide as LTX 2B's."""
    sizes = {"num_layers": 4, "num_attention_heads": 4, "attention_head_dim": 64, "cross_attention_dim": 256}
    denoiser = diffusers.LTXVideoTransformer3DModel(4, 4, caption_channels=WIDTH, **sizes)
    return diffusers.LTXPipeline(**toys.ltx().components | {"transformer": denoiser})


@dataclass(frozen=True)
class Subject:
    name: str
    build: Callable
    bucket: tuple[int, int, int]
    fps: int
    device: str = "cuda"
    goal: float | None = None
    """Its least speed over the baseline's, if that is not the part's usual one."""
    text_tokens: int | None = None
    """Keeps the released model's proportion of text to video, and so its share of cross-attention."""


_REAL_SIZE = {
    "cogvideox": Subject("CogVideoX 1.5", cogvideox, (81, 768, 1360), 16),
    "wan": Subject("Wan 1.3B", wan, (81, 480, 832), 16),
    "ltx": Subject("LTX 2B", ltx, (161, 512, 704), 25),
}
_ONE_BLOCK = {"num_layers": 1, "num_attention_heads": 1}
FOR_TRAINING = _REAL_SIZE | {
    "wan-14b": Subject("Wan 14B", large_wan, (81, 480, 832), 16),
    "small": Subject("small CogVideoX", small, (25, 512, 496), 8, "cpu"),
    "small-wan": Subject("small Wan", small_wan, (13, 512, 512), 8, "cpu", goal=1.1, text_tokens=64),
    "small-ltx": Subject("small LTX", small_ltx, (25, 256, 256), 8, "cpu", goal=1),
}
DEEP_WAN = Subject("deep Wan", deep_wan, (21, 512, 512), 8, "cpu", text_tokens=96)
FOR_CACHING = _REAL_SIZE | {
    "small": Subject("CogVideoX's VAE", partial(cogvideox, **_ONE_BLOCK), (9, 64, 112), 8, "cpu"),
    "small-wan": Subject("Wan's VAE", partial(wan, **_ONE_BLOCK), (9, 64, 112), 8, "cpu", goal=1.3),
    "small-ltx": Subject("LTX's VAE", partial(ltx, num_layers=1), (9, 128, 224), 8, "cpu"),
}


@contextlib.contextmanager
def job_on_a_bucket(folder, subject, clips):
    """Gives the job, whose stages all run in this process, and its bucket, which has no latency yet."""
    with torch.device(subject.device):
        pipeline = subject.build()
    torch.nn.Module.to(pipeline.transformer, torch.bfloat16)
    pipeline.save_pretrained(folder / "model")
    del pipeline
    gc.collect()
    torch.cuda.empty_cache()
    frames, height, width = subject.bucket
    clip = _clip_in_720p(folder, seconds=frames / subject.fps)
    with serve_bucket() as bucket:
        for number in range(clips):
            bucket.objects[f"clips/{number:03d}.mp4"] = clip
            bucket.objects[f"clips/{number:03d}.txt"] = f"a red disc {number}".encode()
        settings = {
            "model": {"source": str(folder / "model")},
            "data": {
                "source": "s3://bench/clips",
                "buckets": [{"frames": frames, "height": height, "width": width}],
                "fps": subject.fps,
                "textTokens": subject.text_tokens,
            },
            "train": {"steps": 1},
            "compute": {"gpusPerNode": int(subject.device == "cuda")},
            "storage": {"output": "s3://bench/output", "endpoint": bucket.endpoint},
        }
        yield Job(folder, settings, lambda _: SimpleNamespace(train=train_here)), bucket


def _clip_in_720p(folder, *, seconds):
    """A pan over a pattern of blocks."""
    count = int(seconds * _SOURCE_FPS) + 2
    blocks = np.random.default_rng(0).integers(0, 255, (45, 80 + count, 3), np.uint8)
    scene = blocks.repeat(16, axis=0).repeat(16, axis=1)
    frames = np.stack([scene[:, 3 * n : 3 * n + 1280] for n in range(count)])

    def as_usual(stream):
        stream.options = {"crf": "23", "preset": "veryfast"}

    return write_clip(folder / "clip.mp4", frames, rate=_SOURCE_FPS, prepare=as_usual).read_bytes()


def rank_environment(rank, size, port):
    place = {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": "0"}
    return place | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}


def train_here(request, _method_of=None):
    os.environ |= rank_environment(0, 1, port := free_port()) | {"NCCL_SOCKET_IFNAME": "lo"}
    _rendezvous = torchrun.listen_on_loopback(port)
    return run_stage(Pod(request, 0))
