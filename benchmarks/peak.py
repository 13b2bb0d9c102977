"""A process's resident memory, as Linux counts it."""

import re
from pathlib import Path


def peak_bytes(process="self"):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1])


def reset_peak():
    """Gives what is resident now."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()
