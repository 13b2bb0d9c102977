"""Whether the held-out loss has stopped falling. The run's metrics decide, so a resumed run ends alike."""

import math
from collections.abc import Sequence

from vft.runs.history import StepMetrics
from vft.runs.ranking import current_curve
from vft.runs.run_record import Run


def stops_early(run: Run, steps: Sequence[StepMetrics]) -> bool:
    """Whether the run ends after the last of these steps.

    Only validations count, and not the measurements at saves, which may come by the clock. A fork's
    patience starts anew, and so does that of a run whose measure has changed.
    """
    validation = run.spec.validation
    settings = validation.early_stopping
    if not (settings and steps and validation.is_due(steps[-1].step, run.steps_an_epoch)):
        return False
    best = math.inf
    waited = 0
    for step, loss in current_curve(steps).items():
        if step >= run.fork_step and validation.is_due(step, run.steps_an_epoch):
            has_fallen = loss < best - settings.min_delta
            best = loss if has_fallen else best
            waited = 0 if has_fallen else waited + 1
    return waited >= settings.patience
