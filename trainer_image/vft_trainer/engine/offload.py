"""`recompute: offload`: keeps the blocks' inputs in host memory until the backward pass needs them."""

import weakref
from collections.abc import Hashable

import torch

_PIECE_BYTES = 1 << 24
"""torch rounds each allocation of pinned memory up to a power of two, so a tensor is held in such pieces."""


class _SavedInput:
    """A tensor on the host, which comes back with its own strides, since compiled code depends on them."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.storage = weakref.ref(tensor.untyped_storage())
        self._device = tensor.device
        self._layout = tensor.shape, tensor.stride()
        self._on_device: torch.Tensor | None = None
        span = 1 + sum((size - 1) * stride for size, stride in zip(*self._layout, strict=True))
        values = tensor.detach().as_strided((span if tensor.numel() else 0,), (1,))
        self._pieces = [
            torch.empty(len(piece), dtype=piece.dtype, pin_memory=piece.is_cuda).copy_(piece)
            for piece in values.split(_PIECE_BYTES // tensor.element_size())
        ]

    def keep_on_device(self, tensor: torch.Tensor) -> None:
        self._on_device = tensor.detach()
        self._pieces = []

    def restored(self) -> torch.Tensor:
        if self._on_device is not None:
            return self._on_device
        lengths = [len(piece) for piece in self._pieces]
        values = torch.empty(sum(lengths), dtype=self._pieces[0].dtype, device=self._device)
        for target, piece in zip(values.split(lengths), self._pieces, strict=True):
            target.copy_(piece, non_blocking=True)
        return values.as_strided(*self._layout)


class InputOffloader:
    """Offloads what is saved, except an input that several blocks share, such as the caption."""

    def __init__(self) -> None:
        self._saved = weakref.WeakValueDictionary[Hashable, _SavedInput]()

    def offloading(self) -> torch.autograd.graph.saved_tensors_hooks:
        return torch.autograd.graph.saved_tensors_hooks(self._save, _SavedInput.restored)

    def _save(self, tensor: torch.Tensor) -> _SavedInput:
        view = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        saved = self._saved.get(view)
        # A later tensor can have the address of one that has been freed.
        if saved and saved.storage() is tensor.untyped_storage():
            saved.keep_on_device(tensor)
        else:
            saved = self._saved[view] = _SavedInput(tensor)
        return saved
