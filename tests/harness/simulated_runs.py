"""Watching and ending the pods of a run on a control plane that has no kubelets."""

from tests.harness.kubelet import report_end
from tests.harness.processes import eventually
from vft.protocol.stages import Outcome, Verdict


def status_with(kube, *, name="harbour", seconds=30, **wanted):
    def check():
        status = kube.get("vft", name).get("status", {})
        return all(value in str(status.get(key)) for key, value in wanted.items()) and status

    return eventually(check, seconds=seconds, explain=lambda: kube("get", "vft,jobs,pods"))


def pods_of(kube, job, *, count=1, seconds=30):
    """Their names, by index."""

    def pods():
        found = kube.get("pods", "-l", f"batch.kubernetes.io/job-name=harbour-{job}")["items"]
        return len(found) >= count and sorted(pod["metadata"]["name"] for pod in found)

    return eventually(pods, seconds=seconds, explain=lambda: kube("get", "vft,jobs,pods"))[:count]


def last_words(verdict=Verdict.COMPLETE, **details):
    """An exit code and a termination message."""
    return verdict.exit_code, Outcome(verdict=verdict, **details).model_dump_json()


def end_pods(kube, job, verdict=Verdict.COMPLETE, *, count=1, **details):
    for pod in pods_of(kube, job, count=count):
        report_end(kube, pod, *last_words(verdict, **details))


def names(kube, kind):
    return sorted(item["metadata"]["name"] for item in kube.get(kind)["items"])
