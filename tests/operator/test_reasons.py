"""When nothing happens, the status says why: against a real API server's admission, and a played Kueue."""

import pytest

from tests.harness.kueue import kueue_in
from tests.harness.simulated_runs import end_pods, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from tests.harness.tiers import quick_only
from vft.launch.machine import free_port
from vft.protocol.stages import Plan

pytestmark = pytest.mark.slow


def body(kind, version="v1", **content):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "rule"}, **content}


def scanned(kube, **compute):
    kube.apply(manifest(spec_with(compute=compute)))
    end_pods(kube, "scan-1", plan=Plan())


QUEUE_FAULTS = {
    "no queue": ({"queue": "typo"}, "LocalQueue typo doesn't exist"),
    "no priority class": ({"queuePriority": "urgent"}, "the WorkloadPriorityClass urgent exists"),
    "too large": ({"nodes": 3}, "request > maximum capacity"),
    "no scratch": ({}, "resource ephemeral-storage unavailable"),
}


@pytest.mark.parametrize("fault", quick_only(QUEUE_FAULTS, ["no queue", "no priority class"]))
def test_kueues_reason_is_given(kube, operator, fault):
    compute, words = QUEUE_FAULTS[fault]
    with kueue_in(kube) as kueue, operator(queue="team"):
        kueue.covered -= {"ephemeral-storage"} if fault == "no scratch" else set()
        scanned(kube, **compute)
        status_with(kube, phase="Queued", message=words)


POD_FAULTS = {
    "quota": (body("ResourceQuota", spec={"hard": {"requests.cpu": 10}}), {}, "exceeded quota: rule"),
    "limits": (
        body("LimitRange", spec={"limits": [{"type": "Container", "min": {"cpu": "1m"}, "max": {"cpu": 1}}]}),
        {},
        "must be less than or equal to cpu limit",
    ),
    "security": (None, {"hostNetwork": True}, "violates PodSecurity"),
    "account": (None, {"serviceAccountName": "absent"}, 'serviceaccount "absent" not found'),
}


@pytest.mark.parametrize("fault", POD_FAULTS)
@pytest.mark.release
def test_pods_that_are_refused_say_why_and_are_not_awaited_for_ever(kube, operator, fault):
    rule, pod, words = POD_FAULTS[fault]
    if rule:
        kube.apply(rule)
    with operator(podTemplate={"spec": pod}):
        scanned(kube, startupTimeoutSeconds=7)
        status_with(kube, phase="Pending", message=words, attempt="2")
        status = status_with(kube, lastFailure=words)
    assert status["failures"] == (fault != "quota")


def test_a_gang_whose_service_is_refused_is_not_started(kube, operator):
    kube.apply(body("ResourceQuota", spec={"hard": {"services": 0}}))
    with operator():
        scanned(kube)
        status_with(kube, phase="Pending", message="Service harbour-train-2 cannot be created")
        assert names(kube, "jobs") == ["harbour-scan-1"]
        kube("delete", "resourcequota", "rule")
        assert pods_of(kube, "train-2")


@pytest.mark.release
def test_a_webhook_that_is_down_is_named(kube, operator):
    webhook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "rules": [
            {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kube.apply(body("ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1", webhooks=[webhook]))
    with operator():
        kube.apply(manifest())
        status_with(kube, phase="Pending", message='failed calling webhook "down.example.com"')
        kube("delete", "validatingwebhookconfiguration", "rule")
        assert pods_of(kube, "scan-1")


def test_a_spec_that_only_the_operator_refuses_fails_until_it_is_corrected(kube, operator):
    with operator():
        # To the API server's regular expressions, a no-break space is no space.
        kube.apply(manifest(spec_with(compute={"image": "trainer\N{NO-BREAK SPACE}"})))
        status_with(kube, phase="Failed", message="spec.compute.image")
        kube.apply(manifest())
        status_with(kube, stage="scan")
