"""The queue and its administrator decide when a Job runs."""

from dataclasses import replace

import pytest

from tests.harness.kubelet import report_end, report_start
from tests.harness.kueue import kueue_in
from tests.harness.observations import NOW, decided, during, running, seconds_on
from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, last_words, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from vft.protocol.stages import Plan, Stage, Verdict
from vft.protocol.status import Phase
from vft.spec.model import Compute
from vft_operator.exclusions import Exclusion
from vft_operator.observed import Admission, Eviction, ObservedPod

BAD = {"gpu-7": Exclusion(reason="ECC")}
PENDING = ObservedPod(name="q", blocked="Unschedulable")


@pytest.mark.parametrize(
    "details",
    [
        {"status": {"avoided_nodes": ("gpu-3",)}},
        {
            "spec": {"compute": {"nodes": 4, "minNodes": 1}},
            "status": {"plan": Plan(smaller_gangs=(1, 2), trains_on_any_size=True)},
        },
    ],
)
def test_a_job_that_waits_in_a_queue_is_never_replaced(details):
    waiting = during(Stage.TRAIN, size=4, queued=True, suspended=True, excluded_nodes=(), **details)
    decision = decided(replace(waiting, exclusions=BAD), seconds_on(10**6))
    assert (decision.status.attempt, decision.delete, decision.update_affinity) == (5, (), True)


@pytest.mark.parametrize(
    ("asked", "suspended", "attempt"),
    [
        ({"queue": "taem"}, True, 6),
        ({"queue": "team", "queuePriority": "misspelt"}, True, 6),
        ({"queue": "team"}, True, 5),
        ({"queue": "taem"}, False, 5),
    ],
)
def test_a_corrected_label_moves_a_job_that_waits_and_no_other(asked, suspended, attempt):
    job = {"queued": True, "suspended": suspended, "compute": Compute(**asked)}
    observed = during(Stage.TRAIN, spec={"compute": {"queue": "team"}}, **job)
    assert decided(observed).status.attempt == attempt


def test_a_run_is_not_called_training_before_its_job_has_reached_the_queue():
    observed = replace(during(Stage.TRAIN), jobs=())
    assert decided(observed, queue="team").status.phase is Phase.QUEUED


def test_an_edit_does_not_undo_a_deactivation():
    deactivated = {"queued": True, "suspended": True, "admission": Admission(is_deactivated=True)}
    edited = during(Stage.TRAIN, blocked="it is deactivated", status={"attempt": 7}, **deactivated)
    decision = decided(edited)
    assert (decision.create, decision.delete) == (False, ())
    assert decision.status.message == "Job run-train-5 holds it back: it is deactivated"
    decision = decided(replace(edited, jobs=(replace(edited.jobs[0], admission=Admission()),)))
    assert (decision.create, decision.delete) == (True, ("run-train-5",))


@pytest.mark.parametrize(("node", "attempt"), [("gpu-1", 5), ("gpu-7", 6)])
def test_an_admitted_job_is_replaced_only_if_it_has_landed_on_a_newly_excluded_node(node, attempt):
    admitted = during(
        Stage.TRAIN, running(node=node, placed_at=NOW), PENDING, size=2, queued=True, excluded_nodes=()
    )
    assert decided(replace(admitted, exclusions=BAD)).status.attempt == attempt


def test_an_admitted_gang_that_cannot_fit_lets_go_for_longer_each_time_until_a_node_is_cleared():
    def letting_go(tries):
        pods = running(placed_at=NOW), PENDING
        observed = during(
            Stage.TRAIN,
            *pods,
            size=2,
            queued=True,
            excluded_nodes=("gpu-7",),
            status={"failed_placements": tries},
        )
        return replace(observed, exclusions=BAD)

    statuses = [decided(letting_go(tries), seconds_on(301)).status for tries in range(5)]
    pauses = [(status.not_before - seconds_on(301)).total_seconds() for status in statuses]
    assert (pauses == sorted(pauses), pauses[0] <= 150, pauses[-1]) == (True, True, 3600)
    assert "only 1 of 2 pods found a node within 5m0s; excluded as bad: gpu-7" in statuses[-1].message
    pausing = replace(letting_go(0), status=statuses[-1], jobs=())
    assert not decided(pausing, seconds_on(900)).create
    assert decided(replace(pausing, exclusions={}), seconds_on(900)).create


def test_each_of_kueues_own_timeouts_counts_once_and_the_third_ends_the_run():
    observed, seen = during(Stage.TRAIN, queued=True, suspended=True), []
    for minute in (1, 1, 2, 2, 3):
        timeout = Eviction(seconds_on(60 * minute), "Exceeded the PodsReady timeout")
        job = replace(observed.jobs[0], admission=Admission(timeout=timeout))
        observed = replace(observed, status=decided(replace(observed, jobs=(job,))).status)
        seen.append((observed.status.failures, observed.status.attempt))
    assert (seen, observed.status.phase) == ([(1, 5), (1, 5), (2, 5), (2, 5), (3, 5)], Phase.FAILED)
    assert "Exceeded the PodsReady timeout" in observed.status.message


def test_a_resumed_gang_waits_for_a_pod_that_is_still_saving_and_says_so():
    saving = running(deletion_deadline=seconds_on(400))
    resumed = during(Stage.TRAIN, running(placed_at=NOW), size=2, queued=True, earlier_pods=(saving,))
    decision = decided(resumed, seconds_on(400))
    assert (decision.delete, decision.remove_pods, decision.status.phase) == ((), (), Phase.QUEUED)
    assert decided(resumed, seconds_on(430)).remove_pods == ("p",)


@pytest.mark.slow
@pytest.mark.release
def test_a_deactivated_job_stays_and_learns_of_excluded_nodes_in_place(kube, operator):
    def pod():
        return kube.get("job", "harbour-train-2")["spec"]["template"]["spec"]

    with kueue_in(kube) as kueue, operator():
        kueue.deactivated.add("harbour-train-2")
        labelled = manifest()
        labelled["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
        kube.apply(labelled)
        end_pods(kube, "scan-1", plan=Plan())
        status_with(kube, message="is deactivated")
        kube("create", "configmap", "excluded", "--from-literal=gpu-7=ECC")
        barred = eventually(lambda: "gpu-7" in str(found := pod()) and found)
        kube("delete", "configmap", "excluded")
        cleared = eventually(lambda: "gpu-7" not in str(found := pod()) and found)
    assert barred["tolerations"] != cleared["tolerations"], "or Kueue would keep the old affinity"
    assert names(kube, "jobs") == ["harbour-scan-1", "harbour-train-2"]


@pytest.mark.slow
@pytest.mark.release
def test_a_pod_whose_node_dies_during_a_preemption_is_replaced_in_the_same_job(kube, operator):
    with kueue_in(kube) as kueue, operator(queue="team"):
        kube.apply(manifest(spec_with(compute={"nodes": 2, "graceSeconds": 1})))
        end_pods(kube, "scan-1", plan=Plan())
        alive, dead = pods_of(kube, "train-2", count=2)
        for pod in (alive, dead):
            report_start(kube, pod)
        status_with(kube, phase="Training", message="Loading")
        kueue.gpus = 0
        status_with(kube, phase="Queued")
        report_end(kube, alive, *last_words(Verdict.INTERRUPTED))
        kube("delete", "pod", alive, "--force", "--ignore-not-found")
        kueue.gpus = 16
        status_with(kube, phase="Queued", message="1 pod from before a preemption")
        eventually(lambda: not {alive, dead} & {*pods_of(kube, "train-2", count=2, seconds=60)}, seconds=60)
        assert status_with(kube, message="Unschedulable")["attempt"] == 2
