"""`compute.minNodes`, and Volcano."""

import json
from dataclasses import replace

import pytest

from tests.harness.kubelet import report_end, report_start
from tests.harness.observations import NOW, decided, during, running, seconds_on
from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, last_words, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from vft.stages import Plan, Stage, Verdict
from vft_operator.gang_size import PAUSE_BETWEEN_SPARES
from vft_operator.observed import ObservedJob

SPEC = {"compute": {"nodes": 8, "minNodes": 2}}
SIZES = {"gang_sizes": (2, 4)}


@pytest.mark.parametrize(
    ("placed", "job", "seconds", "expected"),
    [
        (5, {}, 300, (Stage.TRAIN, None)),
        (5, {}, 301, (Stage.SCAN, 4)),
        (3, {}, 301, (Stage.SCAN, 2)),
        (1, {}, 301, (Stage.TRAIN, None)),
        (8, {}, 301, (Stage.TRAIN, None)),
        (0, {"queued": True, "suspended": True}, 301, (Stage.SCAN, 4)),
        (5, {"queued": True, "suspended": True}, 301, (Stage.TRAIN, None)),
    ],
)
def test_a_gang_that_waits_too_long_takes_the_largest_size_that_it_can(placed, job, seconds, expected):
    observed = during(Stage.TRAIN, *[running(placed_at=NOW)] * placed, size=8, spec=SPEC, status=SIZES, **job)
    status = decided(observed, seconds_on(seconds)).status
    assert (status.stage, status.nodes, status.failures) == (*expected, 0)


@pytest.mark.parametrize(("nodes", "grown"), [(2, 4), (4, None)])
def test_it_grows_once_a_spare_job_holds_the_nodes(nodes, grown):
    pod = running(placed_at=NOW)
    small = during(Stage.TRAIN, *[pod] * nodes, size=nodes, spec=SPEC, status=SIZES | {"nodes": nodes})
    assert decided(small).create_spare

    def with_spare(placed):
        spare = ObservedJob(
            name="run-spare-5",
            stage=Stage.TRAIN,
            created=NOW,
            size=nodes,
            is_spare=True,
            pods=(pod,) * placed,
        )
        return replace(small, jobs=(*small.jobs, spare))

    growing = decided(with_spare(nodes))
    assert (growing.status.stage, growing.status.nodes) == (Stage.SCAN, grown)
    assert growing.delete == ("run-train-5", "run-spare-5")

    assert decided(with_spare(1)).delete == ()
    in_vain = decided(with_spare(1), later := seconds_on(301))
    assert (in_vain.delete, in_vain.create_spare, in_vain.status.attempt) == (("run-spare-5",), False, 5)
    assert decided(replace(small, status=in_vain.status), later + PAUSE_BETWEEN_SPARES).create_spare


def nodes_asked_of(kube, job):
    template = kube.get("job", f"harbour-{job}")["spec"]["template"]
    return json.loads(template["metadata"]["annotations"]["videofinetune.dev/task"])["spec"]["compute"][
        "nodes"
    ]


@pytest.mark.slow
def test_a_run_shrinks_and_grows_back_on_a_real_job_controller(kube, operator):
    with operator(placementTimeoutSeconds=3):
        kube.apply(manifest(spec_with(compute={"nodes": 2, "minNodes": 1})))
        end_pods(kube, "scan-1", plan=Plan(smaller_gangs=(1,)))
        end_pods(kube, "scan-3", plan=Plan())
        report_start(kube, pod := pods_of(kube, "train-4")[0])
        status_with(kube, nodes="1", message="on only 1 node")
        assert nodes_asked_of(kube, "scan-3") == nodes_asked_of(kube, "train-4") == 1
        report_start(kube, spare := pods_of(kube, "spare-4")[0])
        status_with(kube, attempt="5")
        for each in (pod, spare):
            report_end(kube, each, *last_words(Verdict.INTERRUPTED))
        end_pods(kube, "scan-5", plan=Plan())
        assert len(pods_of(kube, "train-6", count=2)) == 2


@pytest.mark.slow
def test_volcano_gets_a_pod_group_for_each_gang(kube, operator):
    fields = {
        "minMember": {"type": "integer"},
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
    assert (group["spec"], pod["spec"]["schedulerName"]) == ({"minMember": 2, "queue": "video"}, "volcano")
    assert group["metadata"]["ownerReferences"][0]["kind"] == "Job"
