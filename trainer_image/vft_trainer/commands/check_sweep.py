"""`vft check` of a sweep. Trials that differ only in what costs nothing share one check."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from vft.common.errors import UserError
from vft.protocol.sweep_trials import PlannedTrial, Sweep
from vft.spec import Spec
from vft_trainer.commands.check import CheckResult
from vft_trainer.commands.check_trials import CheckedTrial, SweepCost

_FREE_SETTINGS: Any = {
    "storage": True,
    "train": {
        **dict.fromkeys(("learning_rate", "warmup_steps", "schedule", "seed", "offset_noise"), True),
        "optimizer": {"beta1", "beta2", "epsilon", "weight_decay", "max_grad_norm"},
        "lora": {"alpha"},
    },
}
"""They change no estimate, and a scan refuses no value of theirs that the spec allows."""


class CheckOne(Protocol):
    def __call__(self, spec: Spec, *, sheet: Path | None) -> CheckResult: ...


def run(sweep: Sweep, specs: Sequence[Spec], check_one: CheckOne, *, sheet: Path | None) -> CheckResult:
    """Gives the first result that a trial gets, with all trials added. `specs` has each trial's spec."""
    results: dict[str, CheckResult | UserError] = {}
    trials = []
    shown: CheckResult | None = None
    for planned, spec in zip(sweep.trials, specs, strict=True):
        key = spec.model_dump_json(exclude=_FREE_SETTINGS)
        if key not in results:
            try:
                results[key] = result = check_one(spec, sheet=None if shown else sheet)
                shown = shown or result
            except UserError as error:
                results[key] = error
        trials.append(_checked(planned, results[key]))
    refusal = next((f"{trial.name}: {trial.refusal}" for trial in trials if trial.refusal), None)
    if shown is None:
        raise UserError(f"no trial would pass its scan; {refusal}")
    estimates = shown.report.estimates
    least, most = (estimates.gpus * hours for hours in estimates.encoding_hours) if estimates else (0, 0)
    return replace(
        shown, refusal=refusal, sweep=SweepCost.of(sweep, trials, (least, most), shown.report.cost)
    )


def _checked(planned: PlannedTrial, result: CheckResult | UserError) -> CheckedTrial:
    trial = CheckedTrial(name=planned.name, parameters=planned.parameters, steps=planned.steps)
    if isinstance(result, UserError):
        return trial.but(refusal=str(result))
    if rates := result.report.learning_rates:
        trial = trial.but(steps=rates[-1].to_step)
    if estimates := result.report.estimates:
        least, most = (estimates.gpus * hours for hours in estimates.training_hours)
        trial = trial.but(gpu_hours=(least, most))
    return trial.but(refusal=result.refusal)
