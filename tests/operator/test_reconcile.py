"""The operator's process against a real API server and Job controller. The test plays the kubelet."""

import json
import time

import psutil
import pytest
import urllib3

from tests.harness import chaos
from tests.harness.kubelet import report_end
from tests.harness.processes import eventually
from tests.harness.simulated_runs import end_pods, last_words, names, pods_of, status_with
from tests.harness.specs import manifest, spec_with
from tests.harness.tools import ROOT
from vft.launch.machine import free_port
from vft.protocol.stages import Plan, Verdict

pytestmark = pytest.mark.slow


def test_a_run_passes_through_its_stages_though_the_operator_is_killed_in_each(kube, operator):
    kube.apply(manifest(spec_with(compute={"nodes": 2})))
    for job, count, plan in [("scan-1", 1, Plan(encode_pods=3)), ("encode-2", 3, None), ("seal-3", 1, None)]:
        with operator():
            end_pods(kube, job, count=count, plan=plan)
    with operator():
        eventually(lambda: names(kube, "services") == ["harbour-train-4"])
        end_pods(kube, "train-4", count=2)
        kube("wait", "--for=condition=Succeeded", "vft/harbour")
    finished = kube.get("vft", "harbour")
    assert finished["status"]["export"] == "s3://runs/harbour/exports/final"
    assert "finalizers" not in finished["metadata"]
    assert names(kube, "jobs") == ["harbour-encode-2", "harbour-scan-1", "harbour-seal-3", "harbour-train-4"]

    kube("delete", "vft", "harbour")
    eventually(lambda: not names(kube, "jobs,pods,services"))


def test_a_failure_holds_until_it_is_retried(kube, operator):
    with operator():
        kube.apply(manifest())
        end_pods(kube, "scan-1", Verdict.REFUSED, message="no such bucket")
        status_with(kube, phase="Failed", message="no such bucket")
        kube("annotate", "vft", "harbour", "videofinetune.dev/retry=1")
        end_pods(kube, "scan-2", plan=Plan(complete=True))
        status_with(kube, phase="Succeeded")
        eventually(lambda: names(kube, "jobs") == ["harbour-scan-2"])


def test_a_queued_job_is_left_to_its_queue(kube, operator):
    with operator(queue="team"):
        kube.apply(manifest())
        end_pods(kube, "scan-1", plan=Plan())
        status_with(kube, phase="Queued", message="queue")
        eventually(lambda: "harbour-train-2" in names(kube, "jobs"))
        for suspend, message in [(False, "Unschedulable"), (True, "queue"), (False, "Unschedulable")]:
            kube.patch("job", "harbour-train-2", {"spec": {"suspend": suspend}})
            assert status_with(kube, message=message)["attempt"] == 2


def test_a_mistake_in_a_pools_template_shows_in_the_status(kube, operator):
    with operator(podTemplate={"spec": {"nodeSelecter": {"a": "b"}}}):
        kube.apply(manifest())
        end_pods(kube, "scan-1", plan=Plan())
        assert status_with(kube, message="nodeSelecter")["phase"] == "Pending"


def test_a_finished_run_is_counted_and_deleted_after_its_time_to_live(kube, operator):
    url = f"http://127.0.0.1:{free_port()}"
    with operator("--metrics", url):
        kube.apply(manifest(spec_with(ttlSecondsAfterFinished=1)))
        end_pods(kube, "scan-1", plan=Plan(complete=True))
        eventually(lambda: not names(kube, "vft"))
        assert b'vft_transitions_total{phase="Succeeded"} 1.0' in urllib3.request("GET", url).data
        eventually(lambda: b'vft_runs{phase="Succeeded"} 0.0' in urllib3.request("GET", url).data)
    reasons = {event["reason"] for event in kube.get("events")["items"]}
    assert {"Scanning", "Succeeded"} <= reasons


def test_other_namespaces_are_left_alone(cluster, kube, operator):
    other = cluster.in_new_namespace()
    other.apply(manifest())
    with operator():
        kube.apply(manifest())
        end_pods(kube, "scan-1", plan=Plan())
    assert other.get("vft", "harbour")["status"] == {"observedGeneration": 0}, "which Helm and Flux wait for"


@pytest.mark.release
@pytest.mark.chaos
def test_an_api_outage_changes_nothing(kube, operator):
    (server,) = (child for child in psutil.Process().children() if child.name() == "kube-apiserver")
    with operator() as process:
        kube.apply(manifest())
        end_pods(kube, "scan-1", plan=Plan())
        server.suspend()
        try:
            time.sleep(120 if chaos.LONG else 35)  # Either outlasts the operator's time-outs.
        finally:
            server.resume()
        end_pods(kube, "train-2")
        assert status_with(kube, phase="Succeeded")["attempt"] == 2
        assert process.poll() is None
    assert names(kube, "jobs") == ["harbour-scan-1", "harbour-train-2"]


def test_an_operator_whose_watch_has_died_exits(kube, operator):
    with operator() as process:
        kube.apply(manifest())
        status_with(kube, message="Unschedulable")
        kube("delete", "-f", ROOT / "crds")
        try:
            assert process.wait(100) != 0
        finally:
            kube("apply", "--server-side", "-f", ROOT / "crds")
            kube("wait", "--for=condition=Established", "-f", ROOT / "crds")


@pytest.mark.parametrize("fault", ["has no CRD", "lacks status.rescans"])
def test_an_operator_without_its_crd_is_not_ready_until_that_is_applied(kube, operator, tmp_path, fault):
    (name,) = (each for each in names(kube, "crds") if each.startswith("videofinetunes."))
    if fault == "has no CRD":
        kube("delete", "crd", name)
    else:
        path = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/rescans"
        kube("patch", "crd", name, "--type=json", "-p", json.dumps([{"op": "remove", "path": path}]))
    eventually(
        lambda: (
            "rescans" not in kube.attempt("get", "--raw=/openapi/v3/apis/videofinetune.dev/v1alpha1").stdout
        )
    )
    url = f"http://127.0.0.1:{free_port()}/healthz"
    with operator("--liveness", url):
        try:
            eventually(lambda: fault in (tmp_path / "log").read_text())
            with pytest.raises(urllib3.exceptions.HTTPError):
                urllib3.request("GET", url, retries=False)
        finally:
            kube("apply", "--server-side", "--force-conflicts", "-f", ROOT / "crds")
            kube("wait", "--for=condition=Established", "-f", ROOT / "crds")
        eventually(lambda: kube.attempt("apply", "-f", "-", given=manifest()).returncode == 0)
        status_with(kube, stage="scan")
        assert urllib3.request("GET", url).status == 200


def test_the_later_of_two_runs_on_one_output_is_refused_until_the_earlier_has_ended(kube, operator):
    with operator():
        kube.apply(manifest())
        status_with(kube, stage="scan")
        kube.apply(manifest(spec_with(storage={"output": "s3://runs/harbour/"}), "copy"))
        kube.apply(manifest(spec_with(storage={"endpoint": "https://s3.example.com"}), "elsewhere"))
        status_with(kube, name="copy", phase="Failed", message=f"in use by {kube.namespace}/harbour")
        status_with(kube, name="elsewhere", stage="scan")
        end_pods(kube, "scan-1", Verdict.REFUSED)
        status_with(kube, phase="Failed")
        kube("annotate", "vft", "copy", "videofinetune.dev/retry=1")
        status_with(kube, name="copy", stage="scan")
        kube("annotate", "vft", "harbour", "videofinetune.dev/retry=1")
        status_with(kube, phase="Failed", message=f"in use by {kube.namespace}/copy")
    assert "copy-scan-1" not in names(kube, "jobs")


def test_the_trainer_image_is_pinned_by_the_digest_that_the_scan_ran(kube, operator):
    with operator():
        kube.apply(manifest())
        image_id = f"docker.io/library/trainer@sha256:{'a' * 64}"
        report_end(kube, *pods_of(kube, "scan-1"), *last_words(plan=Plan()), image_id=image_id)
        (container,) = kube.get("pod", *pods_of(kube, "train-2"))["spec"]["containers"]
    assert container["image"] == f"trainer:2@sha256:{'a' * 64}"
