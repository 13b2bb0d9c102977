"""`vft.client` against a real API server and the operator. The test plays the kubelet."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.guides import blocks
from tests.harness.simulated_runs import end_pods
from tests.harness.specs import LEAST, manifest, spec_with
from tests.harness.stored_runs import StoredRun
from tests.harness.tools import programs
from vft import client
from vft.client import run_handle
from vft.protocol.stages import Plan, Verdict
from vft.spec import Storage
from vft.store import open_store

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _kubectl_of_the_test(kube, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube.config))
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs()), os.environ["PATH"]]))
    monkeypatch.setattr(run_handle, "_POLL_SECONDS", 0.3)


def test_the_task_of_a_workflow_engine_fails_and_is_run_again(kube, operator, s3, tmp_path):
    bucket = s3.new_bucket()
    job = manifest(spec_with(storage={"endpoint": s3.endpoint}))
    job["metadata"]["namespace"] = kube.namespace
    (file := tmp_path / "job.yaml").write_text(json.dumps(job))
    exec(blocks("python.md", "python")[1].replace("48 * 3600", "90"), module := {})
    arguments = module["finetune"], file, "harbour", bucket, tmp_path / "lora"

    with operator(), ThreadPoolExecutor(1) as engine:
        task = engine.submit(*arguments)
        end_pods(kube, "scan-1", Verdict.REFUSED, message="no such bucket")
        with pytest.raises(client.RunFailedError, match="harbour has failed: no such bucket"):
            task.result()

        output = open_store(f"{bucket}/harbour", Storage(output="-", endpoint=s3.endpoint))
        StoredRun(output).train(0.5, 0.25).finish()
        task = engine.submit(*arguments)
        end_pods(kube, "scan-2", plan=Plan(complete=True))
        assert task.result() == 0.25
    assert (tmp_path / "lora/pytorch_lora_weights.safetensors").exists()


def test_a_submitted_run_is_live_until_it_ends(kube):
    run = client.submit(client.new_job("harbour", LEAST), namespace=kube.namespace)
    assert kube.get("vft", "harbour")["spec"]["train"]["steps"] == 100
    with pytest.raises(client.WaitTimeoutError, match=r"harbour has not ended within 0s \(Pending: Waiting"):
        run.wait(timeout=0)
    with pytest.raises(client.UserError, match=r"harbour is live \(Pending\)"):
        run.delete()
    with pytest.raises(client.UserError, match="has not failed"):
        run.retry()


def test_what_the_cluster_refuses_is_the_users_error(kube):
    job = client.new_job("harbour", LEAST)
    client.submit(job, namespace=kube.namespace)
    with pytest.raises(client.UserError, match=r"could not apply harbour .*spec\.model\.source"):
        client.submit(job.with_settings({"model.source": "owner/other"}), namespace=kube.namespace)
    with pytest.raises(client.UserError, match='namespaces "absent" not found'):
        client.submit(job, namespace="absent")
    with pytest.raises(client.UserError, match="does not match the namespace"):
        client.submit(job.with_settings({"metadata.namespace": "default"}), namespace=kube.namespace)
