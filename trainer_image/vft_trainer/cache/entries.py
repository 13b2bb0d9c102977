"""A cache entry is a safetensors file whose `sha256` tensor covers the others and its key."""

import contextlib
import hashlib
import json

import safetensors.torch
import torch
from safetensors import SafetensorError

from vft.common.errors import Stale
from vft.runs.record_files import check_version
from vft.store import Missing, Store
from vft_trainer.families.part import Tensors

_FORMAT_VERSION = 1


class DamagedEntry(Stale):
    """An entry failed its checksum, and has been removed."""


def add_entry(cache: Store, key: str, tensors: Tensors) -> bool:
    """Writes an entry. False if another encoder was first, whose entry a run may be training on."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with_checksum = tensors | {"sha256": _checksum(key, tensors)}
    return cache.create(
        key, safetensors.torch.save(with_checksum, metadata={"formatVersion": str(_FORMAT_VERSION)})
    )


def read_entry(cache: Store, key: str) -> tuple[Tensors, bytes]:
    """An entry's tensors and its file. It removes a damaged one, so that the next scan has it encoded."""
    try:
        content = cache.read(key)
    except Missing as error:
        raise Stale(f"the cache entry {cache.url(key)} has gone") from error
    check_version(_format_version(content), _FORMAT_VERSION, cache.url(key))
    with contextlib.suppress(SafetensorError):
        tensors = safetensors.torch.load(content)
        if "sha256" in tensors and torch.equal(tensors.pop("sha256"), _checksum(key, tensors)):
            return tensors, content
    cache.delete(key)
    raise DamagedEntry(f"the cache entry {cache.url(key)} was damaged")


def _format_version(content: bytes) -> int | None:
    """The version in the header, read by hand since safetensors gives metadata only for files."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return int(header["__metadata__"]["formatVersion"])
    return None


def _checksum(key: str, tensors: Tensors) -> torch.Tensor:
    checksum = hashlib.sha256(key.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        checksum.update(tensor.flatten().view(torch.uint8).numpy().data)
    return torch.tensor(list(checksum.digest()), dtype=torch.uint8)
