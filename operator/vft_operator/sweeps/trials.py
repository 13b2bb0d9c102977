"""Between a sweep's entry for a trial and the trial's resource: what it reports, and what it should be."""

from dataclasses import replace

from vft.protocol import names, sweep_policy
from vft.protocol.stages import Stage
from vft.protocol.status import Phase
from vft.protocol.sweep_policy import TrialReport
from vft.protocol.sweep_status import SweepStatus, Trial, TrialState
from vft.protocol.sweep_trials import Sweep
from vft_operator.api import Body
from vft_operator.inherited import inherited
from vft_operator.merge import merge
from vft_operator.render import owned_metadata
from vft_operator.sweeps.observe import ObservedSweep, ObservedTrial

_TIME_TO_LIVE = "ttlSecondsAfterFinished"


def report_of(trial: Trial, observed: ObservedTrial) -> TrialReport:
    status, seconds = observed.status, observed.status.gpu_seconds
    counts_steps = status.stage is Stage.TRAIN or (status.phase is Phase.SUSPENDED and status.standing)
    report = TrialReport(
        state=TrialState.RUNNING,
        gpu_hours=sum(held for _, held in seconds) / 3600,
        stored_gpu_hours=(status.plan and status.plan.stored_gpu_hours) or 0,
        encoding_gpu_hours=(seconds.caption + seconds.encode) / 3600,
        steps_done=status.step or 0,
        total_steps=status.total if counts_steps else None,
        is_encoded=status.stage is Stage.TRAIN,
    )
    if not observed.is_current or (trial.state is TrialState.RUNNING and observed.order != _order(trial)):
        return replace(report, state=trial.state)
    unused = status.plan.unused_changes if status.plan else None
    if status.phase is Phase.FAILED or (status.phase is Phase.SUCCEEDED and unused):
        return replace(report, state=TrialState.FAILED, note=unused or status.message)
    if status.phase is Phase.SUCCEEDED:
        return replace(report, state=TrialState.FINISHED, standing=status.standing)
    if status.phase is Phase.SUSPENDED and (trial.stop == "save" or (status.plan and status.plan.paused_at)):
        return replace(report, state=TrialState.PAUSED, standing=status.standing)
    return report


def wanted_resource(observed: ObservedSweep, status: SweepStatus, index: int) -> Body | None:
    """The resource that a trial should have, if it lacks that. One that exists keeps its resourceVersion."""
    trial = status.trials[index]
    existing = observed.trials.get(trial.name)
    if existing and existing.definition != status.definition:
        return None  # It is deleted first.
    sweep = observed.sweep if observed.sweep and observed.sweep.definition == status.definition else None
    if (spec := _wanted_spec(sweep, index, trial, existing.body["spec"] if existing else None)) is None:
        return None
    annotations = _annotations(trial, status.definition) if trial.state is TrialState.RUNNING else {}
    if existing:
        metadata = merge(existing.body["metadata"], {"annotations": annotations})
        wanted = existing.body | {"metadata": metadata, "spec": spec}
        return None if wanted == existing.body else wanted
    own = owned_metadata(trial.name, {names.SWEEP_LABEL: observed.name}, owner=observed.body)
    metadata = merge(inherited(observed.body), own | {"annotations": annotations})
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def _wanted_spec(sweep: Sweep | None, index: int, trial: Trial, present: Body | None) -> Body | None:
    """None if the trial is to be left as it is. `sweep` is None if it no longer describes the trial."""
    if trial.state is TrialState.RUNNING and trial.stop == "save":
        return present and present | {"suspend": True}
    if sweep is None or trial.state is TrialState.PAUSED:
        return None
    if trial.state is TrialState.RUNNING:
        return sweep_policy.order(sweep, index, trial)
    seconds = sweep.trials[index].spec.get(_TIME_TO_LIVE)
    return None if present is None or seconds is None else present | {_TIME_TO_LIVE: seconds}


def _annotations(trial: Trial, definition: str | None) -> dict[str, str]:
    retry = {names.RETRY_ANNOTATION: f"sweep-{trial.retries}"} if trial.retries else {}
    return {names.ORDER_ANNOTATION: f"{definition} {_order(trial)}"} | retry


def _order(trial: Trial) -> str:
    """It changes whenever a trial is told something new, so that its answer to the last is not misread."""
    return f"rung={trial.rung} stop={trial.stop or 'no'} retries={trial.retries}"
