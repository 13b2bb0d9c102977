"""The folder through which a pod's workers talk to its supervisor. torchrun passes nothing on."""

import os
from pathlib import Path

from vft import scratch
from vft.records import Record
from vft.stages import Outcome, Progress, StageRequest


class Mailbox:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    @classmethod
    def of(cls, request: StageRequest, index: int) -> "Mailbox":
        return cls(request.scratch / f"pod-{index}" / "mailbox")

    def reserve_outcomes(self, workers: int) -> None:
        """Sets room aside, so that a worker can still tell that the disk is full."""
        for worker in range(workers):
            scratch.reserve(self._folder / f".outcome-{worker}")

    def register(self, worker: int) -> None:
        self._put(f"pid-{worker}", str(os.getpid()))

    def pids(self) -> dict[int, int]:
        """Each worker's process id."""
        return {_worker(file): int(file.read_text()) for file in self._folder.glob("pid-*")}

    def fatal_log(self, worker: int) -> Path:
        """Where a worker's stacks go if native code ends it."""
        return self._folder / f"fatal-{worker}"

    def nccl_log(self, worker: int) -> Path:
        return self._folder / f"nccl-{worker}"

    def beat(self) -> None:
        (self._folder / "heartbeat").touch()

    def last_beat(self) -> float:
        return (self._folder / "heartbeat").stat().st_mtime

    def post_progress(self, progress: Progress) -> None:
        self._post("progress", progress)

    def progress(self) -> Progress | None:
        file = self._folder / "progress"
        return Progress.model_validate_json(file.read_bytes()) if file.exists() else None

    def post_outcome(self, worker: int, outcome: Outcome) -> None:
        self._post(f"outcome-{worker}", outcome)

    def outcomes(self) -> dict[int, Outcome]:
        """The outcome of each worker that has posted one."""
        files = self._folder.glob("outcome-*")
        return {_worker(file): Outcome.model_validate_json(file.read_bytes()) for file in files}

    def _post(self, name: str, record: Record) -> None:
        self._put(name, record.model_dump_json())

    def _put(self, name: str, text: str) -> None:
        draft = self._folder / f".{name}"
        scratch.write_in_place(draft, text)
        draft.replace(self._folder / name)


def _worker(file: Path) -> int:
    return int(file.name.rpartition("-")[2])
