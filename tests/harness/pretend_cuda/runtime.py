"""The functions of torch.cuda that the trainer and its libraries call."""

import contextlib
import functools
import os
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import torch._dynamo  # It wraps some of the real functions as it is imported.

from tests.harness.pretend_cuda import errors
from tests.harness.pretend_cuda.native import library, usage
from tests.harness.pretend_cuda.operators import activity, is_computed
from tests.harness.pretend_cuda.settings import machine


@dataclass
class _Card:
    is_initialized: bool = False
    allowed_share: float = 1
    outside_torch: int = 600_000_000
    """At first, CUDA's context."""

    def initialize(self):
        if not self.is_initialized:
            code = machine().start_error if machine().visible() else errors.NO_DEVICE
            if reason := errors.WHILE_COUNTING_GPUS.get(code):
                raise RuntimeError(reason)
            settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")
            self.is_initialized, usage.expandable = True, "expandable_segments:True" in settings
            self.allow(1)

    def allow(self, share):
        self.initialize()
        self.allowed_share, total = share, machine().card_bytes
        usage.limit = min(int(share * total), total - self.outside_torch)

    def free_bytes(self):
        return machine().card_bytes - self.outside_torch - usage.reserved

    def allocate_outside_torch(self, size):
        """As NCCL does. What torch has cached is not given up for it."""
        if fits := size <= self.free_bytes():
            self.outside_torch += size
            self.allow(self.allowed_share)
        return fits


card = _Card()


def _ignored(*_, **__):
    """Everything is in order and has finished, so there is nothing to wait for."""


class Event:
    wait = synchronize = _ignored

    def __init__(self, enable_timing=False, **_):
        self._is_timed = enable_timing

    def record(self, stream=None):
        self._seconds = activity.seconds

    def query(self):
        return True

    def elapsed_time(self, end):
        if not self._is_timed:
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return 1000 * (end._seconds - self._seconds)


class Stream:
    __init__ = wait_stream = wait_event = synchronize = _ignored
    cuda_stream = 0

    def query(self):
        return True

    def record_event(self, event=None):
        return event or Event()


def _index(device):
    index = device if isinstance(device, int | None) else torch.device(device).index
    return library.current_device() if index is None else index


def _is_available():
    if reason := errors.WHILE_COUNTING_GPUS.get(machine().start_error):
        warnings.warn(f"CUDA initialization: {reason}", stacklevel=1)
    return bool(machine().visible()) and not reason


def _set_device(device):
    card.initialize()
    if code := machine().start_error:
        raise errors.accelerator_error(code)
    if _index(device) >= len(machine().visible()):
        raise torch.AcceleratorError("CUDA error: invalid device ordinal")
    library.set_device(_index(device))


class DeviceContext:
    def __init__(self, device):
        self.idx = _index(device)

    def __enter__(self):
        self._before = library.current_device()
        library.set_device(self.idx)

    def __exit__(self, *_):
        library.set_device(self._before)


def _properties(device=None):
    return SimpleNamespace(
        name=machine().card, total_memory=machine().card_bytes, major=9, minor=0, multi_processor_count=132
    )


def _reset_peaks(device=None):
    usage.most_allocated, usage.most_reserved = usage.allocated, usage.reserved


_real_pin_memory = torch.Tensor.pin_memory


def _pin_memory(tensor, *args):
    if (most := machine().most_pinned_bytes) is not None and tensor.nbytes > most:
        try:
            raise errors.accelerator_error(errors.OUT_OF_MEMORY)
        except torch.AcceleratorError as error:
            error.__traceback__ = None  # The real method is native, and leaves no frame of its own.
            raise
    # A copy would touch the pages of offloaded weights, which may be more than this machine has.
    return _real_pin_memory(tensor, *args) if is_computed([tensor]) else torch.empty_like(tensor)


_STREAM = Stream()
_FUNCTIONS = {
    "is_available": _is_available,
    "device_count": lambda: len(machine().visible()),
    "_lazy_init": card.initialize,
    "is_initialized": lambda: card.is_initialized,
    "current_device": library.current_device,
    "set_device": _set_device,
    "get_device_properties": _properties,
    "get_device_name": lambda device=None: machine().card,
    "get_device_capability": lambda device=None: (9, 0),
    "is_bf16_supported": lambda including_emulation=True: True,
    # Random numbers come from the CPU's generator.
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    **dict.fromkeys(["manual_seed", "manual_seed_all", "synchronize"], _ignored),
    "current_stream": lambda device=None: _STREAM,
    "default_stream": lambda device=None: _STREAM,
    "stream": lambda stream: contextlib.nullcontext(),
    "is_current_stream_capturing": lambda: False,
    "set_per_process_memory_fraction": lambda fraction, device=None: card.allow(fraction),
    "mem_get_info": lambda device=None: (card.free_bytes(), machine().card_bytes),
    "memory_allocated": lambda device=None: usage.allocated,
    "memory_reserved": lambda device=None: usage.reserved,
    "max_memory_allocated": lambda device=None: usage.most_allocated,
    "max_memory_reserved": lambda device=None: usage.most_reserved,
    "reset_peak_memory_stats": _reset_peaks,
    "memory_stats": lambda device=None: {},
    "empty_cache": library.empty_cache,
}


def _replace(module, name, function):
    """By a function of its own, under the old name: Dynamo keeps tables of them."""

    @functools.wraps(getattr(module, name))
    def replacement(*args, **kwargs):
        return function(*args, **kwargs)

    setattr(module, name, replacement)


def install():
    for name, function in _FUNCTIONS.items():
        _replace(torch.cuda, name, function)
    torch.cuda.Event, torch.cuda.Stream, torch.cuda.device = Event, Stream, DeviceContext
    for name in ("range_push", "range_pop"):
        _replace(torch.cuda.nvtx, name, _ignored)
    _replace(torch.cuda.nccl, "version", lambda: (2, 29, 7))
    torch.Tensor.record_stream = _ignored
    torch.Tensor.pin_memory = _pin_memory
