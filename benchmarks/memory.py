"""Peaks of resident memory on a CPU: beside their estimates, and while ZeRO-3 loads a model."""

import sys
from functools import partial

from benchmarks.peak import peak_bytes, reset_peak
from benchmarks.ranks import engines_of_this_rank, run_ranks
from benchmarks.rows import Row
from benchmarks.subjects import Subject, job_on_a_bucket, small
from vft.protocol.stages import Stage, StageRequest
from vft_trainer.families import family_of
from vft_trainer.planning.memory_fit import USABLE, MemoryFit
from vft_trainer.stages.pod import Pod

_CASES = {
    "LoRA, nothing recomputed": (1, {"recompute": "none"}),
    "LoRA, all but attention": (1, {"recompute": "exceptAttention"}),
    "LoRA, all recomputed": (1, {"recompute": "all"}),
    "full, ZeRO-2 on 2 ranks": (2, {"recompute": "all", "mode": "full", "zero": {"stage": 2}}),
    "full, ZeRO-3 on 2 ranks": (2, {"recompute": "all", "mode": "full", "zero": {"stage": 3}}),
}
_LOADING_RANKS = 8


def measure(folder):
    with _job(folder / "training", layers=16, heads=12) as (job, _):
        for number, (name, (ranks, train)) in enumerate(_CASES.items()):
            fit, spec, peaks = _peaks(job.elsewhere(number), ranks, train, steps=2)
            memory = fit.memory(spec.train)
            estimate, found = memory.total - memory.runtime, max(peaks)
            detail = f"{estimate / 1e9:.2f} GB against {found / 1e9:.2f} GB"
            yield Row(f"Estimate over peak: {name}", estimate / found, "x", detail, at_least=USABLE)
    with _job(folder / "loading", layers=24, heads=32) as (job, _):
        fit, _, peaks = _peaks(job, _LOADING_RANKS, {"lora": {"rank": 4}, "zero": {"stage": 3}}, steps=0)
    detail = f"{sum(peaks) / 1e9:.2f} GB for a model of {fit.model.weights / 1e9:.2f} GB"
    copies = sum(peaks) / fit.model.weights
    yield Row(f"Copies of the model as {_LOADING_RANKS} ZeRO-3 ranks load it", copies, "", detail, at_most=2)


def _job(folder, *, layers, heads):
    build = partial(small, num_layers=layers, num_attention_heads=heads)
    return job_on_a_bucket(folder, Subject("", build, (25, 320, 320), 8, "cpu"), clips=1)


def _peaks(job, ranks, train, *, steps):
    job = job.but(train=train, compute={"nodes": ranks}).run(until=Stage.ENCODE)
    request = job.request(Stage.TRAIN, pods=ranks)
    arguments = request.model_dump_json(), str(steps)
    peaks = run_ranks(__name__, ranks, *arguments, threads=1 if ranks > 1 else None, frees_pages=True)
    run = Pod(request, 0).run
    return MemoryFit(family_of(run.model), run.spec), run.spec, peaks


def _growth_of_this_rank(request, steps):
    with engines_of_this_rank(request) as build:
        before = reset_peak()
        take_step = build()
        for _ in range(steps):
            take_step()
        return peak_bytes() - before


if __name__ == "__main__":
    print(_growth_of_this_rank(StageRequest.model_validate_json(sys.argv[1]), int(sys.argv[2])))
