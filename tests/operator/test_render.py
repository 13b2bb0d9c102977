import json

import pytest

from tests.harness.pools import config_with
from tests.harness.specs import manifest, spec_with
from vft.protocol import names
from vft.protocol.names import PRIORITY_LABEL, QUEUE_LABEL
from vft.protocol.stages import Needs, Plan, Stage, StageRequest
from vft.protocol.status import Status
from vft.spec import Spec
from vft_operator.companions import render_service
from vft_operator.merge import merge
from vft_operator.render import render_job, render_preview

GIB = 1 << 30


def job(stage, *, pool=None, status=None, name="harbour", **spec):
    run = manifest(spec_with(**spec), name)
    run["metadata"] |= {"namespace": "default", "uid": "1234"}
    status = Status(stage=stage, attempt=3, plan=Plan(encode_pods=5)).but(**status or {})
    return render_job(run, Spec.model_validate(run["spec"]), status, config_with(**pool or {}))


def pod(body):
    return body["spec"]["template"]["spec"]


def container(body):
    return pod(body)["containers"][0]


def request(body):
    return StageRequest.model_validate_json(
        body["spec"]["template"]["metadata"]["annotations"][names.REQUEST_ANNOTATION]
    )


@pytest.mark.parametrize(
    ("stage", "pods", "cpu", "devices"),
    [
        (Stage.SCAN, 1, "500m", {}),
        (Stage.ENCODE, 5, "8000m", {"nvidia.com/gpu": "1"}),
        (Stage.SEAL, 1, "500m", {}),
        (Stage.TRAIN, 2, "64000m", {"nvidia.com/gpu": "8", "rdma/ib": "1"}),
    ],
)
def test_each_stage_asks_for_its_own_hardware(stage, pods, cpu, devices):
    fabric = {"resources": {"rdma/ib": 1}, "podTemplate": {"spec": {"hostIPC": True}}}
    body = job(stage, pool={"fabric": fabric, "queue": "team"}, compute={"nodes": 2})
    resources = container(body)["resources"]
    assert (body["spec"]["completions"], resources["requests"]["cpu"], resources["limits"]) == (
        pods,
        cpu,
        devices,
    )
    assert pod(body).get("hostIPC", False) == (stage is Stage.TRAIN)
    assert ("nodeSelector" in pod(body)) == (not devices)
    assert body["spec"]["suspend"] == (QUEUE_LABEL in body["metadata"]["labels"]) == bool(devices)


@pytest.mark.parametrize(
    ("nodes", "gpus", "devices"), [(2, 8, "32"), (1, 8, "32"), (2, 2, "8"), (1, 1, None), (1, 4, None)]
)
def test_a_gang_takes_only_its_share_of_a_nodes_fabric(nodes, gpus, devices):
    fabric = {"resources": {"vpc.amazonaws.com/efa": 32, "hugepages-2Mi": "5120Mi"}}
    body = job(Stage.TRAIN, pool={"fabric": fabric}, compute={"nodes": nodes, "gpusPerNode": gpus})
    limits = container(body)["resources"]["limits"]
    assert (limits.get("vpc.amazonaws.com/efa"), limits.get("hugepages-2Mi")) == (
        devices,
        devices and "5120Mi",
    )


@pytest.mark.parametrize(
    ("stage", "claims"),
    [(Stage.TRAIN, {"gpu-0": "one", "gpu-1": "one", "fabric-0": "nics"}), (Stage.SAMPLE, {"gpu-0": "one"})],
)
def test_gpus_and_the_fabric_may_come_by_claim_templates(kube, stage, claims):
    pool = {"gpusPerNode": 2, "gpuClaimTemplate": "one", "fabric": {"claimTemplates": ["nics"]}}
    body = job(stage, pool=pool)
    body["metadata"]["namespace"] = kube.namespace
    stored = json.loads(kube("create", "--dry-run=server", "-o=json", "-f", "-", given=body))
    assert {
        claim["name"]: claim["resourceClaimTemplateName"] for claim in pod(stored)["resourceClaims"]
    } == claims
    assert container(stored)["resources"]["claims"] == [{"name": name} for name in claims]
    assert "limits" not in container(stored)["resources"]


def test_a_pool_gives_its_image_its_gpu_type_and_its_store():
    storage = {"endpoint": "https://s3.example.com", "secretName": "team-s3"}
    body = job(Stage.SCAN, pool={"image": "with-efa", "gpuType": "H200", "storage": storage})
    spec = request(body).spec
    assert (container(body)["image"], spec.compute.gpu_type) == ("with-efa", "H200")
    assert spec.storage.endpoint == storage["endpoint"]
    assert container(body)["envFrom"] == [{"secretRef": {"name": "team-s3"}}]


def test_a_plan_gets_no_more_pods_than_the_spec_allows():
    plan = Plan(encode_pods=10**6, analyze_pods=10**6, sample_pods=10**6)
    counts = [
        job(stage, status={"plan": plan})["spec"]["parallelism"]
        for stage in (Stage.ENCODE, Stage.ANALYZE, Stage.SAMPLE)
    ]
    assert counts == [8, 16, 1]


def test_a_pod_requests_its_share_or_what_its_model_needs():
    plan = Plan(train=Needs(memory_bytes=100 * GIB, scratch_bytes=30 * GIB))
    requests = container(job(Stage.TRAIN, status={"plan": plan}, compute={"gpusPerNode": 2}))["resources"][
        "requests"
    ]
    assert (requests["memory"], requests["ephemeral-storage"]) == ("131072Mi", "30720Mi")


def test_the_request_holds_what_the_user_wrote_and_only_as_a_file():
    body = job(Stage.TRAIN, data={"source": "s3://b/$(AWS_SECRET_ACCESS_KEY)"})
    assert request(body).spec.as_written() == spec_with(
        data={"source": "s3://b/$(AWS_SECRET_ACCESS_KEY)"}, compute={"gpusPerNode": 8}
    )
    assert "$(" not in json.dumps(pod(body))


def test_secrets_reach_only_the_pods_that_need_them():
    spec = {
        "model": {"secretName": "hub"},
        "storage": {"secretName": "s3"},
        "compute": {"serviceAccountName": "me"},
    }
    for stage in Stage:
        body = job(stage, **spec)
        assert container(body)["envFrom"] == [{"secretRef": {"name": "s3"}}]
        assert any(variable["name"] == "HF_TOKEN" for variable in container(body)["env"]) == (
            stage is Stage.SCAN
        )
        assert (pod(body)["serviceAccountName"], pod(body)["automountServiceAccountToken"]) == ("me", False)


def test_the_image_is_the_specs_then_the_pinned_one_then_the_operators():
    pinned = {"trainer_image": "trainer:1"}
    bodies = [
        job(Stage.TRAIN, status=pinned, compute={"image": "mine"}),
        job(Stage.TRAIN, status=pinned),
        job(Stage.TRAIN),
    ]
    assert [container(body)["image"] for body in bodies] == ["mine", "trainer:1", "trainer:2"]


def test_the_model_cache_is_mounted_where_the_request_says():
    body = job(Stage.ENCODE, pool={"modelCache": {"persistentVolumeClaim": {"claimName": "models"}}})
    assert {"name": "model-cache", "persistentVolumeClaim": {"claimName": "models"}} in pod(body)["volumes"]
    assert {"name": "model-cache", "mountPath": str(request(body).model_cache)} in container(body)[
        "volumeMounts"
    ]


def test_queue_priority_and_grace_come_from_the_spec():
    compute = {"queue": "mine", "queuePriority": "urgent", "priorityClassName": "high", "graceSeconds": 900}
    body = job(Stage.TRAIN, pool={"queue": "team"}, compute=compute)
    assert [body["metadata"]["labels"][label] for label in (QUEUE_LABEL, PRIORITY_LABEL)] == [
        "mine",
        "urgent",
    ]
    assert (pod(body)["priorityClassName"], pod(body)["terminationGracePeriodSeconds"]) == ("high", 900)


def test_bad_nodes_are_avoided_whatever_the_template_says():
    key = "preferredDuringSchedulingIgnoredDuringExecution"
    patient = {"key": "node.kubernetes.io/not-ready", "tolerationSeconds": 900}
    template = {"spec": {"tolerations": [patient], "affinity": {"nodeAffinity": {key: [{"weight": 1}]}}}}
    spec = pod(job(Stage.TRAIN, pool={"podTemplate": template}, status={"suspect_nodes": ("gpu-7",)}))
    assert [toleration["tolerationSeconds"] for toleration in spec["tolerations"]] == [900, 60]
    theirs, ours = spec["affinity"]["nodeAffinity"][key]
    assert theirs == {"weight": 1}
    assert ours["preference"] == {
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["gpu-7"]}]
    }


@pytest.mark.parametrize("stage", Stage)
def test_shared_memory_is_always_mounted(stage):
    assert {"name": "shm", "mountPath": "/dev/shm"} in container(job(stage))["volumeMounts"]
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "16Gi"}} in pod(job(stage))[
        "volumes"
    ]


def test_attempts_share_no_host_name():
    hosts = [request(job(Stage.TRAIN, status={"attempt": attempt})).rendezvous.host for attempt in (3, 4)]
    assert hosts == ["harbour-train-3-0.harbour-train-3", "harbour-train-4-0.harbour-train-4"]


def test_a_template_reaches_into_our_container_and_adds_others():
    containers = [{"name": "trainer", "env": [{"name": "NCCL_DEBUG", "value": "INFO"}]}, {"name": "sidecar"}]
    body = job(Stage.TRAIN, pool={"podTemplate": {"spec": {"containers": containers}}})
    assert [each["name"] for each in pod(body)["containers"]] == ["trainer", "sidecar"]
    assert {"HOME", "NCCL_DEBUG"} <= {variable["name"] for variable in container(body)["env"]}


@pytest.mark.parametrize(
    ("ours", "theirs", "merged"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"c": None, "d": 3}}, {"a": {"b": 1, "d": 3}}),
        (["x"], ["y"], ["y"]),
        (
            [{"name": "v", "mountPath": "/a"}],
            [{"name": "w", "mountPath": "/a"}],
            [{"name": "w", "mountPath": "/a"}],
        ),
    ],
)
def test_merging(ours, theirs, merged):
    assert merge(ours, theirs) == merged


@pytest.mark.parametrize("stage", Stage)
def test_the_longest_name_is_admitted_under_the_restricted_level(kube, stage):
    kube("label", "namespace", kube.namespace, "pod-security.kubernetes.io/warn=restricted")
    status = {"attempt": 999, "suspect_nodes": ("a", "b"), "plan": Plan(encode_pods=999)}
    body = job(stage, name="a" * 48, status=status, compute={"nodes": 999})
    body["metadata"] |= {"namespace": kube.namespace, "uid": "5678"}
    for each in [render_service(body, owner=body), body]:
        assert kube.attempt("create", "--dry-run=server", "-f", "-", given=each).stderr == ""


def test_a_sampler_takes_one_gpu_and_only_the_stages_that_log_get_the_dashboards_key():
    assert container(job(Stage.SAMPLE))["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    tracking = {"wandb": {"project": "boats", "secretName": "wandb"}}
    keyed = {
        stage for stage in Stage if "WANDB_API_KEY" in str(container(job(stage, tracking=tracking))["env"])
    }
    assert keyed == {Stage.TRAIN, Stage.FINISH}


def test_a_preview_has_none_of_its_runs_priority():
    run = manifest(spec_with(compute={"queue": "team", "queuePriority": "high", "priorityClassName": "high"}))
    run["metadata"] |= {"namespace": "default", "uid": "1234"}
    config = config_with(podTemplate={"spec": {"priorityClassName": "pool"}}).but(
        preview_priority_class="low"
    )
    body = render_preview(run, Spec.model_validate(run["spec"]), Status(), config)
    labels = body["metadata"]["labels"]
    assert (labels[QUEUE_LABEL], labels.get(PRIORITY_LABEL), pod(body)["priorityClassName"]) == (
        "team",
        None,
        "low",
    )


def test_the_resources_labels_and_annotations_reach_jobs_and_pods_unless_they_are_orders():
    kept = {"team": "video", "app.kubernetes.io/part-of": "films", "example.com/cost-centre": "7"}
    orders = {
        QUEUE_LABEL: "x",
        "videofinetune.dev/run": "x",
        "argocd.argoproj.io/tracking-id": "x",
        "job-name": "x",
    }
    run = manifest()
    run["metadata"] |= {"namespace": "a", "uid": "1", "labels": kept | orders, "annotations": kept | orders}
    body = render_job(run, Spec.model_validate(run["spec"]), Status(stage=Stage.TRAIN), config_with())
    for metadata in (body["metadata"], body["spec"]["template"]["metadata"]):
        for found in (metadata["labels"], metadata["annotations"]):
            assert (found.items() >= kept.items(), "x" in found.values()) == (True, False)
    assert body["spec"]["template"]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"


@pytest.mark.parametrize(("gpus", "floors"), [(8, [500, 100]), (4, [500, None]), (0, [None, None])])
def test_the_pools_floors_reach_the_gangs_that_they_are_for(gpus, floors):
    body = job(
        Stage.TRAIN,
        pool={"health": {"minTeraflops": 500, "minGigabytesPerSecond": 100}},
        compute={"gpusPerNode": gpus},
    )
    request = json.loads(body["spec"]["template"]["metadata"]["annotations"]["videofinetune.dev/task"])
    assert list(request["floors"].values()) == floors
