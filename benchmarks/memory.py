"""Peaks of resident memory on a CPU: beside their estimates, and while ZeRO-3 loads a model."""

import os
import subprocess
import sys
from functools import partial

import torch

from benchmarks.peak import peak_bytes, reset_peak
from benchmarks.rows import Row
from benchmarks.subjects import Subject, job_on_a_bucket, rank_environment, small
from vft.machine import free_port
from vft.stages import Stage, StageRequest
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.builder import build_engine
from vft_trainer.engine.deepspeed_engine import join_gang
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families import family_of
from vft_trainer.models.weights import Weights
from vft_trainer.planning.memory_fit import USABLE, MemoryFit
from vft_trainer.runtime import torchrun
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
    request, port = job.request(Stage.TRAIN, pods=ranks), free_port()
    # With this threshold, malloc gives a tensor's pages back when it is freed.
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"} | ({"OMP_NUM_THREADS": "1"} if ranks > 1 else {})
    command = [sys.executable, "-m", __name__, request.model_dump_json(), str(steps)]
    processes = [
        subprocess.Popen(command, env=env | rank_environment(rank, ranks, port), stdout=subprocess.PIPE)
        for rank in range(ranks)
    ]
    peaks = [int(process.communicate()[0].split()[-1]) for process in processes]
    run = Pod(request, 0).run
    return MemoryFit(family_of(run.model), run.spec), run.spec, peaks


def _growth_of_this_rank(request, steps):
    rank, cpu = int(os.environ["RANK"]), torch.device("cpu")
    _rendezvous = torchrun.listen_on_loopback(int(os.environ["MASTER_PORT"])) if rank == 0 else None
    pod = Pod(request, rank)
    family, spec = family_of(pod.run.model), pod.run.spec
    gang, base = join_gang(cpu, spec.compute), Weights(pod.model.folder(family.config.denoiser_folder))
    family.denoiser.module_class()  # Its import is no part of the model's memory.
    before = reset_peak()
    engine = build_engine(family, spec, base, gang, FastPathSelector(cpu, gather=gang.gather))
    for _ in range(steps):
        engine.train([blank_batch(family, spec.data.text_tokens, spec.data.buckets[0], 1, cpu)], 1e-4)
    growth = peak_bytes() - before
    gang.barrier()
    return growth


if __name__ == "__main__":
    print(_growth_of_this_rank(StageRequest.model_validate_json(sys.argv[1]), int(sys.argv[2])))
