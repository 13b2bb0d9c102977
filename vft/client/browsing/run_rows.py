"""The rows of the screen Runs: runs and sweeps, each sweep with its trials."""

import collections
import re
from collections.abc import Mapping

from pydantic import AwareDatetime

from vft.client.browsing.prefix import Prefix
from vft.common.formatting import counted, printable, redacted, step_at
from vft.common.records import Record
from vft.runs.run_list import ListedRun, ListedSweep, Listing, usual_settings
from vft.runs.sweep_record import TrialRecord
from vft.spec.differences import UNSET

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class RunRow(Record):
    title: str
    state: str
    run: str | None = None
    """The name by which it can be opened, if it is a run that can be read."""
    note: str | None = None
    model: str | None = None
    updated_at: AwareDatetime | None = None
    step: int | None = None
    total_steps: int | None = None
    held_out: str | None = None
    held_out_loss: float | None = None
    measure: int | None = None
    """Two held-out losses can be ranked only if their rows have the same number here."""
    recommended: str | None = None
    verdict: str | None = None
    gpu_hours: float | None = None
    settings: dict[str, str] = {}
    """The settings in which it departs from most runs: a trial's parameters, and then from the rarest."""
    trials: list["RunRow"] | None = None


class RunRows(Record):
    rows: list[RunRow]
    usual: dict[str, str]
    """The value that most runs have, of each setting in which some differ."""


def rows_of(listing: Listing, prefix: Prefix) -> RunRows:
    counts = collections.Counter(setting for run in listing.runs for setting in run.settings.items())
    usual = usual_settings(listing.runs)

    def departures(run: ListedRun) -> dict[str, str]:
        own = ((path, value) for path, value in run.settings.items() if value != usual.get(path, UNSET))
        return dict(sorted(own, key=lambda setting: (counts[setting], not setting[0].startswith("train."))))

    runs = {run.name: _run_row(run, prefix.title_of(run.name), departures(run)) for run in listing.runs}
    rows = [
        *(runs[run.name] for run in listing.runs if run.sweep is None),
        *(_sweep_row(sweep, prefix.title_of(sweep.name), runs) for sweep in listing.sweeps),
        *(
            RunRow(title=printable(problem.name), state="Unreadable", note=problem.message)
            for problem in listing.problems
        ),
    ]
    return RunRows(rows=rows, usual=usual)


def _run_row(run: ListedRun, title: str, settings: dict[str, str]) -> RunRow:
    if _UNDECODED_BYTE.search(run.name):
        return RunRow(title=title, state="Unreadable", note="Its folder's name is not UTF-8; rename it.")
    step = run.recommended_step
    advice = "None" if step is None else f"Step {step_at(step, run.recommended_strength)}"
    return RunRow(
        title=title,
        state=run.trial_state or run.phase,
        run=run.name,
        note=run.damage,
        model=run.model,
        updated_at=run.updated_at,
        step=run.step,
        total_steps=run.total_steps,
        held_out=run.held_out,
        held_out_loss=run.held_out_loss,
        measure=run.held_out_measure,
        recommended=advice if run.verdict else None,
        verdict=run.verdict,
        gpu_hours=run.gpu_hours,
        settings=settings,
    )


def _sweep_row(sweep: ListedSweep, title: str, runs: Mapping[str, RunRow]) -> RunRow:
    def trial_row(trial: TrialRecord) -> RunRow:
        settings = {path: redacted(str(value)) for path, value in trial.parameters.items()}
        row = runs.get(sweep.run_name(trial.name)) or RunRow(title=trial.name, state=trial.state)
        lead = "The winner" if sweep.finished_at else "In the lead"
        note = lead if trial.name == sweep.winner else trial.note
        note = "; ".join(filter(None, [note, row.note])) or None
        return row.but(title=trial.name, note=note, settings=settings | row.settings)

    trials = list(map(trial_row, sweep.trials))
    winner = runs.get(sweep.run_name(sweep.winner)) if sweep.winner else None
    return RunRow(
        title=title,
        state=sweep.phase,
        note=f"A sweep, with {len(trials):,} of {counted(sweep.max_trials, 'trial')} started",
        model=next((trial.model for trial in trials if trial.model), None),
        updated_at=sweep.updated_at,
        held_out=winner.held_out if winner else None,
        held_out_loss=winner.held_out_loss if winner else None,
        measure=winner.measure if winner else None,
        gpu_hours=sweep.gpu_hours,
        trials=trials,
    )
