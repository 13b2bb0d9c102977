"""What can be measured."""

import importlib
import tempfile
from pathlib import Path

from vft_trainer.runtime.library_logging import hide_progress_bars

# Each is a module, and what its `measure` takes after a scratch folder.
ON_A_CPU = {
    "training": ("training", "small"),
    "training-small-wan": ("training", "small-wan"),
    "training-small-ltx": ("training", "small-ltx"),
    "caching": ("caching", "small"),
    "caching-small-wan": ("caching", "small-wan"),
    "caching-small-ltx": ("caching", "small-ltx"),
    "recompute": ("recompute",),
    "context-parallel": ("context_parallel", "small-wan"),
    "options": ("options", "small-wan"),
    "shots": ("shots",),
    "near-duplicates": ("near_duplicates",),
    "fork-split": ("fork_split",),
    "scoring": ("scoring",),
    "checkpoint": ("checkpoint",),
    "memory": ("memory",),
    "restart": ("restart",),
    "operator": ("many_runs",),
    "operator-sweeps": ("many_sweeps",),
    "list": ("run_list",),
    "ui": ("ui_screens",),
    "ui-footage": ("footage_screen",),
}
ON_A_GPU = {
    f"{work}-{subject}": (work, subject)
    for subject in ("cogvideox", "wan", "ltx")
    for work in ("training", "caching")
} | {"training-wan-14b": ("training", "wan-14b"), "options-wan": ("options", "wan")}
PARTS = ON_A_CPU | ON_A_GPU | {"scan": ("scan",)}


def measure(module, *arguments):
    hide_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        return list(importlib.import_module(f"benchmarks.{module}").measure(Path(folder), *arguments))
