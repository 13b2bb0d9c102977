"""A step under a memory limit one byte below what `recompute: exceptAttention` needs, beside `all`.

The plan comes from the search that a GPU uses. A CPU has no allocator to ask, so live tensors are counted.
"""

import functools
import os
import time
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.rows import Row
from benchmarks.subjects import DEEP_WAN, job_on_a_bucket, rank_environment
from tests.harness.reference import CPU, parts_of
from vft.launch.machine import free_port
from vft_trainer.engine.deepspeed_engine import join_gang
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.memory_trace import trace_memory
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import RecomputePlan, fastest_plan
from vft_trainer.runtime import torchrun
from vft_trainer.runtime.hardware import headroom_bytes
from vft_trainer.stages.train import base_weights

_ROUNDS = 4
_TRAIN = {"precision": "fp32", "lora": {"rank": 16}, "zero": {"stage": 0}}


class _LiveTensors(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.peak_bytes, self._storages = 0, weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self._storages.update(
            tensor.untyped_storage() for tensor in filter(torch.is_tensor, tree_leaves(result))
        )
        self.peak_bytes = max(self.peak_bytes, sum(storage.nbytes() for storage in self._storages))
        return result


def measure(folder):
    os.environ |= rank_environment(0, 1, port := free_port())
    _rendezvous = torchrun.listen_on_loopback(port)
    with job_on_a_bucket(folder, DEEP_WAN, clips=1) as (job, _):
        run = parts_of(job.but(train=_TRAIN).prepare())
        weights_of, gang = base_weights(run.pod, run.family).of_module, join_gang(CPU, run.spec.compute)
        engines = Engines(run.method.models(), run.spec, weights_of, gang, fused=True)
        (batches,) = run.batches.after(0)
    whole = RecomputePlan("all")
    recomputation = Recomputation([engines.first.model.blocks], whole)

    def step_seconds(plan):
        recomputation.plan, start = plan, time.monotonic()
        engines.train(run.method.phases(1), batches, 1e-4)
        return time.monotonic() - start

    @functools.cache
    def peak_bytes(plan):
        with _LiveTensors() as tensors:
            step_seconds(plan)
        return tensors.peak_bytes

    limit = peak_bytes(RecomputePlan("exceptAttention")) - 1
    model = trace_memory(run.method, run.spec, run.spec.data.buckets[0])
    plan = fastest_plan(model, lambda each: limit - peak_bytes(each), margin=headroom_bytes(limit))
    ours, theirs = map(
        min, zip(*((step_seconds(plan), step_seconds(whole)) for _ in range(_ROUNDS)), strict=True)
    )
    detail = f"{ours:.2f} s against {theirs:.2f} s, with recompute {plan} of {len(model.blocks)}"
    yield Row("A step just short of exceptAttention, over all", theirs / ours, "x", detail, at_least=1.1)
    detail = f"{peak_bytes(plan) / 1e6:.0f} MB of {limit / 1e6:.0f} MB"
    yield Row("  its memory, over the limit", peak_bytes(plan) / limit, "x", detail, at_most=1)
