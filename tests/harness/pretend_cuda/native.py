"""Builds device.cpp, once for each version of it and of torch, and loads it."""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import sys
import warnings
from pathlib import Path

from filelock import FileLock

from tests.harness.tools import CACHE


class Usage(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("limit", "expandable", "allocated", "most_allocated", "reserved", "most_reserved")
    ]


def _built():
    source, torch = (
        Path(__file__).with_name("device.cpp"),
        Path(importlib.util.find_spec("torch").origin).parent,
    )
    version = hashlib.sha256(source.read_bytes() + importlib.metadata.version("torch").encode()).hexdigest()
    target = CACHE / f"pretend-cuda-{version[:12]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            options = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib"]
            subprocess.run(["g++", *options, source, "-lc10", "-ltorch_cpu", f"-o{target}.draft"], check=True)
            Path(f"{target}.draft").rename(target)
    for name in ("libtorch_global_deps.so", "libc10.so", "libtorch_cpu.so"):
        ctypes.CDLL(torch / "lib" / name, ctypes.RTLD_GLOBAL)
    return target


assert "torch" not in sys.modules, "torch has already asked whether there is a GPU"
library = ctypes.CDLL(_built(), ctypes.RTLD_GLOBAL)
library.memory_usage.restype = ctypes.POINTER(Usage)
usage = library.memory_usage().contents


def install():
    import torch  # noqa: F401

    with warnings.catch_warnings(action="ignore"):
        library.take_over()
