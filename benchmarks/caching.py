"""The encode stage on 720p clips in a store with latency, beside the baseline. Both load their models."""

import time
from unittest import mock

import torch

from benchmarks import baseline
from benchmarks.bucket import LATENCY
from benchmarks.rows import Row
from benchmarks.subjects import FOR_CACHING, job_on_a_bucket
from vft.stages import Stage, Verdict
from vft_trainer.stages import encode

_CLIPS = {"cpu": 48, "cuda": 8}


def measure(folder, name):
    subject = FOR_CACHING[name]
    device, count = torch.device(subject.device), _CLIPS[subject.device]
    on_gpu, names = device.type == "cuda", [f"{number:03d}" for number in range(count)]

    def timed(work):
        """Seconds a clip, and the peak memory of a GPU."""
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        bucket.latency, start = LATENCY, time.monotonic()
        work()
        bucket.latency = 0
        return (time.monotonic() - start) / count, on_gpu and torch.cuda.max_memory_allocated() / 1e9

    def stage():
        outcome = job.stage(Stage.ENCODE)
        assert outcome.verdict is Verdict.COMPLETE, outcome.message

    with job_on_a_bucket(folder, subject, count) as (job, bucket):
        job.run(until=Stage.ENCODE)
        # Each side runs once beforehand, so that neither is timed while it compiles or picks its kernels.
        stage()
        for key in [key for key in bucket.objects if "/latents/" in key or "/texts/" in key]:
            del bucket.objects[key]
        job.run(until=Stage.ENCODE)
        with mock.patch.object(encode, "log") as log:
            ours, our_peak = timed(stage)
        _, worked, waited = log.info.call_args.args
        baseline.fill_cache(job, device, names[:1])
        theirs, their_peak = timed(lambda: baseline.fill_cache(job, device, names))

    detail = f"{theirs:.2f} s a clip against {ours:.2f} s"
    yield Row(f"Caching with {subject.name}, over the baseline", theirs / ours, "x", detail, at_least=1.2)
    yield Row("  the encoder waits", 100 * waited / (worked + waited), "%", at_most=10)
    if on_gpu:
        yield Row("  peak memory", our_peak, "GB", f"baseline {their_peak:.1f}")
