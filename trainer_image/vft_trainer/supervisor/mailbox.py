"""The folder through which a pod's workers talk to its supervisor. torchrun passes nothing on."""

import os
from pathlib import Path

from vft.common import scratch
from vft.common.records import Record
from vft.protocol.stages import Outcome, Progress, StageRequest

LEAST_HANG_SECONDS = 30
"""No silence that is shorter is taken for a hang."""


class Pace(Record):
    """What a rank posts each second."""

    collectives: int
    """How many it has entered."""
    deadline: float | None = None
    """The time by which the gang's step is long past due. None while the rank has a reason to be slow."""
    posted_at: float

    def is_overdue(self, now: float) -> bool:
        """A rank that has stopped posting is frozen, whatever its reason was."""
        return now > (self.deadline or self.posted_at + LEAST_HANG_SECONDS)


class Mailbox:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder

    @classmethod
    def of(cls, request: StageRequest, index: int) -> "Mailbox":
        return cls(request.scratch / f"pod-{index}" / "mailbox")

    def clear(self) -> None:
        for file in self._folder.iterdir():
            file.unlink()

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

    def native_log(self, worker: int) -> Path:
        """Where the stderr of a worker's native code goes."""
        return self._folder / f"stderr-{worker}"

    def nccl_log(self, worker: int) -> Path:
        return self._folder / f"nccl-{worker}"

    def allow_log(self) -> None:
        """A scan says so once it knows that the output is its run's, and is going to change."""
        (self._folder / "log-allowed").touch()

    def forbid_log(self) -> None:
        (self._folder / "log-allowed").unlink(missing_ok=True)

    def may_keep_log(self) -> bool:
        return (self._folder / "log-allowed").exists()

    def beat(self) -> None:
        (self._folder / "heartbeat").touch()

    def last_beat(self) -> float:
        return (self._folder / "heartbeat").stat().st_mtime

    def post_progress(self, progress: Progress) -> None:
        self._post("progress", progress)

    def progress(self) -> Progress | None:
        try:
            return Progress.model_validate_json((self._folder / "progress").read_bytes())
        except FileNotFoundError:
            return None

    def post_pace(self, worker: int, pace: Pace) -> None:
        self._post(f"pace-{worker}", pace)

    def paces(self) -> dict[int, Pace]:
        return {
            _worker(file): Pace.model_validate_json(file.read_bytes()) for file in self._folder.glob("pace-*")
        }

    def collectives(self, workers: int) -> tuple[int, ...]:
        paces = self.paces()
        return tuple(paces[worker].collectives if worker in paces else 0 for worker in range(workers))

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
