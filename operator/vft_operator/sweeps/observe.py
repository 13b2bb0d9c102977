"""Reads a sweep's trials, and the Job that writes its sweep.json."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import ValidationError

from vft.common.errors import UserError, describe
from vft.protocol import names
from vft.protocol.status import Status
from vft.protocol.sweep_status import SweepStatus, TrialState
from vft.protocol.sweep_trials import Sweep
from vft.spec.sweep import SweepSpec
from vft_operator.api import Api, Body, Kind
from vft_operator.observe import observe_jobs, owner_of, with_queue_labels
from vft_operator.observed import ObservedJob


@dataclass(frozen=True, kw_only=True)
class ObservedTrial:
    body: Body
    status: Status
    definition: str
    """The definition of the sweep that made it."""
    order: str
    """Stands for what the sweep last asked of it."""
    is_current: bool
    """Whether its status is about its newest spec and retry."""


@dataclass(frozen=True, kw_only=True)
class ObservedSweep:
    body: Body
    sweep: Sweep | None
    spec_problem: str | None = None
    """Why the spec gives no valid trials. `sweep` is then None."""
    status: SweepStatus
    trials: Mapping[str, ObservedTrial] = field(default_factory=dict)
    jobs: tuple[ObservedJob, ...] = ()

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])


def observe_sweep(api: Api, body: Body) -> ObservedSweep:
    metadata = body["metadata"]
    status = SweepStatus.model_validate(body.get("status", {}))
    spec = body["spec"] | {"template": with_queue_labels(body["spec"]["template"], metadata)}
    planned = _planned(metadata["name"], json.dumps(spec), len(status.trials))
    namespace, labels = metadata["namespace"], f"{names.SWEEP_LABEL}={metadata['name']}"

    def own(found: list[Body]) -> list[Body]:
        return [child for child in found if owner_of(child) == metadata["uid"]]

    runs = own(_runs(api, namespace, labels, status))
    jobs = own(api.list(Kind.JOB, namespace, labels=labels))
    return ObservedSweep(
        body=body,
        sweep=planned if isinstance(planned, Sweep) else None,
        spec_problem=planned if isinstance(planned, str) else None,
        status=status,
        trials={
            run["metadata"]["name"]: _trial(run) for run in runs if "deletionTimestamp" not in run["metadata"]
        },
        jobs=observe_jobs(api, jobs, api.list(Kind.POD, namespace, labels=labels) if jobs else []),
    )


def _runs(api: Api, namespace: str, labels: str, status: SweepStatus) -> list[Body]:
    """Trials at rest come from a list that may lag. Those that run, or seem to be deleted, are read live."""
    runs = {
        run["metadata"]["name"]: run for run in api.list(Kind.RUN, namespace, labels=labels, may_lag=True)
    }
    live = {
        trial.name: api.get(Kind.RUN, namespace, trial.name)
        for trial in status.trials
        if trial.state is TrialState.RUNNING or (trial.state is TrialState.PAUSED and trial.name not in runs)
    }
    return [run for run in (runs | live).values() if run]


def _planned(name: str, spec: str, started: int) -> Sweep | str:
    """The sweep, or why its spec is not valid."""
    sweep = _validated(name, spec, 0)
    return (
        _validated(name, spec, started) if isinstance(sweep, Sweep) and started > len(sweep.trials) else sweep
    )


@functools.lru_cache(maxsize=128)
def _validated(name: str, spec: str, started: int) -> Sweep | str:
    """Validating a hundred trials would take most of each pass."""
    try:
        return Sweep.of(name, SweepSpec.model_validate_json(spec), started=started)
    except (UserError, ValidationError) as error:
        reason = describe(error, root="spec") if isinstance(error, ValidationError) else error
        return f"the spec is not valid: {reason}"


def _trial(body: Body) -> ObservedTrial:
    metadata = body["metadata"]
    annotations = metadata.get("annotations", {})
    status = Status.model_validate(body.get("status", {}))
    definition, _, order = annotations.get(names.ORDER_ANNOTATION, "").partition(" ")
    asked = metadata["generation"], annotations.get(names.RETRY_ANNOTATION)
    return ObservedTrial(
        body=body,
        status=status,
        definition=definition,
        order=order,
        is_current=asked == (status.observed_generation, status.observed_retry),
    )
