"""`vft delete` of a sweep: the own files of each of its trials, and then sweep.json."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vft.common.errors import UserError
from vft.common.formatting import counted, duration, printable, size, some_of
from vft.protocol.sweep_status import SweepPhase
from vft.runs import paths
from vft.runs.delete import Deletion
from vft.runs.kept_logs import files_by_log
from vft.runs.sweep_record import SweepRecord
from vft.store import Entry, Store

_SILENT_SECONDS = 180
"""A sweep that is between two trials writes again within this time."""


@dataclass(frozen=True)
class SweepDeletion:
    output: Store
    record: Entry
    trials: dict[str, Deletion]
    """By name, those that have files."""

    @classmethod
    def of(cls, output: Store, sweep: SweepRecord) -> "SweepDeletion":
        """Raises if the sweep or any of its trials may be live."""
        record = output.stat(paths.SWEEP)
        if (
            sweep.phase is SweepPhase.RUNNING
            and (wait := record.modified + _SILENT_SECONDS - time.time()) > 0
        ):
            raise UserError(
                f"{output.url()} seems to be live, so nothing was deleted; stop the sweep, or if it has died,"
                f" try again in {duration(wait)}"
            )
        folders = {trial.name: output.within(trial.name) for trial in sweep.trials}
        trials = {
            name: Deletion.of(folder)
            for name, folder in folders.items()
            if folder.present([paths.RUN]) or files_by_log(folder)
        }
        return cls(output, record, trials)

    @property
    def own(self) -> list[Entry]:
        trials = self.trials.items()
        return [
            self.record,
            *(replace(file, key=f"{name}/{file.key}") for name, it in trials for file in it.own),
        ]

    @property
    def others(self) -> list[str]:
        return [
            f"{name}/{key}" for name, trial in self.trials.items() for key in (*trial.others, *trial.links)
        ]

    def lines(self) -> Iterator[str]:
        yield printable(f"The sweep in {self.output.url()} has {paths.SWEEP} and:")
        for name, trial in self.trials.items():
            total = size(sum(file.size for file in trial.own))
            yield f"  {name:16}{counted(len(trial.own), 'file'):>12}{total:>10}"
        yield printable(
            "The cache stays" + (f", and so will {some_of(self.others)}." if self.others else ".")
        )

    def carry_out(self) -> None:
        """sweep.json goes last, so that a deletion which breaks off can be repeated."""
        for trial in self.trials.values():
            trial.carry_out()
        self.output.delete(paths.SWEEP)
