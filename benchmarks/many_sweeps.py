"""The operator with 50 sweeps of 100 trials on a real control plane. In each, 96 have paused and 4 run.

Playing 5,000 trials up to their rung would take an hour, so they are stored as the operator would have left
them. Its peak memory includes listing them all at once.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from benchmarks.many_runs import cluster_in, place_pods, rows_at_rest
from benchmarks.rows import Row
from tests.harness.processes import eventually
from tests.harness.sweeps import sweep_manifest
from vft.protocol import sweep_policy
from vft.protocol.names import RUN_LABEL
from vft.protocol.stages import Plan, Standing
from vft.protocol.status import GpuSeconds, Phase, Status
from vft.protocol.sweep_status import Recording, SweepStatus, Trial, TrialState
from vft.spec import Spec
from vft_operator.api import Kind
from vft_operator.conditions import with_conditions
from vft_operator.edits import spec_digest
from vft_operator.observed import Observed
from vft_operator.status_fields import describe
from vft_operator.sweeps.observe import observe_sweep
from vft_operator.sweeps.recording import news_of
from vft_operator.sweeps.trials import wanted_resource

_SWEEPS, _TRIALS, _RUNNING, _RUNG = 50, 100, 4, 100
_NOW = datetime.now(UTC).replace(microsecond=0)


def measure(folder):
    with cluster_in(folder) as (kube, api, start_operator):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: _store_sweep(api, f"sweep-{number}"), range(_SWEEPS)))
        with start_operator() as operator:
            yield from _rows(kube, api, operator)


def _rows(kube, api, operator):
    eventually(lambda: _have_pods(api), seconds=600)
    place_pods(kube, api)
    eventually(lambda: _have_settled(api), seconds=300)
    yield from rows_at_rest(kube, api, operator, f"{_SWEEPS} sweeps")
    size = len(kube("get", "--raw", Kind.SWEEP.path("default", "sweep-0")))
    yield Row(f"  a sweep's resource, with {_TRIALS} trials", size / 1e3, "kB", at_most=100)


def _have_pods(api):
    time.sleep(3)
    return len(api.list(Kind.POD, "default")) == _SWEEPS * _RUNNING


def _have_settled(api):
    time.sleep(3)
    runs = (
        api.get(Kind.RUN, "default", pod["metadata"]["labels"][RUN_LABEL])
        for pod in api.list(Kind.POD, "default")
    )
    return all("Checking" in run["status"]["message"] for run in runs)


def _store_sweep(api, name):
    manifest = sweep_manifest(
        template={"storage": {"output": f"s3://runs/{name}"}},
        parameters={"train.learningRate": {"min": 1e-5, "max": 1e-3, "scale": "log"}},
        maxTrials=_TRIALS,
        parallelism=_RUNNING,
        budgetGpuHours=10_000,
        halving={"firstStep": _RUNG},
    )
    body = api.create(Kind.SWEEP, manifest | {"metadata": {"name": name, "namespace": "default"}})
    observed = observe_sweep(api, body)
    sweep = observed.sweep
    trials = tuple(Trial(name=trial.name, state=TrialState.RUNNING) for trial in sweep.trials)
    status = SweepStatus(definition=sweep.definition, trials=trials, observed_generation=1)
    reports = {}
    for index in range(_TRIALS - _RUNNING):
        standing = Standing(step=_RUNG, loss=1 + 1 / (index + 3), measure="one")
        _store_paused(api, api.create(Kind.RUN, wanted_resource(observed, status, index)), standing)
        reports[trials[index].name] = sweep_policy.TrialReport(
            state=TrialState.PAUSED, standing=standing, steps_done=_RUNG, gpu_hours=1
        )
    status = sweep_policy.advance(sweep, status, reports, _NOW)
    status = status.but(recording=Recording(written=news_of(sweep, status)))
    api.replace_status(body | {"status": status.to_dict()})


def _store_paused(api, run, standing):
    observed = Observed(name="", generation=1, spec=Spec.model_validate(run["spec"]), status=Status())
    status = Status(
        phase=Phase.SUSPENDED,
        observed_generation=1,
        observed_spec=spec_digest(observed, Phase.SUSPENDED),
        plan=Plan(paused_at=_RUNG),
        standing=standing,
        step=_RUNG,
        gpu_seconds=GpuSeconds(train=3600),
        started_at=_NOW,
    )
    status = with_conditions(describe(status, None, terminating=0, has_queue=False), _NOW)
    api.replace_status(run | {"status": status.to_dict()})
