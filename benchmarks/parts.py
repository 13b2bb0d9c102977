"""What can be measured."""

import importlib
import tempfile
from pathlib import Path

# Each is a module, and what its `measure` takes after a scratch folder.
ON_A_CPU = {
    "training": ("training", "small"),
    "caching": ("caching", "small"),
    "checkpoint": ("checkpoint",),
    "memory": ("memory",),
    "operator": ("many_runs",),
}
ON_A_GPU = {
    f"{work}-{subject}": (work, subject)
    for subject in ("cogvideox", "wan", "ltx")
    for work in ("training", "caching")
}
PARTS = ON_A_CPU | ON_A_GPU | {"scan": ("scan",)}


def measure(module, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return list(importlib.import_module(f"benchmarks.{module}").measure(Path(folder), *arguments))
