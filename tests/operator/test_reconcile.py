"""The operator's process against a real API server and Job controller. The test plays the kubelet."""

import os
import sys
import time

import psutil
import pytest
import urllib3

from tests.harness import chaos
from tests.harness.kubelet import report_end
from tests.harness.pools import config_with
from tests.harness.processes import eventually, running
from tests.harness.specs import manifest, spec_with
from tests.harness.tools import ROOT
from vft.machine import free_port
from vft.stages import Outcome, Plan, Verdict

pytestmark = pytest.mark.slow


@pytest.fixture
def operator(kube, tmp_path):
    def start(*options, **pool):
        config = tmp_path / "config.json"
        config.write_text(config_with(**pool).but(namespaces=[kube.namespace]).model_dump_json())
        env = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
        command = [sys.executable, "-m", "vft_operator", config, *options]
        return running(command, tmp_path / "log", env=env | {"KUBECONFIG": str(kube.config)})

    yield start
    print((tmp_path / "log").read_text())


def status_with(kube, **wanted):
    def check():
        status = kube.get("vft", "harbour").get("status", {})
        return all(value in str(status.get(key)) for key, value in wanted.items()) and status

    return eventually(check, seconds=30, explain=lambda: kube("get", "vft,jobs,pods"))


def end_pods(kube, job, verdict=Verdict.COMPLETE, *, count=1, **details):
    def pods():
        found = kube.get("pods", "-l", f"batch.kubernetes.io/job-name=harbour-{job}")["items"]
        return len(found) >= count and found

    message = Outcome(verdict=verdict, **details).model_dump_json()
    for pod in eventually(pods, seconds=30)[:count]:
        report_end(kube, pod["metadata"]["name"], verdict.exit_code, message)


def names(kube, kind):
    return sorted(item["metadata"]["name"] for item in kube.get(kind)["items"])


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
    assert "status" not in other.get("vft", "harbour")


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
