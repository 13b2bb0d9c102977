"""Counts GPUs by asking the driver's own library, as torch does, for machines without nvidia-smi."""

import ctypes
import subprocess
import sys

_SUCCESS = 0


def gpu_count() -> int:
    """Counts in a process of its own, because CUDA cannot be stopped again in a process that started it."""
    answer = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, check=False)
    return int(answer.stdout.split()[-1]) if answer.returncode == 0 else 0


def _ask_the_driver() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    if driver.cuInit(0) != _SUCCESS or driver.cuDeviceGetCount(ctypes.byref(count)) != _SUCCESS:
        return 0
    return count.value


if __name__ == "__main__":
    print(_ask_the_driver())
