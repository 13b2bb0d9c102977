"""The state machine, as tables."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.harness.observations import NOW, STEP_40, decided, during, ended, running, seconds_on
from tests.harness.specs import spec_with
from vft.protocol.restart_policy import BACK_OFF
from vft.protocol.stages import Network, Plan, Progress, Stage, Verdict
from vft.protocol.status import Phase, Status
from vft.spec import Spec
from vft_operator.cleanup import DEAD_NODE_WAIT
from vft_operator.job_outcome import POD_END_WAIT
from vft_operator.observe import with_digest
from vft_operator.observed import Observed, ObservedPod


def edited(observed, **spec):
    """After a pass over its present spec."""
    status = decided(observed).status
    return replace(observed, status=status, generation=2, spec=Spec.model_validate(spec_with(**spec)))


def holding(status):
    return {condition.type for condition in status.conditions if condition.status == "True"}


@pytest.mark.parametrize(
    ("observed", "conditions"),
    [
        (during(Stage.SCAN, running(), status={"plan": None}), {"Reconciling"}),
        (during(Stage.SCAN, ended(Verdict.COMPLETE, plan=Plan()), status={"plan": None}), {"Ready"}),
        (during(Stage.SCAN, running()), {"Ready"}),
        (during(Stage.TRAIN, suspended=True), {"Ready"}),
        (during(Stage.TRAIN, ended(Verdict.CRASHED)), {"Ready"}),
        (during(Stage.TRAIN, ended(Verdict.COMPLETE)), {"Ready", "Succeeded"}),
        (during(Stage.TRAIN, ended(Verdict.REFUSED)), {"Stalled", "Failed"}),
        (replace(during(Stage.TRAIN, spec={"suspend": True}), generation=2), {"Ready", "Suspended"}),
    ],
)
def test_a_run_is_ready_from_its_first_passed_scan_and_stalled_only_when_it_has_failed(observed, conditions):
    assert holding(decided(observed).status) == conditions


def test_a_new_run_gets_a_scan():
    decision = decided(
        Observed(name="run", generation=1, spec=Spec.model_validate(spec_with()), status=Status())
    )
    assert (decision.status.phase, decision.status.stage, decision.create) == (
        Phase.SCANNING,
        Stage.SCAN,
        True,
    )


@pytest.mark.parametrize(
    ("stage", "plan", "following", "phase"),
    [
        (Stage.SCAN, Plan(encode_pods=2), Stage.ENCODE, Phase.ENCODING),
        (Stage.SCAN, Plan(), Stage.TRAIN, Phase.TRAINING),
        (Stage.SCAN, Plan(complete=True), None, Phase.SUCCEEDED),
        (Stage.ENCODE, None, Stage.SEAL, Phase.ENCODING),
        (Stage.SEAL, None, Stage.TRAIN, Phase.TRAINING),
        (Stage.TRAIN, None, None, Phase.SUCCEEDED),
    ],
)
def test_a_complete_stage_leads_to_the_next(stage, plan, following, phase):
    decision = decided(during(stage, ended(Verdict.COMPLETE, plan=plan), complete=True))
    assert (decision.status.stage, decision.status.phase) == (following, phase)
    assert (decision.create, decision.delete) == (following is not None, ())
    assert decision.status.trainer_image == ("trainer:1" if stage is Stage.SCAN else None)


CRASH = ended(Verdict.CRASHED, "connection closed", after=1)
FAILED = {"failure": "backoff limit"}
ENDINGS = {
    "refused": ([CRASH, ended(Verdict.REFUSED, "bad spec", after=2)], FAILED, (None, 0, "bad spec")),
    "first crash": ([CRASH, ended(Verdict.CRASHED, "ECC")], FAILED, (Stage.TRAIN, 1, "ECC")),
    "hung": ([CRASH, ended(Verdict.HUNG, "silent", after=2)], FAILED, (Stage.TRAIN, 1, "silent")),
    "stale": ([ended(Verdict.STALE, "entry gone")], FAILED, (Stage.SCAN, 1, "entry gone")),
    "stopped": ([ended(Verdict.INTERRUPTED, "on request")], FAILED, (Stage.TRAIN, 0, "on request")),
    "preempted": ([CRASH, running(disruption="Preempted")], FAILED, (Stage.TRAIN, 0, "Preempted")),
    "dead node": ([running(), running(deletion_deadline=NOW)], {}, (Stage.TRAIN, 0, "was deleted")),
    "lost and gone": ([CRASH], {"failure": "has condition DisruptionTarget"}, (Stage.TRAIN, 0, "Disruption")),
    "pressure": (
        [running(disruption="Kubelet", eviction="low on memory")],
        {},
        (Stage.TRAIN, 1, "low on memory"),
    ),
    "vanished": ([ended(Verdict.PEER_LOST)], FAILED | {"size": 2}, (Stage.TRAIN, 0, "vanished")),
    "partitioned": (
        [ended(Verdict.PEER_LOST, "lost contact")] * 2,
        FAILED | {"size": 2},
        (Stage.TRAIN, 1, "contact"),
    ),
    "peers deleted first": ([running(deletion_deadline=NOW), CRASH], {"size": 2}, (Stage.TRAIN, 1, "closed")),
    "killed at the end of grace": (
        [replace(CRASH, deletion_deadline=NOW)],
        {},
        (Stage.TRAIN, 0, "was deleted"),
    ),
    "beside a sidecar": ([replace(CRASH, finished=False)], {}, (Stage.TRAIN, 1, "closed")),
    "no pods left": ([], FAILED, (Stage.TRAIN, 1, "backoff limit")),
}


@pytest.mark.parametrize(("pods", "job", "expected"), ENDINGS.values(), ids=ENDINGS)
def test_endings_are_told_apart(pods, job, expected):
    status = decided(during(Stage.TRAIN, *pods, **job)).status
    assert (status.stage, status.failures) == expected[:2]
    assert expected[2] in status.message


def test_a_scan_whose_plan_is_lost_is_repeated():
    status = decided(during(Stage.SCAN, complete=True)).status
    assert (status.stage, status.attempt, status.failures) == (Stage.SCAN, 6, 0)


def test_one_lost_encoder_does_not_stop_the_others():
    assert (
        decided(
            during(Stage.ENCODE, running(), running(disruption="Preempted", deletion_deadline=NOW))
        ).status.attempt
        == 5
    )


def test_crashes_back_off_and_stop_at_the_third_without_progress():
    observed = during(Stage.TRAIN, CRASH, status={"failures": 1}, **FAILED)
    waiting = replace(observed, status=decided(observed).status)
    assert [decided(waiting, NOW + BACK_OFF * n).create for n in (1, 2)] == [False, True]
    assert decided(during(Stage.TRAIN, CRASH, status={"failures": 2}, **FAILED)).status.phase is Phase.FAILED
    for stage, progress in [(Stage.TRAIN, STEP_40), (Stage.ENCODE, Progress(done=1, total=9, saved=1))]:
        progressed = during(stage, replace(CRASH, progress=progress), status={"failures": 2}, **FAILED)
        assert decided(progressed).status.failures == 1


def test_old_pods_delay_the_next_attempt_for_a_bounded_time():
    observed = during(Stage.TRAIN, running(deletion_deadline=NOW))
    first = decided(observed)
    assert (first.create, first.delete) == (False, ("run-train-5",))
    later = replace(observed, status=first.status, jobs=(), orphaned_pods=observed.jobs[0].pods)
    assert [decided(later, NOW + DEAD_NODE_WAIT * n).create for n in (0.9, 1)] == [False, True]


@pytest.mark.parametrize("last_failure", [None, "rank 3 crashed long ago"])
def test_a_preempted_run_shows_no_time_left_until_it_trains_again(last_failure):
    saving = running(progress=STEP_40, deletion_deadline=NOW)
    queued = decided(
        during(Stage.TRAIN, saving, suspended=True, status={"last_failure": last_failure})
    ).status
    assert (queued.phase, queued.progress, queued.time_left) == (Phase.QUEUED, "40/100", None)
    admitted = decided(replace(during(Stage.TRAIN, running()), status=queued)).status
    assert (admitted.phase, admitted.message, admitted.seconds_left) == (
        Phase.TRAINING,
        "Loading the model",
        None,
    )


@pytest.mark.parametrize(
    ("observed", "phase", "words"),
    [
        (during(Stage.TRAIN, running(deletion_deadline=NOW), suspended=True), Phase.QUEUED, "queue"),
        (during(Stage.TRAIN, ObservedPod(name="p", blocked="Unschedulable")), Phase.QUEUED, "Unschedulable"),
        (during(Stage.SCAN, ObservedPod(name="p", blocked="ErrImagePull")), Phase.PENDING, "ErrImagePull"),
        (during(Stage.TRAIN), Phase.TRAINING, "kubectl describe job run-train-5"),
        (during(Stage.TRAIN, running()), Phase.TRAINING, "Loading"),
        (
            during(Stage.TRAIN, running(), status={"last_failure": "x", "time_left": "1s"}),
            Phase.TRAINING,
            "Training",
        ),
        (during(Stage.TRAIN, running(progress=STEP_40)), Phase.TRAINING, "step 20 is saved"),
        (during(Stage.SCAN, spec={"compute": {"pool": "a100"}}), Phase.FAILED, "pools are h100"),
        (during(Stage.SCAN, spec={"compute": {"gpusPerNode": 9}}), Phase.FAILED, "has 8"),
        (during(Stage.SCAN, spec={"compute": {"contextParallel": 3}}), Phase.FAILED, "which is 8 here"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_status_says_why(observed, phase, words):
    status = decided(observed).status
    assert (status.phase, status.attempt) == (phase, 5)
    assert words in status.message


def test_progress_is_shown():
    status = decided(during(Stage.TRAIN, running(progress=STEP_40), running(progress=STEP_40))).status
    assert (status.progress, status.step, status.loss, status.time_left) == ("40/100", 40, 0.1235, "1h6m")
    assert (status.done, status.total, status.seconds_left) == (40, 100, 4000)
    encoders = [running(progress=Progress(done=n, total=10, seconds_left=n)) for n in (3, 4)]
    status = decided(during(Stage.ENCODE, *encoders)).status
    assert (status.progress, status.step, status.time_left) == ("7/20", None, "4s")


@pytest.mark.parametrize("verdict", [Verdict.COMPLETE, Verdict.REFUSED])
def test_an_ended_run_holds_until_it_is_edited_or_retried(verdict):
    ending = {"complete": True} if verdict is Verdict.COMPLETE else FAILED
    observed = during(Stage.TRAIN, ended(verdict), **ending)
    over = replace(observed, status=decided(observed).status, jobs=())
    idle = decided(over, NOW + timedelta(days=1))
    assert (idle.status, idle.create, idle.again_in) == (over.status, False, None)
    for woken in (edited(over, train={"steps": 7}), replace(over, retry="1")):
        decision = decided(woken)
        assert (decision.status.stage, decision.create) == (Stage.SCAN, True)
        assert holding(decision.status) == {"Reconciling"}


def test_suspending_ends_the_job():
    decision = decided(replace(during(Stage.TRAIN, running(), spec={"suspend": True}), generation=2))
    assert (decision.status.phase, decision.delete, decision.create) == (
        Phase.SUSPENDED,
        ("run-train-5",),
        False,
    )


@pytest.mark.parametrize(("attempt", "shown"), [(5, (44, "44/100")), (0, (None, None))])
def test_a_suspended_run_shows_the_step_that_its_own_pods_saved_as_they_stopped(attempt, shown):
    last = STEP_40.but(done=44, saved=44)
    pod = ended(Verdict.INTERRUPTED, stage=Stage.TRAIN, deletion_deadline=NOW, progress=last)
    suspended = during(None, spec={"suspend": True}, status={"phase": Phase.SUSPENDED, "attempt": attempt})
    status = decided(replace(suspended, jobs=(), orphaned_pods=(pod,))).status
    assert (status.phase, status.saved_step, status.progress) == (Phase.SUSPENDED, *shown)


def test_a_run_that_is_created_suspended_tells_commands_its_pools_store():
    spec = Spec.model_validate(spec_with(suspend=True))
    new = Observed(name="run", generation=1, spec=spec, status=Status())
    status = decided(new, storage={"endpoint": "https://store.example.com"}).status
    assert (status.phase, status.storage.endpoint) == (Phase.SUSPENDED, "https://store.example.com")


def test_a_hardware_fault_names_its_node():
    pods = [
        ended(Verdict.PEER_LOST, node="gpu-1"),
        ended(Verdict.HARDWARE_FAULT, "ECC", node="gpu-7", after=1),
    ]
    status = decided(
        during(Stage.TRAIN, *pods, size=2, status={"suspect_nodes": ("gpu-3",)}, **FAILED)
    ).status
    assert (status.suspect_nodes, status.failures) == (("gpu-3", "gpu-7"), 1)
    assert status.message == "Restarting because node gpu-7 is suspect: ECC"


def test_a_half_placed_gang_lets_go_at_no_cost():
    def gang(name, **job):
        pods = replace(running(placed_at=NOW), name=name), ObservedPod(name="q", blocked="Unschedulable")
        return during(Stage.TRAIN, *pods, size=2, **job)

    assert decided(gang("a"), seconds_on(300)).delete == ()
    first, rival = (decided(gang(name), seconds_on(301)) for name in "ab")
    assert (first.delete, first.status.failures) == (("run-train-5",), 0)
    assert "only 1 of 2 pods found a node" in first.status.message
    assert seconds_on(301) < first.status.not_before != rival.status.not_before
    assert decided(gang("a"), seconds_on(61), placementTimeoutSeconds=60).delete


def test_start_up_has_a_limit_that_training_and_queueing_do_not():
    spec = {"compute": {"startupTimeoutSeconds": 60}}
    pods = [
        ObservedPod(name="p", placed_at=NOW, blocked="ErrImagePull"),
        running(placed_at=NOW),
        ObservedPod(name="p"),
    ]
    stuck, *others = (decided(during(Stage.TRAIN, pod, spec=spec), seconds_on(61)).status for pod in pods)
    assert (stuck.failures, stuck.last_failure) == (1, "pod p did not start within 1m0s (ErrImagePull)")
    assert [status.attempt for status in others] == [5, 5]


def test_the_deadline_frees_the_gpus_and_only_a_retry_resets_it():
    observed = during(Stage.TRAIN, running(), spec={"deadlineSeconds": 100})
    edited = decided(replace(observed, generation=2), seconds_on(99)).status
    assert (edited.stage, edited.started_at) == (Stage.SCAN, NOW)
    late = decided(observed, seconds_on(100))
    assert (late.status.phase, late.delete) == (Phase.FAILED, ("run-train-5",))
    retried = decided(replace(observed, status=late.status, jobs=(), retry="1"), seconds_on(500)).status
    assert (retried.stage, retried.started_at, retried.finished_at) == (Stage.SCAN, seconds_on(500), None)


def test_a_finished_run_wakes_itself_for_its_time_to_live():
    observed = during(
        Stage.TRAIN, ended(Verdict.COMPLETE), complete=True, spec={"ttlSecondsAfterFinished": 60}
    )
    done = decided(observed)
    assert (done.expired, done.again_in) == (False, timedelta(seconds=60))
    assert decided(replace(observed, status=done.status), seconds_on(60)).expired


@pytest.mark.parametrize(("rdma", "tcp"), [(True, True), (True, False), (False, True)])
def test_tcp_on_a_pool_with_rdma_is_warned_of(rdma, tcp):
    progress = STEP_40.but(network=Network(transport="X", is_tcp=tcp, gigabytes_per_second=1.234))
    status = decided(during(Stage.TRAIN, running(progress=progress)), fabric={"rdma": rdma}).status
    assert status.network == "1.23 GB/s over X"
    assert ("runs on TCP" in status.message) == (rdma and tcp)


def test_a_stage_that_outlasts_the_start_up_limit_ends_by_its_container():
    pod = replace(ended(Verdict.COMPLETE, after=9000, placed_at=NOW), finished=False)
    observed = during(Stage.TRAIN, pod)
    first = decided(observed, seconds_on(9000))
    assert (first.status.phase, first.delete) == (Phase.SUCCEEDED, ()), "its log is not thrown away"
    assert first.again_in < POD_END_WAIT
    later = decided(replace(observed, status=first.status), seconds_on(9000) + POD_END_WAIT)
    assert later.delete == ("run-train-5",)


def test_a_job_keeps_its_log_though_its_controller_is_slow_to_call_it_complete():
    assert decided(during(Stage.TRAIN, ended(Verdict.COMPLETE)), seconds_on(120)).delete == ()


def test_a_stage_is_complete_only_when_each_index_is():
    done = ended(Verdict.COMPLETE)
    stages = [
        decided(during(Stage.ENCODE, done, replace(done, index=n), size=2)).status.stage for n in (0, 1)
    ]
    assert stages == [Stage.ENCODE, Stage.SEAL]


def test_encoders_that_are_done_do_not_keep_the_gpus_from_those_that_wait():
    done = replace(ended(Verdict.COMPLETE, placed_at=NOW), finished=False)
    for other, stage in [(ObservedPod(name="q"), Stage.SCAN), (running(placed_at=NOW), Stage.ENCODE)]:
        status = decided(during(Stage.ENCODE, done, other, size=2), NOW + POD_END_WAIT).status
        assert (status.stage, status.failures) == (stage, 0)


def test_a_failed_job_with_a_pod_on_a_dead_node_is_deleted_as_the_next_is_created():
    observed = during(
        Stage.TRAIN, ended(Verdict.PEER_LOST), running(disruption="Taint", deletion_deadline=NOW), **FAILED
    )
    waiting = replace(observed, status=decided(observed).status)
    steps = [decided(waiting, NOW + DEAD_NODE_WAIT * n) for n in (0.9, 1)]
    assert [(each.delete, each.create) for each in steps] == [((), False), (("run-train-5",), True)]


@pytest.mark.parametrize(
    ("change", "restarts"),
    [
        ({"ttlSecondsAfterFinished": 5}, False),
        ({"deadlineSeconds": 500}, False),
        ({"train": {"steps": 7}}, True),
    ],
)
def test_an_edit_that_concerns_only_the_operator_restarts_nothing(change, restarts):
    for pod in (running(), ended(Verdict.COMPLETE)):
        status = decided(edited(during(Stage.TRAIN, pod), **change)).status
        assert (status.attempt, status.observed_generation) == (5 + restarts, 2)


def test_a_later_deadline_continues_a_run_that_missed_its_own():
    late = during(Stage.TRAIN, running(), spec={"deadlineSeconds": 1}, status={"started_at": seconds_on(-5)})
    assert decided(edited(late, deadlineSeconds=1, ttlSecondsAfterFinished=9)).status.phase is Phase.FAILED
    assert decided(edited(late, deadlineSeconds=100)).status.stage is Stage.SCAN


@pytest.mark.parametrize(("stage", "status"), [(Stage.TRAIN, {}), (Stage.SCAN, {"pool": "old"})])
def test_a_run_whose_pool_is_renamed_goes_on_and_its_next_job_waits(stage, status):
    details = {"spec": {"compute": {"pool": "old"}}, "status": status}
    under_way = decided(during(stage, running(), **details))
    assert (under_way.status.stage, under_way.delete) == (stage, ())
    stopped = decided(during(stage, ended(Verdict.INTERRUPTED), **details, **FAILED))
    assert (stopped.status.phase, stopped.create) == (Phase.PENDING, False)
    assert "compute.pool is old" in stopped.status.message


def test_a_stage_that_succeeds_clears_the_failures_but_rescans_are_still_bounded():
    scan = during(Stage.SCAN, ended(Verdict.COMPLETE, plan=Plan()), status={"failures": 2, "rescans": 2})
    status = decided(scan).status
    assert (status.failures, status.rescans) == (0, 2)
    stale = ended(Verdict.STALE)
    assert decided(during(Stage.TRAIN, stale, status={"rescans": 2})).status.phase is Phase.FAILED
    progressed = during(Stage.TRAIN, replace(stale, progress=STEP_40), status={"rescans": 2})
    assert decided(progressed).status.stage is Stage.SCAN


@pytest.mark.parametrize(("saved", "shown"), [(20, 20), (0, None)])
def test_the_saved_step_falls_when_its_checkpoint_proves_damaged(saved, shown):
    pod = running(progress=Progress(done=saved, total=100, saved=saved))
    status = decided(during(Stage.TRAIN, pod, status={"saved_step": 60, "failures": 1})).status
    assert (status.saved_step, status.failures) == (shown, 1)


def test_warnings_about_the_store_and_the_data_outlast_the_one_about_memory():
    plan = Plan(warning="may not fit", store_warning="ignores conditions", input_warning="misread")
    status = decided(
        during(Stage.TRAIN, running(progress=STEP_40), status={"plan": plan, "warning": plan.warning})
    )
    assert status.status.warning == "misread. Also, ignores conditions"


@pytest.mark.parametrize(
    ("image", "image_id", "is_pinned"),
    [
        ("example.com:5000/team/trainer:1", "example.com:5000/team/trainer@sha256:ab", True),
        ("example.com:5000/trainer", "docker-pullable://example.com:5000/trainer@sha256:ab", True),
        ("team/trainer:1", "docker.io/team/trainer@sha256:ab", True),
        ("localhost/trainer:1", "sha256:ab", False),
        ("localhost/trainer:1", "docker.io/library/import-2030-01-01@sha256:ab", False),
        ("example.com/trainer@sha256:cd", "example.com/trainer@sha256:ab", False),
    ],
)
def test_only_a_digest_that_a_registry_knows_is_pinned(image, image_id, is_pinned):
    assert with_digest(image, image_id) == image + "@sha256:ab" * is_pinned


@pytest.mark.parametrize("unused", [None, "train.learningRate was 1 and is now 2"])
def test_a_finished_run_stays_succeeded_and_a_condition_names_what_went_unused(unused):
    scanned = ended(Verdict.COMPLETE, plan=Plan(complete=True, unused_changes=unused))
    status = decided(during(Stage.SCAN, scanned)).status
    messages = {
        condition.type: condition.message for condition in status.conditions if condition.status == "True"
    }
    assert (status.phase, "Succeeded" in messages) == (Phase.SUCCEEDED, True)
    assert messages.get("ChangesUnused") == unused
