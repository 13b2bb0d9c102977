"""What the operator might observe, for tables of its decisions."""

from datetime import UTC, datetime, timedelta

from tests.harness.pools import config_with
from tests.harness.specs import spec_with
from vft.protocol.stages import Outcome, Plan, Progress
from vft.protocol.status import Status
from vft.spec import Spec
from vft_operator.decide import decide
from vft_operator.observed import Observed, ObservedJob, ObservedPod

NOW = datetime(2030, 1, 1, tzinfo=UTC)
STEP_40 = Progress(done=40, total=100, saved=20, loss=0.123456, seconds_left=4000)


def running(**details):
    return ObservedPod(name="p", running=True, **details)


def ended(verdict, message="", *, plan=None, after=0, **details):
    outcome = Outcome(verdict=verdict, message=message, plan=plan, at=NOW + timedelta(seconds=after))
    return ObservedPod(name="p", finished=True, outcome=outcome, image="trainer:1", **details)


def during(stage, *pods, status=None, spec=None, **job):
    """A run whose fifth Job is at this stage."""
    return Observed(
        name="run",
        generation=1,
        spec=Spec.model_validate(spec_with(**spec or {})),
        status=Status(stage=stage, attempt=5, observed_generation=1, plan=Plan(), started_at=NOW).but(
            **status or {}
        ),
        jobs=(ObservedJob(name=f"run-{stage}-5", stage=stage, created=NOW, pods=pods, **job),),
    )


def decided(observed, now=NOW, **pool):
    return decide(observed, config_with(**pool), now)


def seconds_on(seconds):
    return NOW + timedelta(seconds=seconds)
