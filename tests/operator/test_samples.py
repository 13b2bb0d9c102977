"""Samples beside the gang and after it, as tables."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.harness.observations import NOW, STEP_40, decided, during, ended, running
from vft.protocol.stages import Culprit, Evaluation, Needs, Plan, Progress, Recommendation, Stage, Verdict
from vft.protocol.status import Phase, Previews
from vft_operator.observed import ObservedJob, ObservedPod

PROMPTS = {"validation": {"prompts": [{"text": "a ferry"}]}}
PLAN = Plan(sample=Needs())
OFFERING = running(progress=STEP_40.but(to_sample=20, held_out=Evaluation(loss=0.123456, clips="training")))
STARTED = Previews(due=20, taken=20, jobs=1, active=True)


def beside(pod, *, gang=OFFERING, previews=STARTED, **job):
    observed = during(Stage.TRAIN, gang, spec=PROMPTS, status={"previews": previews})
    preview = ObservedJob(name="run-preview-1", stage=Stage.SAMPLE, created=NOW, pods=(pod,), **job)
    return decided(replace(observed, jobs=(*observed.jobs, preview)))


def test_a_due_export_gets_a_job_if_there_are_prompts():
    decision = decided(during(Stage.TRAIN, OFFERING, spec=PROMPTS))
    assert (decision.status.previews, decision.create_preview) == (STARTED, True)
    assert (decision.status.held_out, decision.status.held_out_loss) == ("0.1235 (train)", 0.1235)
    assert not decided(during(Stage.TRAIN, OFFERING)).create_preview


def test_with_no_free_gpu_the_status_says_so():
    decision = beside(ObservedPod(name="p", blocked="Unschedulable"))
    assert decision.status.phase is Phase.TRAINING
    assert decision.status.message.endswith("samples wait for a free GPU, or for the end of training")
    assert (decision.create_preview, decision.delete) == (False, ())


def test_a_failed_job_costs_the_run_nothing_and_the_next_export_gets_another():
    status = beside(ended(Verdict.CRASHED, "ECC"), failure="backoff limit").status
    assert (status.phase, status.failures, status.attempt) == (Phase.TRAINING, 0, 5)
    assert (status.previews.active, status.previews.note) == (False, "run-preview-1 failed: ECC")
    later = beside(
        ended(Verdict.CRASHED), gang=running(progress=STEP_40.but(to_sample=40)), previews=status.previews
    )
    assert (later.create_preview, later.status.previews.jobs) == (True, 2)


def test_the_next_job_stays_off_a_node_that_was_blamed():
    pod = ended(Verdict.HARDWARE_FAULT, "CUDA cannot start", node="gpu-7")
    culprit = Culprit(pod=0, is_certain=False, may_follow_the_run=True)
    status = beside(replace(pod, outcome=pod.outcome.but(culprit=culprit))).status
    assert (status.avoided_nodes, status.attempt) == (("gpu-7",), 5)


def test_a_job_that_is_still_rendering_when_training_ends_is_no_restart():
    observed = during(Stage.TRAIN, ended(Verdict.COMPLETE), spec=PROMPTS, status={"plan": PLAN})
    status = decided(replace(observed, orphaned_pods=(running(),))).status
    assert (status.phase, status.message) == (Phase.SAMPLING, "Waiting for 1 pod to stop")


def test_a_waiting_job_cannot_take_the_gpus_of_a_gang_that_restarts():
    decision = beside(ObservedPod(name="p"), gang=replace(OFFERING, disruption="Preempted"))
    assert (set(decision.delete), decision.create_preview) == ({"run-train-5", "run-preview-1"}, False)


@pytest.mark.parametrize(
    ("stage", "plan", "following"),
    [
        (Stage.TRAIN, None, Stage.SAMPLE),
        (Stage.SCAN, PLAN.but(trained=True), Stage.SAMPLE),
        (Stage.SAMPLE, None, Stage.FINISH),
        (Stage.FINISH, None, None),
    ],
)
def test_the_rest_is_rendered_after_training(stage, plan, following):
    status = decided(
        during(stage, ended(Verdict.COMPLETE, plan=plan), complete=True, status={"plan": PLAN})
    ).status
    assert (status.stage, status.phase) == (following, Phase.SAMPLING if following else Phase.SUCCEEDED)


@pytest.mark.parametrize(("verdict", "failures"), [(Verdict.REFUSED, 0), (Verdict.CRASHED, 2)])
def test_a_sample_stage_that_fails_for_good_is_a_warning(verdict, failures):
    known = {"plan": PLAN, "failures": failures}
    status = decided(during(Stage.SAMPLE, ended(verdict, "no room"), failure="limit", status=known)).status
    assert status.stage is Stage.FINISH
    done = during(
        Stage.FINISH, ended(Verdict.COMPLETE), complete=True, status={"plan": PLAN, "warning": status.warning}
    )
    assert decided(done).status.phase is Phase.SUCCEEDED
    assert "; the samples were not rendered: no room" in decided(done).status.message


def judged(step, newest):
    advice = Recommendation(step=step, strength=0.7, reason=f"Step {step} is recommended.", newest=newest)
    return Progress(done=1, total=1, recommendation=advice)


def test_the_verdict_of_the_pod_that_has_seen_most_reaches_the_status():
    assert beside(running(progress=judged(20, 20))).status.recommended_step == 20
    pods = [running(progress=judged(*steps), index=index) for index, steps in enumerate([(20, 20), (30, 40)])]
    status = decided(during(Stage.SAMPLE, *pods, status={"plan": PLAN})).status
    assert (status.recommended_step, status.verdict, status.progress) == (
        30,
        "Step 30 is recommended.",
        "2/2",
    )
    last = replace(ended(Verdict.COMPLETE), progress=judged(30, 40))
    status = decided(during(Stage.FINISH, last, complete=True, status={"plan": PLAN})).status
    assert status.message.endswith("exports/final; step 30 at strength 0.7 is recommended")


def test_pods_that_sidecars_keep_from_their_gpus_leave_their_share_to_the_others():
    done = replace(ended(Verdict.COMPLETE), finished=False)
    waiting = [ObservedPod(name=f"p{index}", index=index) for index in (1, 2)]
    observed = during(Stage.SAMPLE, done, *waiting, size=3, status={"plan": PLAN.but(sample_pods=3)})
    status = decided(observed, NOW + timedelta(minutes=1)).status
    assert (status.stage, status.attempt, status.plan.sample_pods) == (Stage.SAMPLE, 6, 1)
