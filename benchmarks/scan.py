"""The scan stage at scale, against a store with latency."""

# ruff: noqa: PT008 (a Mock would keep every call)

import hashlib
import itertools
import re
import subprocess
import sys
import time
from unittest import mock

import numpy as np

from benchmarks.bucket import LATENCY, serve_bucket
from benchmarks.rows import Row
from tests.harness.footage import write_clip
from tests.harness.jobs import Job
from vft.protocol.stages import Stage
from vft_trainer.commands.toy.model import toy_pipeline
from vft_trainer.decoding.media_info import MediaInfo
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families.cogvideox import CogVideoXTextEncoder
from vft_trainer.scanning import captions

FIRST_CLIPS, CLIPS, ROWS = 2000, 250_000, 1_000_000


def caption(name):
    """500 characters, which do not compress much better than prose."""
    digits = hashlib.shake_128(name.encode()).hexdigest(200)
    return " ".join(re.findall("....", digits))


def measured_scan(job, bucket):
    """In a new process, as in a pod: seconds, requests, and peak memory in MB."""
    bucket.latency, bucket.requests, start = LATENCY, 0, time.monotonic()
    command = [sys.executable, "-m", "benchmarks.one_scan", job.request(Stage.SCAN).model_dump_json()]
    megabytes = int(subprocess.check_output(command))
    bucket.latency = 0
    return {
        "seconds": round(time.monotonic() - start, 1),
        "requests": bucket.requests,
        "megabytes": megabytes,
    }


def add_clips(bucket, count, clip):
    text = caption("").encode()
    files = (((f"clips/{n:07d}.mp4", clip), (f"clips/{n:07d}.txt", text)) for n in range(count))
    bucket.objects.update(itertools.chain.from_iterable(files))


def first_scan(job, bucket, clip):
    add_clips(bucket, FIRST_CLIPS, clip)
    return measured_scan(job, bucket)


def repeated_scan(job, bucket, clip, count):
    """The scan before it is real but for reading each file, and empty objects stand for its entries."""
    add_clips(bucket, count, clip)
    with (
        mock.patch.object(MediaReader, "probe", new=lambda *_: MediaInfo(1280, 720, 2, 8)),
        mock.patch.object(captions, "read_caption", new=lambda _, file, **settings: caption(file.key)),
        mock.patch.object(CogVideoXTextEncoder, "count_tokens", new=lambda *_: 99),
    ):
        examples, _ = job.scan_dataset()
    keys = [f"vft-cache/{key}" for example in examples for key in (example.target.key, example.text_key)]
    bucket.objects.update(dict.fromkeys(keys, b""))
    assert job.stage(Stage.SCAN).plan.encode_pods == 0
    bucket.objects.update((key.replace(".", f"{other}."), b"") for key in keys for other in "ab")
    return measured_scan(job.elsewhere("again"), bucket)


def sparse_index(job, bucket, clip):
    text = caption("")
    rows = "".join(f'{n:07d}.mp4,"{text}",5.5,3.1,0.99,static,120,24,5\n' for n in range(ROWS))
    header = "video,caption,aesthetic score,motion score,consistency,camera motion,frame,fps,seconds\n"
    bucket.objects["clips/metadata.csv"] = (header + rows).encode()
    bucket.objects.update({f"clips/video/{n:07d}.mp4": clip for n in range(100)})
    figures = measured_scan(job.but(data={"maxMissingPercent": 100}), bucket)
    assert job.json("dataset/report.json")["missing"] == ROWS - 100
    return figures


def measure(folder):
    toy_pipeline().save_pretrained(folder / "model")
    blocks = np.random.default_rng(0).integers(0, 255, (16, 45, 80, 3), np.uint8)
    clip = write_clip(folder / "clip.mp4", blocks.repeat(16, axis=1).repeat(16, axis=2)).read_bytes()

    def figures(case, *more):
        with serve_bucket() as bucket:
            settings = {
                "model": {"source": str(folder / "model")},
                "data": {"source": "s3://bench/clips"},
                "train": {"steps": 1},
                "compute": {"gpusPerNode": 0},
                "storage": {"output": "s3://bench/output", "endpoint": bucket.endpoint},
            }
            return case(Job(folder, settings, None), bucket, clip, *more)

    first = figures(first_scan)
    yield Row("First scan, clips a second", FIRST_CLIPS / first["seconds"], detail=str(first))
    small, large = figures(repeated_scan, CLIPS // 10), figures(repeated_scan, CLIPS)
    again = f"Repeated scan of {CLIPS:,} clips"
    yield Row(f"{again}, clips a request", CLIPS / large["requests"], detail=str(large), at_least=150)
    yield Row(f"{again}, peak memory", large["megabytes"], "MB", at_most=1000)
    yield Row(f"{again}, over a tenth's", large["seconds"] / small["seconds"], "x", str(small), at_most=11)
    sparse = figures(sparse_index)
    yield Row(f"Scan of {ROWS:,} rows with 100 files", sparse["seconds"], "s", str(sparse), at_most=60)
