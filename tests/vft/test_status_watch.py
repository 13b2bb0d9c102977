"""`vft status --watch` by name ends only when the run has."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from vft import cli
from vft.client import run_handle
from vft.common.errors import ExplainedError
from vft.protocol import names

AWAY = "The connection to the server 127.0.0.1:6443 was refused - did you specify the right host or port?"
GONE = 'Error from server (NotFound): videofinetunes.videofinetune.dev "harbour" not found'


def resource(phase, *, retry=None, seen=None):
    metadata = {"generation": 1, "annotations": {names.RETRY_ANNOTATION: retry} if retry else {}}
    return {"metadata": metadata, "status": {"phase": phase, "observedGeneration": 1, "observedRetry": seen}}


def watch(monkeypatch, answers):
    """kubectl gives each of the answers in turn. A text is an error."""
    answers = iter(answers)

    def kubectl(command, **_):
        if isinstance(answer := next(answers), str):
            raise subprocess.CalledProcessError(1, command, stderr=answer)
        return subprocess.CompletedProcess(command, 0, stdout=json.dumps(answer))

    monkeypatch.setattr(subprocess, "run", kubectl)
    monkeypatch.setattr(run_handle, "_POLL_SECONDS", 0)
    return CliRunner().invoke(cli.app, ["status", "harbour", "--watch"])


def test_the_failure_before_a_retry_is_not_taken_for_its_end(monkeypatch):
    done = watch(monkeypatch, [resource("Failed", retry="1"), resource("Succeeded", retry="1", seen="1")])
    assert (done.exit_code, "Failed" in done.output) == (0, False)


def test_an_outage_is_told_once_and_waited_out(monkeypatch):
    done = watch(monkeypatch, [resource("Training"), AWAY, AWAY, resource("Succeeded")])
    assert (done.exit_code, done.stderr.count("was refused")) == (0, 1)


@pytest.mark.parametrize("answers", [[AWAY], [resource("Training"), GONE]], ids=["no cluster", "deleted"])
def test_it_does_not_wait_for_what_will_not_come(monkeypatch, answers):
    error = watch(monkeypatch, answers).exception
    assert isinstance(error, ExplainedError)
    assert answers[-1] in str(error)
