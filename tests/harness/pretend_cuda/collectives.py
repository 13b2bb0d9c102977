"""A group that asks for NCCL gets gloo, with NCCL's demands, its log and its need for memory."""

import functools
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.harness.pretend_cuda.errors import abort_as_the_watchdog
from tests.harness.pretend_cuda.operators import activity, is_computed, on_cpu
from tests.harness.pretend_cuda.runtime import Event, card
from tests.harness.pretend_cuda.settings import machine

_COLLECTIVES = [
    *("all_reduce", "reduce", "broadcast", "all_to_all_single"),
    *("all_gather", "all_gather_into_tensor", "reduce_scatter", "reduce_scatter_tensor"),
]
_real = {name: getattr(dist, name) for name in ("init_process_group", "new_group", "get_backend", "barrier")}
_nccl_groups = set()


def _log(level, text):
    if (file := os.environ.get("NCCL_DEBUG_FILE")) and os.environ.get("NCCL_DEBUG") in {"INFO", level}:
        with Path(file).open("a") as log:
            print(f"node:{os.getpid()}:{os.getpid()} [0] NCCL {level} {text}", file=log)


@functools.cache
def _connect():
    """NCCL does this in its first collective, and not when the group is made."""
    _log("INFO", "Using network Socket")
    if not card.allocate_outside_torch(machine().nccl_bytes):
        _log("WARN", "Cuda failure 2 'out of memory'")
        raise dist.DistBackendError(
            "NCCL error in: NCCLUtils.cpp:94, unhandled cuda error (run with NCCL_DEBUG=INFO for details)\n"
            "ncclUnhandledCudaError: Call to CUDA function failed.\n"
            "Last error:\nCuda failure 2 'out of memory'"
        )


def _init_process_group(backend, *, device_id=None, **options):
    if machine().has_peers:
        _real["init_process_group"]("gloo", **options)
    else:
        _real["init_process_group"](
            "fake", store=FakeStore(), rank=0, world_size=int(os.environ["WORLD_SIZE"])
        )
    if backend == "nccl":
        _nccl_groups.add(dist.group.WORLD)


def _new_group(*args, backend=None, **options):
    group = _real["new_group"](*args, **options)
    if (backend or _get_backend()) == "nccl":
        _nccl_groups.add(group)
    return group


def _get_backend(group=None):
    return "nccl" if (group or dist.group.WORLD) in _nccl_groups else _real["get_backend"](group)


def _check(name, tensor):
    if not tensor.is_cuda:
        raise RuntimeError(f"{name}: No backend type associated with device type cpu")
    if tensor.device.index != int(os.environ["LOCAL_RANK"]):
        raise dist.DistBackendError(f"{name}: Duplicate GPU detected, {tensor.device} is another rank's")
    if not torch._prims_common.is_non_overlapping_and_dense_or_false(tensor):
        raise ValueError(f"{name}: Tensors must be contiguous")


def _as_nccl(collective):
    @functools.wraps(collective)
    def run(*args, **kwargs):
        values = tree_leaves((args, kwargs))
        tensors = [each for each in values if isinstance(each, torch.Tensor)]
        group = next((each for each in values if isinstance(each, dist.ProcessGroup)), None)
        if _get_backend(group) == "nccl":
            for tensor in tensors:
                _check(collective.__name__, tensor)
            _connect()
            if code := machine().sticky_errors.get(f"gpu {machine().visible()[tensors[0].device.index]}"):
                abort_as_the_watchdog(code, dist.get_rank())
            activity.spend(moved=10 * tensors[0].nbytes)
            if not (machine().has_peers and is_computed(tensors)):
                return Event()
        args, kwargs = tree_map_only(torch.Tensor, on_cpu, (args, kwargs))
        return collective(*args, **kwargs)

    return run


def install():
    dist.init_process_group, dist.new_group, dist.get_backend = _init_process_group, _new_group, _get_backend
    dist.barrier = lambda group=None, **_: _real["barrier"](group)
    for name in _COLLECTIVES:
        setattr(dist, name, _as_nccl(getattr(dist, name)))
