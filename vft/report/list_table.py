"""`vft list`: runs and sweeps as a table of text."""

from collections.abc import Iterator, Mapping, Sequence

from vft.common.formatting import counted, safe_to_show, step_at
from vft.runs.run_list import ListedRun, ListedSweep, Listing, usual_settings
from vft.runs.sweep_record import TrialRecord
from vft.spec.differences import UNSET

_HEADINGS = ["NAME", "STATE", "STEP", "HELD-OUT", "RECOMMENDED", "GPU-HOURS", "SETTINGS"]
_LONGEST_SETTINGS = 300
"""A row names the settings that fit into so many characters, and counts the others."""


def lines(listing: Listing) -> Iterator[str]:
    """A sweep's trials are indented below it. A value that most runs share is given once, at the end."""
    table = _Table(listing.runs)
    blocks = {run.name: [table.run_row(run)] for run in listing.runs if run.sweep is None}
    blocks |= {sweep.name: list(table.sweep_rows(sweep)) for sweep in listing.sweeps}
    rows = [_HEADINGS, *(list(map(safe_to_show, row)) for name in sorted(blocks) for row in blocks[name])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield from map(safe_to_show, table.notes())


class _Table:
    def __init__(self, runs: Sequence[ListedRun]) -> None:
        self._runs = {run.name: run for run in runs}
        self._usual = usual_settings(runs)
        self._has_several_measures = len({run.held_out_measure for run in runs} - {None}) > 1

    def run_row(self, run: ListedRun) -> list[str]:
        own = {path: value for path, value in run.settings.items() if value != self._usual.get(path, UNSET)}
        mark = f" [{run.held_out_measure}]" if self._has_several_measures else ""
        return [
            run.name if run.sweep is None else f"  {run.name}",
            run.trial_state or run.phase,
            f"{run.step or 0}",
            run.held_out + mark if run.held_out else "-",
            _recommended(run),
            f"{run.gpu_hours:.2f}",
            _assignments(own),
        ]

    def sweep_rows(self, sweep: ListedSweep) -> Iterator[list[str]]:
        about = f"A sweep, with {len(sweep.trials):,} of {counted(sweep.max_trials, 'trial')} started"
        if sweep.winner:
            about += f"; {sweep.winner} {'won' if sweep.finished_at else 'leads'}"
        budget = f" of {sweep.budget_gpu_hours:g}" if sweep.budget_gpu_hours else ""
        yield [sweep.name, sweep.phase, "-", "-", "-", f"{sweep.gpu_hours:.2f}{budget}", about]
        for trial in sweep.trials:
            name = sweep.run_name(trial.name)
            yield self.run_row(self._runs[name]) if name in self._runs else _trial_without_a_run(name, trial)

    def notes(self) -> Iterator[str]:
        if self._usual:
            yield f"Unless shown: {_assignments(self._usual)}"
        if self._has_several_measures:
            yield (
                "Held-out losses with different [numbers] were measured differently, and cannot be ranked;"
                " `vft compare` says why."
            )


def _trial_without_a_run(name: str, trial: TrialRecord) -> list[str]:
    """The row of a trial that has not been scanned, or whose files are gone."""
    parameters = {path: str(value) for path, value in trial.parameters.items()}
    return [
        f"  {name}",
        trial.state,
        f"{trial.step}",
        "-",
        "-",
        f"{trial.gpu_hours:.2f}",
        _assignments(parameters),
    ]


def _recommended(run: ListedRun) -> str:
    if run.recommended_step is None:
        return "none" if run.verdict else "-"
    return step_at(run.recommended_step, run.recommended_strength)


def _assignments(settings: Mapping[str, str]) -> str:
    shown: list[str] = []
    for assignment in map("=".join, settings.items()):
        if len(" ".join([*shown, assignment])) <= _LONGEST_SETTINGS:
            shown.append(assignment)
    left_out = len(settings) - len(shown)
    return " ".join([*shown, f"({left_out:,} more in --json)"] if left_out else shown)
