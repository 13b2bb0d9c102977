"""All that the screen of a run shows of it besides its charts and its log."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from vft.client.browsing.curves import CurveIndex, Curves
from vft.client.browsing.shown_run import ShownRun
from vft.common.formatting import redacted
from vft.protocol.status import Phase, Status
from vft.runs import history, paths, record_files, summary
from vft.runs.history import Attempt
from vft.runs.record_files import Damaged
from vft.runs.verdict import RunVerdict, load_verdict
from vft.store.confined import OutsideError

_USES = {
    "training": "Training",
    "waiting_for_data": "Waiting for data",
    "saving": "Saving",
    "validating": "Validating",
    "start_up": "Start-up",
    "redone": "Redone steps",
    "stalled": "Stalled",
}


@dataclass(frozen=True)
class Kept:
    """A step that has an export or a checkpoint, with the commands that use them."""

    step: int
    fetch: str | None
    fork: str | None


@dataclass(frozen=True)
class Overview:
    shown: ShownRun
    curves: Curves
    status: Status
    attempts: list[Attempt]
    verdict: RunVerdict | None
    problem: str | None
    """Why it has no curves, if its metrics cannot be read."""

    @classmethod
    def of(cls, run: ShownRun, index: CurveIndex) -> "Overview":
        try:
            curves, problem = index.curves(run.output), None
        except Damaged as error:
            curves, problem = Curves(), str(error)
        attempts = history.load_attempts(run.output)
        try:
            status = summary.status_from(run.output, curves.outline, attempts)
        except OutsideError as error:  # A run that stopped early names its best export, which may be linked.
            status = Status(phase=Phase.SUCCEEDED, message=str(error))
        return cls(run, curves, status, attempts, load_verdict(run.output), problem)

    @property
    def progress(self) -> str | None:
        return (
            f"{self.attempts[-1].last_step:,} of {self.attempts[-1].total_steps:,}" if self.attempts else None
        )

    @property
    def recommended(self) -> str | None:
        if not self.verdict or self.verdict.recommended is None:
            return None
        return self.shown.step_name(self.verdict.recommended, self.verdict.strength)

    @property
    def gpu_hours(self) -> float:
        return history.total_rank_seconds(self.attempts) / 3600

    @property
    def rank_seconds(self) -> dict[str, float]:
        """Where the time of all ranks went."""
        spent = history.rank_seconds(self.attempts)
        return {label: spent[use] for use, label in _USES.items()}

    @property
    def settings(self) -> str:
        return redacted(json.dumps(self.shown.record.spec.to_dict(), indent=2, ensure_ascii=False))

    def kept(self, endpoint: str | None) -> list[Kept]:
        """From the newest."""
        output = self.shown.output
        url = output.url()
        exported = dict.fromkeys(record_files.committed(output, paths.EXPORTS), "")
        if self.status.phase is Phase.SUCCEEDED and self.status.step:
            exported.setdefault(self.status.step, "final")
        saved = record_files.committed(output, paths.CHECKPOINTS)

        def fetch(step: int) -> str:
            options = ["--step", exported[step] or str(step), *(["--endpoint", endpoint] if endpoint else [])]
            return shlex.join(["vft", "fetch", url, "weights/", *options])

        def fork(step: int) -> str:
            origin = f"train.from={json.dumps({'run': url, 'step': step}, ensure_ascii=False)}"
            output = f"storage.output={json.dumps(f'{url}-from-{step}', ensure_ascii=False)}"
            return shlex.join(["vft", "run", "job.yaml", "--set", origin, "--set", output])

        return [
            Kept(step, fetch(step) if step in exported else None, fork(step) if step in saved else None)
            for step in sorted({*exported, *saved}, reverse=True)
        ]


def unranked(runs: Sequence[Overview]) -> list[str]:
    """A sentence for each run whose held-out loss cannot be ranked against the first one's."""
    measures = [
        (run.shown.title, run.curves.evaluated[-1].held_out_measure) for run in runs if run.curves.evaluated
    ]
    return [
        f"The held-out losses of {measures[0][0]} and {title} cannot be ranked: they are not known to be"
        " measured on the same clips in the same way."
        for title, measure in measures[1:]
        if measure is None or measure != measures[0][1]
    ]
