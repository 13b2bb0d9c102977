"""Passes NCCL's warnings on. They go to the file from which a rank learns its transport, and nowhere else."""

import logging
import math
import time
from pathlib import Path

from vft.common.cuda_errors import may_be_a_bug_or_a_bad_gpu, proves_a_bad_gpu
from vft_trainer.supervisor.out_of_memory import Memory, lacking_memory

log = logging.getLogger(__name__)

_MOST_LINES = 200
"""A broken link can make it repeat itself without end."""
_RECENT_SECONDS = 60


class NcclLog:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = self._printed = 0
        self._lacked: Memory | None = None
        self._lacked_at = -math.inf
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
                self._note(line.partition("NCCL WARN ")[2])

    @property
    def memory_just_lacked(self) -> Memory | None:
        return self._lacked if time.monotonic() - self._lacked_at < _RECENT_SECONDS else None

    def _note(self, warning: str) -> None:
        if memory := lacking_memory(warning):  # The last warning counts, since it names what was allocated.
            self._lacked, self._lacked_at = memory, time.monotonic()
        if proves_a_bad_gpu(warning) or (may_be_a_bug_or_a_bad_gpu(warning) and not self.gpu_fault):
            self.gpu_fault = warning
