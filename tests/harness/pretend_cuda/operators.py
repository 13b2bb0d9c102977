"""Gives each of torch's operators a "cuda" kernel, which is as strict about devices as a real one."""

import collections
import functools
import itertools
import math
import warnings
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tests.harness.pretend_cuda.native import library
from tests.harness.pretend_cuda.settings import machine

aten = torch.ops.aten
kernels = torch.library.Library("aten", "IMPL")

_IN_DEVICE_CPP = {"empty.memory_format", "empty_strided"}
# They have one kernel for all devices, which would call cuDNN, or save more than CUDA's own does.
_ALSO_REPLACED = {"convolution", "convolution_backward", "native_group_norm", "native_layer_norm"}
_CHANGING_ONLY_METADATA = {aten.set_, aten.resize_, aten.is_set_to}
_TAKING_INDICES_FROM_THE_HOST = {aten.index, aten.index_put_, aten._index_put_impl_}
_MATRIX_PRODUCTS = {aten.mm, aten.addmm, aten.bmm}
_OPERATIONS_A_SECOND, _BYTES_A_SECOND = 6e14, 3e12
"""Made up, like the clock that they drive."""


@dataclass
class Activity:
    """What this process has had the device do."""

    seconds: float = 0
    """The clock that events read. It follows the sizes of the work, so that timed choices are repeatable."""
    host_reads: int = 0
    """Each would make the host wait for the GPU."""
    attention_calls: collections.Counter = field(default_factory=collections.Counter)
    """By kernel and key length."""
    cudnn_plans: dict = field(default_factory=dict)
    """Each would take about a second to make."""
    pinned_copies: int = 0
    """The pinned bytes that the copies to the host would take, each rounded up to a power of two."""

    def spend(self, *, operations=0, moved=0, on=""):
        slowness = machine().slowness
        seconds = operations / _OPERATIONS_A_SECOND + moved / _BYTES_A_SECOND
        self.seconds += seconds * slowness.get(on, 1) * slowness.get(this_gpu(), 1)


activity = Activity()


def this_gpu():
    return f"gpu {machine().visible()[library.current_device()]}"


def on_cpu(tensor):
    """The same memory, as the CPU's kernels and gloo can take it."""
    if not tensor.is_cuda:
        return tensor
    if tensor.is_conj():
        return on_cpu(tensor.conj()).conj()
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.pretend_cuda.cpu_alias.default(tensor)


def is_computed(tensors):
    return all(tensor.numel() <= machine().most_computed for tensor in tensors)


def _broadcasts_to_a_large_result(operator, tensors):
    if torch.Tag.pointwise not in operator.tags:
        return False
    sizes = itertools.zip_longest(*(reversed(tensor.shape) for tensor in tensors), fillvalue=1)
    return math.prod(map(max, sizes)) > machine().most_computed


def _like(tensor, device):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _copy(target, source, non_blocking=False):
    if not target.is_cuda:
        activity.host_reads += 1
        activity.pinned_copies += 1 << (target.nbytes - 1).bit_length()
    activity.spend(moved=2 * target.nbytes)
    if is_computed([target]):
        on_cpu(target).copy_(on_cpu(source))
    return target


def _common_device(operator, tensors, kwargs):
    """A single number may come from the host, but not as a fused optimizer's count of steps."""
    if operator.overloadpacket in _TAKING_INDICES_FROM_THE_HOST:
        tensors = [tensors[0], *(each for each in tensors if each.is_cuda)]
    is_fused = operator.__name__.startswith("_fused_adam")
    devices = {each.device for each in tensors if each.is_cuda or each.dim() or is_fused}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found {devices}")
    return kwargs.get("device") or devices.pop()


def _account(operator, tensors):
    activity.host_reads += operator is aten._local_scalar_dense.default
    if operator.overloadpacket in _MATRIX_PRODUCTS:
        *_, left, right = tensors[: 2 + (operator.overloadpacket is aten.addmm)]
        activity.spend(operations=2 * left.numel() * right.shape[-1])
    is_channels_last = operator.overloadpacket is aten.convolution and not tensors[1].is_contiguous()
    activity.spend(moved=sum(each.nbytes for each in tensors), on="channels-last" if is_channels_last else "")


def _elsewhere(operator, arguments, device):
    """The result of the CPU's or the meta device's kernel, and our tensors by the ids of their stand-ins."""
    originals = {}

    def moved(value):
        if isinstance(value, torch.device):
            return torch.device(device)
        if not isinstance(value, torch.Tensor):
            return value
        stand_in = (
            _like(value, device) if device == "meta" and (value.is_cuda or value.dim()) else on_cpu(value)
        )
        originals[id(stand_in)] = value, stand_in
        return stand_in

    args, kwargs = tree_map(moved, arguments)
    return operator(*args, **kwargs), originals


_known_shapes = {}


def _shapes_only(operator, arguments):
    """Remembered, since meta kernels are slow and a model's blocks are alike."""
    if operator is aten.index.Tensor:  # The shape depends on a mask's values.
        (tensor, indices), kwargs = arguments
        places = [
            on_cpu(i).nonzero().unbind(1) if i is not None and i.dtype == torch.bool else [i] for i in indices
        ]
        arguments = (tensor, [each for some in places for each in some]), kwargs
    if operator._schema.is_mutable:
        return _elsewhere(operator, arguments, "meta")
    described = tree_map_only(torch.Tensor, lambda each: (each.shape, each.stride(), each.dtype), arguments)
    if (key := (operator, repr(described))) not in _known_shapes:
        _known_shapes[key] = _elsewhere(operator, arguments, "meta")[0]
    return _known_shapes[key], {}


def _run(operator, *args, **kwargs):
    if operator is aten.remainder.Tensor and not torch.is_tensor(args[1]):  # torch has unwrapped the number.
        operator = aten.remainder.Scalar
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    device = _common_device(operator, tensors, kwargs)
    _account(operator, tensors)
    if is_computed(tensors) and not _broadcasts_to_a_large_result(operator, tensors):
        results, originals = _elsewhere(operator, (args, kwargs), "cpu")
    else:
        results, originals = _shapes_only(operator, (args, kwargs))

    def returned(result):
        target, _ = originals.get(id(result), (None, None))
        if target is not None and target.shape == result.shape:  # It was written in place.
            return target
        target = _like(result, device) if target is None else target.resize_(result.shape)
        if not result.is_meta:
            is_wrong = operator.overloadpacket in _MATRIX_PRODUCTS and this_gpu() in machine().miscalculates
            on_cpu(target).copy_(result * 1.25 if is_wrong else result)
        return target

    return tree_map_only(torch.Tensor, returned, results)


def _needs_a_kernel(name):
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{name}")
    return name not in _IN_DEVICE_CPP and (has("CPU") or name in _ALSO_REPLACED)


def install():
    names = [name[6:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
    with warnings.catch_warnings(action="ignore"):  # Of each kernel that is replaced.
        for name in filter(_needs_a_kernel, names):
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(aten, packet), overload or "default")
            if operator.is_view or operator.overloadpacket in _CHANGING_ONLY_METADATA:
                kernels.impl(name, functools.partial(operator.redispatch, cpu), "CUDA")
            else:
                kernels.impl(name, functools.partial(_run, operator), "CUDA")
        kernels.impl("copy_", _copy, "CUDA")
        kernels.impl("record_stream", lambda tensor, stream: None, "CUDA")
