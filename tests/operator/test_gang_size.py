"""`compute.minNodes`, and Volcano."""

import json
from dataclasses import replace

import pytest

from tests.harness.kubelet import report_end, report_start
from tests.harness.kueue import kueue_in
from tests.harness.observations import NOW, decided, during, ended, running, seconds_on
from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, last_words, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from vft.protocol.stages import Plan, Stage, Verdict
from vft_operator.observed import ObservedJob, ObservedPod

SPEC = {"compute": {"nodes": 8, "minNodes": 2}}
PLAN = Plan(smaller_gangs=(2, 4), trains_on_any_size=True)
PLACED, PENDING = running(placed_at=NOW), ObservedPod(name="q", blocked="Unschedulable")


def gang(*pods, size, status=None, **job):
    return during(Stage.TRAIN, *pods, size=size, spec=SPEC, status={"plan": PLAN} | (status or {}), **job)


@pytest.mark.parametrize(
    ("placed", "seconds", "attempt", "nodes"),
    [
        (5, 300, 5, None),
        (5, 301, 6, 4),
        (3, 301, 6, 2),
        (1, 301, 6, None),
        (8, 301, 5, None),
        (0, 9999, 5, None),
    ],
)
def test_a_gang_takes_the_largest_size_that_its_placed_pods_allow(placed, seconds, attempt, nodes):
    observed = gang(*[PLACED] * placed, *[PENDING] * (8 - placed), size=8)
    status = decided(observed, seconds_on(seconds)).status
    assert (status.stage, status.attempt, status.nodes, status.failures) == (Stage.TRAIN, attempt, nodes, 0)


def test_a_small_gang_that_trains_is_left_alone_and_nothing_waits_beside_it():
    decision = decided(gang(PLACED, PLACED, size=2), seconds_on(10**6))
    assert (decision.status.attempt, decision.create, decision.delete) == (5, False, ())
    assert decision.status.message.endswith("on only 2 nodes until it restarts")


@pytest.mark.parametrize(("seconds", "nodes"), [(3599, 2), (3600, None)])
def test_a_restart_asks_for_all_nodes_unless_that_has_just_failed(seconds, nodes):
    observed = gang(ended(Verdict.CRASHED), PLACED, size=2, status={"grow_after": seconds_on(3600)})
    assert decided(observed, seconds_on(seconds)).status.nodes == nodes


def test_a_small_gang_that_has_lost_its_nodes_waits_for_all():
    observed = gang(PENDING, PENDING, size=2, status={"grow_after": seconds_on(3600)})
    assert decided(observed, seconds_on(301)).status.nodes is None


def test_a_gang_whose_image_needs_a_scan_for_another_size_keeps_its_size():
    older = {"plan": PLAN.but(trains_on_any_size=False)}
    assert decided(gang(ended(Verdict.CRASHED), PLACED, size=2, status=older)).status.nodes == 2
    assert (
        decided(gang(*[PLACED] * 4, *[PENDING] * 4, size=8, status=older), seconds_on(301)).status.nodes
        is None
    )


def test_a_gang_is_not_admitted_to_what_its_own_last_job_has_left_over():
    last = ObservedJob(name="run-train-4", stage=Stage.TRAIN, created=NOW, queued=True, failure="crashed")
    observed = gang(size=8)
    created = [
        decided(replace(observed, jobs=(replace(last, is_finished=done),))).create for done in (False, True)
    ]
    assert created == [False, True]


def requests_of(kube, pods):
    """The size that each pod is told, and whether it may be scheduled."""
    bodies = [kube.get("pod", pod) for pod in pods]
    requests = [json.loads(body["metadata"]["annotations"]["videofinetune.dev/task"]) for body in bodies]
    is_free = not any(body["spec"].get("schedulingGates") for body in bodies)
    return is_free and {(request["pods"], len(request["peers"])) for request in requests}


@pytest.mark.slow
def test_kueue_chooses_the_size_anew_at_each_admission_of_the_same_job(kube, operator):
    with kueue_in(kube) as kueue, operator(queue="team"):
        kube.apply(manifest(spec_with(compute={"nodes": 3, "minNodes": 1})))
        end_pods(kube, "scan-1", plan=Plan(smaller_gangs=(1, 2), trains_on_any_size=True))
        small = pods_of(kube, "train-2", count=2)
        assert eventually(lambda: requests_of(kube, small)) == {(2, 2)}
        for pod in small:
            report_start(kube, pod)
        status_with(kube, nodes="2", message="on only 2 nodes")

        kueue.deactivated.add("harbour-train-2")
        status_with(kube, phase="Queued")
        for pod in small:
            report_end(kube, pod, *last_words(Verdict.INTERRUPTED))
        kube("delete", "pods", *small, "--force", "--ignore-not-found")
        kueue.gpus, kueue.deactivated = 24, set()
        whole = pods_of(kube, "train-2", count=3)
        assert eventually(lambda: requests_of(kube, whole)) == {(3, 3)}
        assert "nodes" not in status_with(kube, attempt="2", message="Unschedulable")


@pytest.mark.slow
def test_volcano_gets_a_pod_group_for_each_gang(kube, operator):
    fields = {
        "minMember": {"type": "integer"},
        "minResources": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "queue": {"type": "string"},
        "priorityClassName": {"type": "string"},
    }
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.volcano.sh"},
        "spec": {
            "group": "scheduling.volcano.sh",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [
                {"name": "v1beta1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }
    with operator(volcanoQueue="video"):
        kube.apply(manifest(spec_with(compute={"nodes": 2})))
        end_pods(kube, "scan-1", plan=Plan())
        status_with(kube, phase="Pending", message="PodGroup harbour-train-2 cannot be created")
        kube.apply(crd)
        pod = kube.get("pod", pods_of(kube, "train-2", count=2)[0])
        eventually(lambda: names(kube, "services"))
    group = kube.get("podgroups", pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"])
    resources = group["spec"].pop("minResources")
    assert (resources["nvidia.com/gpu"], resources["cpu"]) == ("16", "128")
    assert (group["spec"], pod["spec"]["schedulerName"]) == ({"minMember": 2, "queue": "video"}, "volcano")
    assert group["metadata"]["ownerReferences"][0]["kind"] == "Job"
