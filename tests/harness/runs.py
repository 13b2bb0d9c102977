"""Watching a run on a cluster."""

from tests.harness.processes import eventually
from vft.spec import Storage
from vft.store import open_store


def status_when(kube, holds, *, name="harbour", seconds=400):
    def check():
        status = kube.get("vft", name).get("status", {})
        if holds(status):
            return status
        assert status.get("phase") != "Failed", status["message"]
        return None

    return eventually(check, seconds=seconds, explain=lambda: kube("get", "vft,pods"))


def phase_is(phase):
    return lambda status: status.get("phase") == phase


def pods(kube, stage):
    return kube.get("pods", "-l", f"videofinetune.dev/stage={stage}")["items"]


def output_of(spec):
    return open_store(spec["storage"]["output"], Storage.model_validate(spec["storage"]))
