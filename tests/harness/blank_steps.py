"""Takes steps on blank batches and zero weights, as rank 0 of a gang on the pretend GPU."""

import contextlib
import gc
import itertools
import os
from dataclasses import dataclass
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.harness.commands import in_new_process
from tests.harness.pretend_cuda.settings import Machine
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.fast_paths.compiler import graphs_compiled
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.engine.recompute_plan import RecomputePlan
from vft_trainer.methods import method_of
from vft_trainer.runtime.devices import claim_gpu
from vft_trainer.supervisor.environment import with_library_defaults


@dataclass(frozen=True)
class Steps:
    chosen: dict
    most_allocated: int
    most_reserved: int
    host_reads: int
    """In the last step."""
    pinned_copies: int
    """The host memory that the last step's copies from the GPU took."""
    attention_kernels: set
    cudnn_plans: int
    """Those that the steps added to the trials'."""
    graphs: int
    graph_breaks: int
    copied_to_save: int
    allocated_to_save: int
    """On the GPU."""
    operations: int | None
    """Those of the matrix products and attentions that the steps ran, if they were counted."""

    @property
    def plan(self):
        count = self.chosen["fasterBlocks"].split()[0]
        return RecomputePlan(self.chosen["recompute"], int(count) if count.isdigit() else 0)


class _Counter(TorchDispatchMode):
    """An attention's backward pass counts as two forward ones, as in the estimates."""

    operations = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if name in {"mm", "addmm", "bmm"}:
            self.operations += 2 * args[-2].numel() * args[-1].shape[-1]
        elif name.startswith("_scaled_dot_product"):
            is_backward = name.endswith("backward")
            query, key = args[1:3] if is_backward else args[:2]
            self.operations += (8 if is_backward else 4) * query.numel() * key.shape[-2]
        return operator(*args, **kwargs or {})


class _Zeros:
    def __contains__(self, name):
        return False

    def read(self, name, shape):
        return torch.zeros(()).expand(shape)


def take_steps(
    family, spec, buckets, *, caption_lengths=(None,), env=None, method_of=method_of, count=False, **machine
):
    """One for each bucket and length. Nothing large is computed, so the model may be of any size."""
    pretend = Machine(most_computed=1 << 16, has_peers=False, **machine).environment()
    place = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(spec.compute.ranks)}
    place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "DS_ACCELERATOR": "cuda"}
    with mock.patch.dict(os.environ, env or {}):
        as_launched = with_library_defaults(cores=1)
    return in_new_process(
        _take_steps,
        family,
        spec,
        buckets,
        caption_lengths,
        method_of,
        count,
        env=as_launched | pretend | place,
    )


def _take_steps(family, spec, buckets, caption_lengths, method_of, count):
    from tests.harness.pretend_cuda.operators import activity
    from vft_trainer.engine.builder import build_engines
    from vft_trainer.engine.deepspeed_engine import join_gang

    gang, train = join_gang(claim_gpu(0), spec.compute), spec.train
    selector = FastPathSelector(gang.device)
    method = method_of(family, train)
    engines = build_engines(method, spec, lambda _: _Zeros(), gang, selector)
    phases = method.phases(1)
    views = {name for phase in phases for name in phase.views}
    torch.cuda.reset_peak_memory_stats()
    activity.attention_calls.clear()
    plans = len(activity.cudnn_plans)
    counter = _Counter() if count else contextlib.nullcontext()
    for bucket, length in itertools.product(buckets, caption_lengths):
        shortened = spec.but(data=spec.data.but(text_tokens=length or spec.data.text_tokens))
        batch = blank_batch(family, shortened, bucket, train.micro_batch_size, torch.device("cpu"), views)
        activity.host_reads = activity.pinned_copies = 0
        passes = train.global_batch_size // train.micro_batch_size // gang.replicas
        with counter:
            result = engines.train(phases, [batch] * passes, 1e-4)
        assert result.gradient_norm is not None, "a skipped update would leave the optimizer's memory out"
    kernels = {kernel for kernel, _ in activity.attention_calls}
    peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    compiled = graphs_compiled(), torch._dynamo.utils.counters["graph_break"].total()
    copies = activity.host_reads, activity.pinned_copies
    attention = kernels, len(activity.cudnn_plans) - plans
    operations = counter.operations if count else None
    return Steps(
        selector.chosen, *peaks, *copies, *attention, *compiled, *_bytes_to_save(engines), operations
    )


def _bytes_to_save(engines):
    torch.cuda.reset_peak_memory_stats()
    pieces = engines.snapshot(engines.parts).pieces
    copied = sum(piece.nbytes for part in pieces.values() for piece in part.values())
    return copied, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


def peak_of(work):
    """The most bytes that the GPU holds while `work` is called."""
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated()
