"""One run, put through what a shared cluster does to it."""

import collections
import random
import time

import pytest
import safetensors.torch
import torch

from tests.harness import chaos, nodes
from tests.harness.e2e import OWN_CLUSTER
from tests.harness.processes import eventually
from tests.harness.runs import output_of, phase_is, pods, status_when
from tests.harness.specs import manifest
from vft.runs import paths
from vft.spec.resolved import overlay

pytestmark = [pytest.mark.e2e, pytest.mark.chaos, pytest.mark.timeout(1200 + 20 * chaos.FAULTS)]


class Saboteur:
    """Each fault returns once the run has taken notice of it."""

    def __init__(self, kube):
        self.kube, self.chance, self.restart_delays = kube, random.Random(chaos.SEED), []

    def training(self):
        return status_when(self.kube, lambda s: s.get("message", "").startswith("Training; step"))

    def running(self):
        return [pod for pod in pods(self.kube, "train") if pod["status"]["phase"] == "Running"]

    def replaced(self, before):
        status = status_when(self.kube, lambda status: status["attempt"] > before["attempt"])
        assert status["failures"] == 0, "the cluster's doing must cost no retry"
        return status

    def evict(self, before):
        old = {pod["metadata"]["name"] for pod in self.running()}
        victim = self.chance.choice(sorted(old))
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim}}
        url = f"/api/v1/namespaces/{self.kube.namespace}/pods/{victim}/eviction"
        self.kube("create", "--raw", url, "-f", "-", given=eviction)
        job = f"harbour-train-{self.replaced(before)['attempt']}"
        eventually(lambda: not old & {pod["metadata"]["name"] for pod in self.running()})
        gone = time.monotonic()
        eventually(lambda: self.kube.attempt("get", "job", job).returncode == 0)
        self.restart_delays.append(round(time.monotonic() - gone, 1))

    def kill_operator(self, before):
        self.kube("delete", "pod", "-l", "app.kubernetes.io/name=videofinetune", "--grace-period=1")
        self.kube("rollout", "status", "deployment/vft-operator")
        step = self.training()["step"]
        assert status_when(self.kube, lambda status: status["step"] > step)["attempt"] == before["attempt"]

    def stop_node(self, before):
        if "node2" not in {pod["spec"]["nodeName"] for pod in self.running()}:
            self.evict(before)
            before = self.training()
        with nodes.frozen("node2"):
            self.replaced(before)
            self.training()
        self.kube("wait", "--for=condition=Ready", "node/node2")
        eventually(
            lambda: not self.kube.get("node", "node2")["spec"].get("taints") and len(self.running()) == 2
        )

    def suspend_and_resize(self, before):
        self.kube.patch("vft", "harbour", {"spec": {"suspend": True}})
        eventually(lambda: not self.running())
        self.kube("wait", "--for=condition=Suspended", "vft/harbour")
        for size in (1, 2):
            self.kube.patch("vft", "harbour", {"spec": {"suspend": False, "compute": {"nodes": size}}})
            self.replaced(before)
            before = self.training()
            assert len(self.running()) == size


def test_the_run_ends_with_the_uninterrupted_runs_weights(kube, spec):
    spec = overlay(spec, {"compute": {"graceSeconds": 30}, "checkpoints": {"everySteps": 50, "keepLast": 1}})
    kube.apply(manifest(overlay(spec, {"train": {"steps": 1_000_000}})))
    saboteur, output, newest = Saboteur(kube), output_of(spec), 0
    kinds = ["evict", "kill_operator", "suspend_and_resize", *(["stop_node"] if OWN_CLUSTER else [])]
    faults = chaos.schedule(kinds, max(chaos.FAULTS // 10, len(kinds)))
    for fault in faults:
        getattr(saboteur, fault)(saboteur.training())
        before, newest = (
            newest,
            chaos.intact_checkpoint(output) or chaos.intact_checkpoint(output),
        )  # It moves.
        assert newest >= before

    kube.patch("vft", "harbour", {"spec": {"suspend": True}})
    eventually(lambda: not saboteur.running())
    length = {"train": {"steps": chaos.intact_checkpoint(output) + 10}}
    kube.patch("vft", "harbour", {"spec": length | {"suspend": False}})
    straight = overlay(spec, length | {"storage": {"output": f"{spec['storage']['output']}-straight"}})
    kube.apply(manifest(straight, "straight"))
    for name in ("harbour", "straight"):
        status_when(kube, phase_is("Succeeded"), name=name, seconds=900)
    assert "straight-encode" not in kube("get", "jobs")
    key = f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"
    ours, theirs = (safetensors.torch.load(store.read(key)) for store in (output, output_of(straight)))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
    print(f"\n{length['train']['steps']} steps came through {dict(collections.Counter(faults))}")
    print(f"Seconds from an evicted gang's end to its next Job: {saboteur.restart_delays}")
