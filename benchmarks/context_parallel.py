"""Two one-thread ranks that share one example, beside one such rank alone."""

import json
import os
import sys
import time

from benchmarks.peak import peak_bytes, reset_peak
from benchmarks.ranks import engines_of_this_rank, run_ranks
from benchmarks.rows import Row
from benchmarks.subjects import FOR_TRAINING, job_on_a_bucket
from vft.protocol.stages import Stage, StageRequest

_ROUNDS, _STEPS = 2, 3
_TRAIN = {"globalBatchSize": 1, "precision": "fp32", "lora": {"rank": 16}, "recompute": "none"}


def measure(folder, name):
    subject = FOR_TRAINING[name]
    with job_on_a_bucket(folder, subject, clips=1) as (job, _):
        rounds = [[_figures(job, ranks) for ranks in (1, 2)] for _ in range(_ROUNDS)]
    (one, one_peak), (two, two_peak) = (
        map(min, zip(*each, strict=True)) for each in zip(*rounds, strict=True)
    )
    detail = f"{one:.2f} s a step against {two:.2f} s"
    yield Row(f"Two ranks on one example of {subject.name}", one / two, "x", detail, at_least=1.7)
    detail = f"{two_peak / 1e6:.0f} MB against {one_peak / 1e6:.0f} MB"
    yield Row("  a rank's activation memory", two_peak / one_peak, "x", detail, at_most=0.6)


def _figures(job, ranks):
    """The seconds of a step and the growth of memory in it, of the rank that has most."""
    job = job.but(train=_TRAIN, compute={"nodes": ranks}).run(until=Stage.ENCODE)
    request = job.request(Stage.TRAIN, pods=ranks).model_dump_json()
    # Returning each tensor's pages makes the peak true, but is slow, so time has a run of its own.
    seconds, _ = zip(*run_ranks(__name__, ranks, request, threads=1), strict=True)
    _, peaks = zip(*run_ranks(__name__, ranks, request, threads=1, frees_pages=True), strict=True)
    return max(seconds), max(peaks)


def _steps_of_this_rank(request):
    with engines_of_this_rank(request) as build:
        take_step = build()
        seconds = []
        for _ in range(2 if "MALLOC_MMAP_THRESHOLD_" in os.environ else 1 + _STEPS):
            before, start = reset_peak(), time.monotonic()
            take_step()
            seconds.append(time.monotonic() - start)
        return min(seconds), peak_bytes() - before


if __name__ == "__main__":
    print(json.dumps(_steps_of_this_rank(StageRequest.model_validate_json(sys.argv[1]))))
