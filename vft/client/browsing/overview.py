"""All that the screen of a run shows of it besides its log."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from vft.client.browsing.curves import CurveIndex, Curves
from vft.client.browsing.shown_run import ShownRun
from vft.common.formatting import counted, redacted
from vft.protocol.status import Phase, Status
from vft.report.page import USES_OF_TIME
from vft.runs import history, paths, record_files, summary
from vft.runs.history import Attempt
from vft.runs.verdict import RunVerdict, verdict_or_damage
from vft.store.confined import OutsideError


@dataclass(frozen=True)
class Kept:
    """A step that has an export or a checkpoint, with the commands that use them."""

    step: int
    fetch: str | None
    fork: str | None


@dataclass(frozen=True)
class Measured:
    """All that a run's charts are drawn from."""

    shown: ShownRun
    curves: Curves
    verdict: RunVerdict | None
    problems: list[str]
    """A sentence for each of its files that is damaged."""

    @staticmethod
    def of(run: ShownRun, index: CurveIndex) -> "Measured":
        curves, problems = index.curves(run.output), []
        if damaged := curves.damaged_lines:
            problems.append(
                f"{run.output.url(paths.METRICS)} is damaged, so the curves lack"
                f" {counted(len(damaged), 'line')} of it; the first is line {damaged[0]:,}"
            )
        verdict, damage = verdict_or_damage(run.output)
        return Measured(run, curves, verdict, [*problems, *damage])


@dataclass(frozen=True)
class Overview(Measured):
    status: Status
    attempts: list[Attempt]
    exported: list[int]
    saved: list[int]

    @staticmethod
    def of(run: ShownRun, index: CurveIndex) -> "Overview":
        output = run.output
        with ThreadPoolExecutor() as pool:
            attempts = pool.submit(history.load_attempts, output)
            exported = pool.submit(record_files.committed, output, paths.EXPORTS)
            saved = pool.submit(record_files.committed, output, paths.CHECKPOINTS)
            measured = Measured.of(run, index)
        try:
            status = summary.status_from(output, measured.curves.outline, attempts.result())
        except OutsideError as error:  # A run that stopped early names its best export, which may be linked.
            status = Status(phase=Phase.SUCCEEDED, message=str(error))
        return Overview(
            **vars(measured),
            status=status,
            attempts=attempts.result(),
            exported=exported.result(),
            saved=saved.result(),
        )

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
        return {label: spent[use] for use, label in USES_OF_TIME.items()}

    @property
    def settings(self) -> str:
        return redacted(json.dumps(self.shown.record.spec.to_dict(), indent=2, ensure_ascii=False))

    def kept(self, endpoint: str | None) -> list[Kept]:
        """From the newest."""
        url = self.shown.output.url()
        exported = {step: str(step) for step in self.exported}
        if self.status.phase is Phase.SUCCEEDED and self.status.step:
            exported.setdefault(self.status.step, "final")

        def fetch(step: int) -> str:
            options = ["--step", exported[step], *(["--endpoint", endpoint] if endpoint else [])]
            return shlex.join(["vft", "fetch", url, "weights/", *options])

        def fork(step: int) -> str:
            origin = f"train.from={json.dumps({'run': url, 'step': step}, ensure_ascii=False)}"
            output = f"storage.output={json.dumps(f'{url}-from-{step}', ensure_ascii=False)}"
            return shlex.join(["vft", "run", "job.yaml", "--set", origin, "--set", output])

        return [
            Kept(step, fetch(step) if step in exported else None, fork(step) if step in self.saved else None)
            for step in sorted({*exported, *self.saved}, reverse=True)
        ]
