"""A gang of new processes on this machine's CPU, for measures that need more than one rank."""

import contextlib
import json
import os
import subprocess
import sys

import torch

from benchmarks.subjects import rank_environment
from vft.launch.machine import free_port
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.builder import build_engines
from vft_trainer.engine.deepspeed_engine import join_gang
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.families import family_of
from vft_trainer.methods import method_of
from vft_trainer.models.weights import Weights
from vft_trainer.runtime import torchrun
from vft_trainer.stages.pod import Pod


def run_ranks(module, ranks, *arguments, threads=None, frees_pages=False):
    """Runs the module as each rank, and gives the JSON that each prints last."""
    env, port = dict(os.environ), free_port()
    if threads:
        env["OMP_NUM_THREADS"] = str(threads)
    if frees_pages:  # With this threshold, malloc gives a tensor's pages back when it is freed.
        env["MALLOC_MMAP_THRESHOLD_"] = "65536"
    command = [sys.executable, "-m", module, *arguments]
    processes = [
        subprocess.Popen(command, env=env | rank_environment(rank, ranks, port), stdout=subprocess.PIPE)
        for rank in range(ranks)
    ]
    return [json.loads(process.communicate()[0].splitlines()[-1]) for process in processes]


@contextlib.contextmanager
def engines_of_this_rank(request):
    """Gives a function that builds the engines, and returns one that takes a step on a blank batch."""
    rank, cpu = int(os.environ["RANK"]), torch.device("cpu")
    _rendezvous = torchrun.listen_on_loopback(int(os.environ["MASTER_PORT"])) if rank == 0 else None
    pod = Pod(request, rank)
    family, spec = family_of(pod.run.model), pod.run.spec
    gang, base = join_gang(cpu, spec.compute), Weights(pod.model.folder(pod.run.model.denoiser))
    family.denoiser.module_class()  # Its import is no part of the model's memory.

    def build():
        method, selector = method_of(family, spec.train), FastPathSelector(cpu, gather=gang.gather)
        engines, (phase,) = build_engines(method, spec, lambda _: base, gang, selector), method.phases(1)
        batch = blank_batch(family, spec, spec.data.buckets[0], 1, cpu, phase.views)
        return lambda: engines.train([phase], [batch], 1e-4)

    yield build
    gang.barrier()
