"""How attempts end on a real Job controller, when a container's end is not yet its pod's."""

import pytest

from tests.harness.kubelet import report_container_end, report_end, report_start
from tests.harness.kueue import kueue_in
from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, last_words, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from vft.protocol.stages import Plan, Verdict

pytestmark = pytest.mark.slow


def training(kube, nodes, **compute):
    kube.apply(manifest(spec_with(compute={"nodes": nodes, **compute})))
    end_pods(kube, "scan-1", plan=Plan())
    pods = pods_of(kube, "train-2", count=nodes)
    for pod in pods:
        report_start(kube, pod)
    return pods


@pytest.mark.release
def test_a_sidecar_neither_keeps_a_finished_run_training_nor_holds_its_gpus(kube, operator):
    with operator():
        for pod in training(kube, 2):
            report_container_end(kube, pod, *last_words())
        status_with(kube, phase="Succeeded")
        eventually(lambda: names(kube, "jobs") == ["harbour-scan-1"])


def test_a_fault_counts_and_names_its_node_though_the_job_first_deletes_its_peers(kube, operator):
    with operator():
        *peers, culprit = training(kube, 3)
    for peer in peers:  # What the operator may find, between two writes of the Job controller.
        kube("delete", "pod", peer, "--wait=false")
    report_container_end(kube, culprit, *last_words(Verdict.HARDWARE_FAULT, message="ECC"))
    with operator():
        status = status_with(kube, attempt="3")
    assert (status["failures"], status["suspectNodes"]) == (1, [f"of-{culprit}"])


def test_kueues_eviction_and_readmission_keep_the_job(kube, operator):
    with kueue_in(kube) as kueue, operator(queue="team"):
        (pod,) = training(kube, 1)
        kueue.deactivated.add("harbour-train-2")
        status_with(kube, phase="Queued", message="is deactivated")
        kueue.deactivated.clear()
        eventually(lambda: not kube.get("job", "harbour-train-2")["spec"]["suspend"])
        report_end(kube, pod, *last_words(Verdict.INTERRUPTED))
        assert status_with(kube, message="Unschedulable")["attempt"] == 2


@pytest.mark.release
def test_after_a_node_dies_the_run_does_not_queue_behind_itself(kube, operator):
    with kueue_in(kube), operator(queue="team"):
        survivor, silent = training(kube, 2, graceSeconds=1)
        kube.patch("pod", silent, {"metadata": {"finalizers": ["example.com/never-reported"]}})
        report_end(kube, survivor, *last_words(Verdict.PEER_LOST))
        assert pods_of(kube, "train-3", count=2, seconds=60)
        assert "harbour-train-2" not in names(kube, "jobs")
