"""Crashes, bad nodes, too few nodes and stragglers, on real kubelets."""

import json

import pytest
import safetensors.torch
import torch

from tests.harness.runs import output_of, phase_is, pods, status_when
from tests.harness.specs import manifest
from vft.runs import paths
from vft.spec.resolved import overlay

pytestmark = pytest.mark.e2e


def running(kube):
    found = (pod for pod in pods(kube, "train") if pod["status"]["phase"] == "Running")
    return sorted((pod["metadata"]["name"], pod["spec"]["nodeName"]) for pod in found)


def beside_rank(kube, index, script):
    """Runs shell in a train pod, in its mailbox and with its rank's process id in RANK."""
    start = f"cd /scratch/pod-{index}/mailbox; RANK=$(cat pid-0)"
    kube("exec", running(kube)[index][0], "--", "sh", "-c", f"{start}; {script}")


def training(kube, *, saved_after=0):
    return status_when(kube, lambda s: s.get("phase") == "Training" and s.get("savedStep", 0) > saved_after)


def test_a_crash_restarts_in_place_and_a_bad_node_is_left_with_the_same_weights(kube, spec):
    spec = overlay(spec, {"train": {"steps": 1_000_000}})
    kube.apply(manifest(spec))
    first, before = training(kube), running(kube)
    beside_rank(kube, 1, "kill -9 $RANK")
    status = status_when(kube, lambda status: status.get("restartsInPlace"))
    assert "rank 1 was killed" in status["lastFailure"]
    status = training(kube, saved_after=status["savedStep"])
    assert (status["attempt"], running(kube)) == (first["attempt"], before)
    assert "start up" in status["goodput"]

    bad = before[1][1]
    beside_rank(
        kube,
        1,
        "echo \"NCCL WARN Cuda failure 214 'uncorrectable ECC error encountered'\" >nccl-0; kill -ABRT $RANK",
    )
    try:
        status = status_when(kube, lambda status: status["attempt"] > first["attempt"])
        status = training(kube, saved_after=status["savedStep"])
        assert bad not in {node for _, node in running(kube)}
        assert json.loads(kube.get("configmap", "vft-excluded-nodes")["data"][bad])["isCertain"]
    finally:
        kube.attempt("delete", "configmap", "vft-excluded-nodes")

    length = {"train": {"steps": status["step"] + 400}}
    kube.patch("vft", "harbour", {"spec": length})
    straight = overlay(spec, length | {"storage": {"output": f"{spec['storage']['output']}-straight"}})
    kube.apply(manifest(straight, "straight"))
    for name in ("harbour", "straight"):
        status_when(kube, phase_is("Succeeded"), name=name, seconds=900)
    key = f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"
    ours, theirs = (safetensors.torch.load(output_of(each).read(key)) for each in (spec, straight))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_run_trains_on_the_nodes_that_there_are_with_the_same_weights(kube, spec):
    straight = overlay(spec, {"train": {"globalBatchSize": 4}})
    elastic = {"compute": {"pool": "scarce", "nodes": 4, "minNodes": 1}}
    elastic = overlay(straight, elastic | {"storage": {"output": f"{spec['storage']['output']}-elastic"}})
    kube.apply(manifest(elastic))
    assert status_when(kube, lambda status: status.get("nodes"))["nodes"] == 2
    assert status_when(kube, phase_is("Succeeded"))["failures"] == 0
    kube.apply(manifest(straight, "straight"))
    status_when(kube, phase_is("Succeeded"), name="straight")
    key = f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"
    ours, theirs = (safetensors.torch.load(output_of(run).read(key)) for run in (elastic, straight))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_slowed_rank_is_named(kube, spec):
    kube.apply(manifest(overlay(spec, {"train": {"steps": 1_000_000}})))
    training(kube)
    pause = "kill -STOP $RANK; sleep 0.04; kill -CONT $RANK; sleep 0.005"
    slow = f"(until [ -e enough ]; do {pause}; done) >/dev/null 2>&1 &"
    beside_rank(kube, 1, slow)
    named = status_when(kube, lambda status: "straggler" in status)["straggler"]
    beside_rank(kube, 1, "touch enough")
    assert named.startswith(f"rank 1 on {running(kube)[1][1]} is ")
