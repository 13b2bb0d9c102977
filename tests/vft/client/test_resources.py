"""A handle of a resource that changes under it. The test plays kubectl."""

import json
import subprocess

import pytest

from tests.harness.stored_runs import StoredRun
from vft import client
from vft.store import open_store


@pytest.fixture
def kubectl(monkeypatch):
    """Sets what kubectl answers from now on: a resource, the text of an error, or an exception."""

    def answer_with(answer):
        def run(command, **_):
            if isinstance(answer, str):
                raise subprocess.CalledProcessError(1, command, stderr=answer)
            if isinstance(answer, Exception):
                raise answer
            return subprocess.CompletedProcess(command, 0, stdout=json.dumps(answer))

        monkeypatch.setattr(subprocess, "run", run)

    return answer_with


def resource(output="s3://runs/harbour", *, generation=1, **status):
    return {
        "metadata": {"generation": generation},
        "spec": {"storage": {"output": str(output)}},
        "status": {"phase": "Succeeded", "observedGeneration": 1} | status,
    }


def test_the_files_follow_a_name_that_is_used_again_and_outlast_it(kubectl, tmp_path):
    run = client.open_run("harbour")
    for name, loss in (("first", 0.5), ("second", 0.25)):
        StoredRun(open_store(str(tmp_path / name))).train(loss).finish()
        kubectl(resource(tmp_path / name))
        assert run.fetch(tmp_path / "lora").held_out_loss == loss
    kubectl('Error from server (NotFound): videofinetunes.videofinetune.dev "harbour" not found')
    assert run.fetch(tmp_path / "lora").held_out_loss == 0.25


def test_a_pools_endpoint_is_used_once_the_operator_has_noted_it(kubectl):
    run = client.open_run("harbour")
    kubectl(resource())
    assert run.output._storage.endpoint is None
    kubectl(resource(storage={"endpoint": "http://127.0.0.1:9000"}))
    assert run.output._storage.endpoint == "http://127.0.0.1:9000"


def test_waiting_warns_of_a_change_that_no_step_has_used(kubectl, caplog):
    condition = {"type": "ChangesUnused", "status": "True", "reason": "Ended", "message": "no step used that"}
    condition |= {"lastTransitionTime": "2026-01-01T00:00:00Z", "observedGeneration": 1}
    kubectl(resource(conditions=[condition]))
    assert client.open_run("harbour").wait().phase is client.Phase.SUCCEEDED
    assert caplog.messages == ["Warning: no step used that"]


def test_an_edited_run_does_not_show_its_old_export(kubectl):
    kubectl(resource(generation=2, export="s3://runs/harbour/exports/final"))
    status = client.open_run("harbour").status()
    assert (status.phase, status.export) == (client.Phase.PENDING, None)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ('error: unable to decode "STDIN": json: cannot unmarshal number into Go struct', client.UserError),
        ('from server for: "STDIN": invalid namespace "A/b": [may not contain \'/\']', client.UserError),
        ("error: invalid resource name \"a%b\": [may not contain '%']", client.UserError),
        ("error: resource name may not be empty", client.UserError),
        (subprocess.TimeoutExpired("kubectl", 300), client.Unavailable),
    ],
)
def test_only_what_may_pass_is_called_unavailable(kubectl, answer, kind):
    kubectl(answer)
    with pytest.raises(kind):
        client.open_run("harbour").status()
