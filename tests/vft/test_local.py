"""`vft run` goes through the stages, and answers their failures, as the operator does."""

import os
import signal
import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.harness.observations import NOW, decided, during
from tests.harness.specs import LEAST
from vft.common.errors import ExplainedError, Interrupted
from vft.launch.local import run_stages
from vft.launch.stop_request import StopRequest
from vft.protocol.stages import Needs, Outcome, Plan, Progress, Stage, Verdict
from vft.protocol.status import Phase
from vft.spec import Spec
from vft_operator.observed import ObservedJob, ObservedPod

SPEC = Spec.model_validate(LEAST)


def outcome(verdict=Verdict.COMPLETE, *, saved=None, plan=None):
    progress = None if saved is None else Progress(done=saved, total=100, saved=saved)
    return Outcome(verdict=verdict, message="why", progress=progress, plan=plan, at=NOW)


DONE, CRASH, STALE = outcome(), outcome(Verdict.CRASHED), outcome(Verdict.STALE)
CACHED, COLD, PROMPTS = (outcome(plan=Plan(**plan)) for plan in ({}, {"encode_pods": 1}, {"sample": Needs()}))
GAVE_UP = "why (3 attempts in a row failed without progress)"

# The outcomes in turn; the stages that get them, with the pauses in seconds; and the run's error.
RUNS = {
    "a cold cache": ([COLD, DONE, DONE, DONE], "scan encode seal train", None),
    "prompts": ([PROMPTS, DONE, DONE, DONE], "scan train sample finish", None),
    "complete": ([outcome(plan=Plan(complete=True))], "scan", None),
    "trained": ([outcome(plan=Plan(trained=True, sample=Needs())), DONE, DONE], "scan sample finish", None),
    "a refusal": ([CACHED, outcome(Verdict.REFUSED)], "scan train", "why"),
    "three crashes": ([CACHED, CRASH, outcome(Verdict.HUNG), CRASH], "scan train 10 train 20 train", GAVE_UP),
    "a finished stage": (
        [CRASH, CRASH, CACHED, CRASH, DONE],
        "scan 10 scan 20 scan train 10 train",
        None,
    ),
    "new checkpoints": (
        [CACHED, *(outcome(Verdict.CRASHED, saved=step) for step in (5, 5, 9, 9, 9))],
        "scan train 10 train 20 train 10 train 20 train",
        GAVE_UP,
    ),
    "new cache entries": (
        [COLD, *[outcome(Verdict.CRASHED, saved=1)] * 3, DONE, DONE, DONE],
        "scan encode 10 encode 10 encode 10 encode seal train",
        None,
    ),
    "three rescans": ([CACHED, STALE] * 3, "scan train scan train scan train", GAVE_UP),
    "a broken sampler": (
        [PROMPTS, DONE, CRASH, CRASH, CRASH, DONE],
        "scan train sample 10 sample 20 sample finish",
        None,
    ),
}


class ScriptedMachine:
    def __init__(self, outcomes):
        self.outcomes, self.seen = list(outcomes), []

    def run(self, stage, *_, should_stop):
        self.seen.append(stage)
        return [self.outcomes.pop(0)]


def run_locally(outcomes):
    machine, stop = ScriptedMachine(outcomes), StopRequest(None)
    stop.wait = lambda seconds: seconds and machine.seen.append(f"{seconds:g}")
    try:
        run_stages(machine, SPEC, stop)
    except ExplainedError as error:
        return " ".join(machine.seen), str(error)
    return " ".join(machine.seen), None


def run_in_the_operator(outcomes):
    observed, now, seen = during(Stage.SCAN), NOW, []
    for each in outcomes:
        status = observed.status
        if status.not_before and status.not_before > now:
            seen.append(f"{(status.not_before - now).total_seconds():g}")
        now += timedelta(minutes=1)
        seen.append(status.stage)
        pod = ObservedPod(name="p", finished=True, outcome=each, progress=each.progress)
        job = ObservedJob(
            name=f"run-{status.stage}-{status.attempt}", stage=status.stage, created=now, pods=(pod,)
        )
        observed = replace(observed, status=decided(replace(observed, jobs=(job,)), now).status)
    assert observed.status.stage is None
    return " ".join(seen), observed.status.message if observed.status.phase is Phase.FAILED else None


@pytest.mark.parametrize("launcher", [run_locally, run_in_the_operator])
@pytest.mark.parametrize(("outcomes", "stages", "error"), RUNS.values(), ids=RUNS)
def test_both_launchers_take_the_same_way(launcher, outcomes, stages, error):
    assert launcher(outcomes) == (stages, error)


@pytest.mark.parametrize("last", [CRASH, CACHED], ids=["in a pause", "between stages"])
def test_ctrl_c_starts_no_further_attempt(last):
    machine = ScriptedMachine([last])
    run = machine.run

    def run_and_interrupt(*arguments, **options):
        timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
        timer.start()
        if last is CACHED:
            timer.join()
        return run(*arguments, **options)

    machine.run = run_and_interrupt
    with StopRequest(None) as stop, pytest.raises(Interrupted, match="run the same command to continue"):
        run_stages(machine, SPEC, stop)
    assert machine.seen == [Stage.SCAN]


def test_a_run_whose_lease_was_taken_does_not_take_it_back():
    assert run_locally([CACHED, CRASH.but(is_superseded=True)]) == ("scan train", "why")


def test_changes_that_no_step_used_fail_the_command_once_the_samples_are_rendered():
    late = outcome(plan=Plan(trained=True, sample=Needs(), unused_changes="the rate"))
    assert run_locally([late, DONE, DONE]) == ("scan sample finish", "the rate")
