"""Settings that torch, Arrow and the Hub's client read only from the environment, and only as they start."""

import os

_MOST_COMPILER_WORKERS = 8
"""Each is a process with torch in it. Left alone, every rank would start one for each core of the node."""
_CHOSEN_VARIABLE = "VFT_CHOSEN_THREADS"
"""Lists the thread counts that we chose, so that a child process does not take them for the user's wish."""


def with_library_defaults(cores: int) -> dict[str, str]:
    """This process's environment, for one that may use so many cores. What the user has set stays."""
    inherited = os.environ.get(_CHOSEN_VARIABLE, "").split()
    users = {name: value for name, value in os.environ.items() if f"{name}={value}" not in inherited}
    threads = {
        # Left alone, torchrun gives each rank one thread, and torch takes one for each core of the node.
        "OMP_NUM_THREADS": str(cores),
        "TORCHINDUCTOR_COMPILE_THREADS": str(min(cores, _MOST_COMPILER_WORKERS)),
    }
    chosen = " ".join(f"{name}={count}" for name, count in threads.items() if name not in users)
    defaults = threads | {
        "ARROW_DEFAULT_MEMORY_POOL": "system",  # Its own would keep what it has freed from Python's use.
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    if "PYTORCH_ALLOC_CONF" not in os.environ:  # Its other name.
        # With segments of fixed sizes, what one bucket's tensors leave free is of little use to another's.
        defaults["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    return defaults | users | {_CHOSEN_VARIABLE: chosen}
