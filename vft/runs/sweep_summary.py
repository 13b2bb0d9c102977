"""`vft status` of a sweep: a few lines, and a table of its trials."""

from collections.abc import Iterator

from vft.common.formatting import printable, safe_to_show
from vft.protocol.status import Phase, Status
from vft.protocol.sweep_halving import ranked
from vft.protocol.sweep_status import SweepPhase, TrialState
from vft.protocol.sweep_trials import in_words
from vft.runs.sweep_record import SweepRecord


class SweepSummary(Status):
    """A sweep in the terms of a run, so that it can be watched and waited for like one."""

    sweep: SweepRecord

    @classmethod
    def of(cls, sweep: SweepRecord) -> "SweepSummary":
        winner = sweep.winning_trial
        return cls(
            sweep=sweep,
            phase=Phase.TRAINING if sweep.phase is SweepPhase.RUNNING else Phase(sweep.phase),
            message=sweep.message,
            progress=f"{len(sweep.trials)}/{sweep.max_trials}",
            step=winner.step if winner else None,
            held_out_loss=winner.held_out_loss if winner else None,
            held_out=f"{winner.held_out_loss:.4g} at step {winner.step}" if winner else None,
            gpu_hours=round(sweep.gpu_hours, 3),
            started_at=sweep.started_at,
            finished_at=sweep.finished_at,
        )

    @property
    def has_failed_trials(self) -> bool:
        return any(trial.state is TrialState.FAILED for trial in self.sweep.trials)

    def lines(self) -> Iterator[str]:
        sweep = self.sweep
        budget = f" of {sweep.budget_gpu_hours:g}" if sweep.budget_gpu_hours else ""
        facts = {
            "Phase": f"{sweep.phase}: {sweep.message}",
            "Trials": f"{len(sweep.trials)} of {sweep.max_trials} started",
            "GPU-hours": f"{sweep.gpu_hours:.2f}{budget}",
            "Leader": sweep.winner and f"{sweep.winner}, with a held-out loss of {self.held_out}",
        }
        yield from (f"{name:<12}{printable(value)}" for name, value in facts.items() if value)
        if sweep.trials:
            yield ""
            yield from map(safe_to_show, self._table())

    def _table(self) -> Iterator[str]:
        """The trials from the best, and then why any have lost."""
        places = {trial.name: place for place, trial in enumerate(ranked(self.sweep.trials))}
        trials = sorted(self.sweep.trials, key=lambda trial: places.get(trial.name, len(places)))
        rows = [["TRIAL", "STATE", "STEP", "HELD-OUT", "GPU-HOURS", "PARAMETERS"]]
        for trial in trials:
            loss = "-" if trial.held_out_loss is None else f"{trial.held_out_loss:.5g}"
            hours = f"{trial.gpu_hours:.2f}"
            step = trial.steps_done if trial.held_out_loss is None else trial.step
            rows.append([trial.name, trial.state, str(step), loss, hours, in_words(trial.parameters)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        yield from (f"{trial.name}: {trial.note}" for trial in trials if trial.note)
