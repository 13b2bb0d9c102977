"""The encode stage on 720p clips in a store with latency, in turns with the baseline.

Loading the models is left out on both sides, and so is warming up: the product's trials of its fast paths,
and the baseline's first clip.
"""

import statistics
import time
from unittest import mock

import torch

from benchmarks import baseline
from benchmarks.bucket import LATENCY
from benchmarks.rows import Row
from benchmarks.subjects import FOR_CACHING, job_on_a_bucket
from vft.protocol.stages import Stage, Verdict
from vft_trainer.encoding.encoders import Encoders
from vft_trainer.stages import encode

_CLIPS = 10
_ROUNDS = {"cpu": 5, "cuda": 1}
_BASELINE_CLIPS = {"cpu": 9, "cuda": 2}


def measure(folder, name):
    subject, rounds = FOR_CACHING[name], []
    with job_on_a_bucket(folder, subject, _CLIPS) as (job, bucket):
        if subject.device == "cpu" and not _has_bf16_instructions():
            job = job.but(data={"vaePrecision": "fp32", "textPrecision": "fp32"})
        for _ in range(_ROUNDS[subject.device]):
            job.run(until=Stage.ENCODE)
            bucket.latency = LATENCY
            ours, waited = _encode_stage(job)
            our_peak = _gigabytes_at_the_peak(subject)
            theirs = baseline.seconds_a_clip(job, subject.device, _BASELINE_CLIPS[subject.device])
            rounds.append((theirs / ours, theirs, ours, waited, our_peak, _gigabytes_at_the_peak(subject)))
            bucket.latency = 0
            for key in [key for key in bucket.objects if "/latents/" in key or "/texts/" in key]:
                del bucket.objects[key]
    ratio, theirs, ours, waited, our_peak, their_peak = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{theirs:.2f} s a clip against {ours:.2f} s"
    goal = subject.goal or 1.2
    yield Row(f"Caching with {subject.name}, over the baseline", ratio, "x", detail, at_least=goal)
    yield Row("  the encoder waits", 100 * waited, "%", at_most=10)
    if subject.device == "cuda":
        yield Row("  peak memory", our_peak, "GB", f"baseline {their_peak:.1f}")


def _has_bf16_instructions():
    """Without them torch emulates bf16, and the part would take hours."""
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() and torch.cpu._is_avx512_bf16_supported()


def _encode_stage(job):
    """Its seconds a clip, and the share of its time that the encoder waited."""
    start_up = []

    def off_the_clock(function):
        def timed(*args, **kwargs):
            since = time.monotonic()
            result = function(*args, **kwargs)
            start_up.append(time.monotonic() - since)
            return result

        return timed

    loaders = {name: off_the_clock(getattr(Encoders, name)) for name in ("_pipeline", "_choose_fast_paths")}
    with mock.patch.multiple(Encoders, **loaders), mock.patch.object(encode, "log") as log:
        start = time.monotonic()
        outcome = job.stage(Stage.ENCODE)
        seconds = time.monotonic() - start - sum(start_up)
    assert outcome.verdict is Verdict.COMPLETE, outcome.message
    _, worked, waited = log.info.call_args.args
    return seconds / _CLIPS, waited / (worked + waited)


def _gigabytes_at_the_peak(subject):
    if subject.device != "cuda":
        return 0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak / 1e9
