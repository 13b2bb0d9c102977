"""Passes NCCL's warnings on. They go to the file from which a rank learns its transport, and nowhere else."""

import logging
import math
import time
from pathlib import Path

from vft_trainer.supervisor.diagnose import is_gpu_fault, is_out_of_gpu_memory

log = logging.getLogger(__name__)

_MOST_LINES = 200
"""A broken link can make it repeat itself without end."""
_RECENT_SECONDS = 60


class NcclLog:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = self._printed = 0
        self._out_of_memory_at = -math.inf
        self.gpu_fault: str | None = None

    def print_new_warnings(self) -> None:
        if not self._file.exists():
            return
        with self._file.open("rb") as file:
            file.seek(self._offset)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole_lines + newline)
        for line in whole_lines.decode(errors="replace").splitlines():
            if "NCCL WARN" in line:
                self._printed += 1
                if self._printed <= _MOST_LINES:
                    log.warning("%s", line)
                if is_out_of_gpu_memory(line):
                    self._out_of_memory_at = time.monotonic()
                if is_gpu_fault(line):
                    self.gpu_fault = line.partition("NCCL WARN ")[2]

    @property
    def has_just_run_out_of_memory(self) -> bool:
        return time.monotonic() - self._out_of_memory_at < _RECENT_SECONDS
