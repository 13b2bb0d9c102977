"""Writes safetensors files whose bytes follow from their tensors and their header alone."""

import hashlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import safetensors.torch

from vft_trainer.families.part import Tensors

_HASH = "modelspec.hash_sha256"
_OF_EVERY_FILE = {"format": "pt", _HASH: "0x" + "0" * 64}
_LENGTH_BYTES = 8
_PIECE_BYTES = 8 << 20


def serialized(tensors: Tensors, header: Mapping[str, str]) -> bytes:
    content = io.BytesIO(safetensors.torch.save(_contiguous(tensors), {**header, **_OF_EVERY_FILE}))
    _settle_header(content)
    return content.getvalue()


def write_weights(path: Path, tensors: Tensors, header: Mapping[str, str]) -> None:
    safetensors.torch.save_file(_contiguous(tensors), path, {**header, **_OF_EVERY_FILE})
    with path.open("r+b") as file:
        _settle_header(file)


def _contiguous(tensors: Tensors) -> Tensors:
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


def _settle_header(file: BinaryIO) -> None:
    """Sorts the metadata, which safetensors writes in a new order each time, and fills in the data's hash.

    Neither changes the header's length, so the tensors stay where they are.
    """
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    header = json.loads(file.read(length))
    digest = hashlib.sha256()
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    metadata = header["__metadata__"] | {_HASH: f"0x{digest.hexdigest()}"}
    header["__metadata__"] = dict(sorted(metadata.items()))
    settled = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode().ljust(length)
    assert len(settled) == length
    file.seek(_LENGTH_BYTES)
    file.write(settled)
