"""Between a sweep's entry for a trial and the trial's resource: what it reports, and what it should be."""

from dataclasses import replace

from vft.protocol import names, sweep_policy
from vft.protocol.stages import Stage
from vft.protocol.status import Phase
from vft.protocol.sweep_policy import TrialReport
from vft.protocol.sweep_status import SweepStatus, Trial, TrialState
from vft_operator.api import Body
from vft_operator.inherited import inherited
from vft_operator.merge import merge
from vft_operator.render import owned_metadata
from vft_operator.sweeps.observe import ObservedSweep, ObservedTrial

_TIME_TO_LIVE = "ttlSecondsAfterFinished"


def report_of(trial: Trial, observed: ObservedTrial) -> TrialReport:
    status, seconds = observed.status, observed.status.gpu_seconds
    report = TrialReport(
        state=TrialState.RUNNING,
        gpu_hours=sum(held for _, held in seconds) / 3600,
        encoding_gpu_hours=(seconds.caption + seconds.encode) / 3600,
        steps_done=status.step or 0,
        total_steps=status.total
        if status.stage is Stage.TRAIN or (status.phase is Phase.SUSPENDED and status.standing)
        else None,
        is_encoded=status.stage is Stage.TRAIN,
    )
    if not observed.is_current or (trial.state is TrialState.RUNNING and observed.order != _order(trial)):
        return report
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
    trial, sweep = status.trials[index], observed.sweep
    existing = observed.trials.get(trial.name)
    if existing and existing.definition != status.definition:
        return None  # It is deleted first.
    if trial.state is TrialState.RUNNING and trial.stop == "save":
        spec = existing.body["spec"] | {"suspend": True} if existing else None
    elif not sweep or sweep.definition != status.definition:
        spec = None
    elif trial.state is TrialState.RUNNING:
        spec = sweep_policy.order(sweep, index, trial)
    elif existing and trial.state is not TrialState.PAUSED and _TIME_TO_LIVE in sweep.trials[index].spec:
        spec = existing.body["spec"] | {_TIME_TO_LIVE: sweep.trials[index].spec[_TIME_TO_LIVE]}
    else:
        spec = None
    has_order = existing and (existing.order == _order(trial) or trial.state is not TrialState.RUNNING)
    if spec is None or (existing and has_order and existing.body["spec"] == spec):
        return None
    annotations = {names.ORDER_ANNOTATION: f"{status.definition} {_order(trial)}"}
    if trial.retries:
        annotations[names.RETRY_ANNOTATION] = f"sweep-{trial.retries}"
    if existing:
        is_new_order = trial.state is TrialState.RUNNING
        metadata = merge(existing.body["metadata"], {"annotations": annotations if is_new_order else {}})
        return existing.body | {"metadata": metadata, "spec": spec}
    own = owned_metadata(trial.name, {names.SWEEP_LABEL: observed.name}, owner=observed.body)
    metadata = merge(inherited(observed.body), own | {"annotations": annotations})
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}


def _order(trial: Trial) -> str:
    """It changes whenever a trial is told something new, so that its answer to the last is not misread."""
    return f"rung={trial.rung} stop={trial.stop or 'no'} retries={trial.retries}"
