"""Each test module names its release in a `released` fixture."""

import json
import os
import sys

import pytest
from ruamel.yaml import YAML

from tests.compatibility import release
from tests.compatibility.checks import helm_template, stored
from tests.harness.commands import warm_start
from tests.harness.kubelet import Kubelet
from tests.harness.processes import eventually, running


@pytest.fixture(scope="module")
def fixtures(released, tmp_path_factory):
    released.unpack_fixtures(folder := tmp_path_factory.mktemp("fixtures"))
    return folder


@pytest.fixture
def resource(fixtures, s3):
    """The interrupted run, back in its bucket."""
    release.fill_bucket(s3, fixtures / "interrupted/bucket")
    return stored(fixtures, "vft", s3)


@pytest.fixture
def released_image(released, tmp_path_factory):
    if not released.is_in_history():
        pytest.skip(f"needs commit {released.commit}, which a shallow clone lacks")
    return {release.IMAGE: warm_start(released.check_out(tmp_path_factory.mktemp("release")))}


@pytest.fixture
def drive(fixtures, kube, released_image, tmp_path):
    """Runs today's operator, on the released Helm values, until the run has succeeded. Gives its stages."""

    def until_succeeded():
        values = tmp_path / "values.yaml"
        values.write_text(json.dumps({"image": {"tag": "newer"}, "namespaces": [kube.namespace]}))
        rendered = helm_template(fixtures / "values.yaml", values)
        (config,) = (
            each["data"] for each in YAML(typ="safe").load_all(rendered) if each["kind"] == "ConfigMap"
        )
        (tmp_path / "config.json").write_text(config["config.json"])
        operator = [sys.executable, "-m", "vft_operator", tmp_path / "config.json"]

        def has_ended():
            kubelet.sync()
            status = kube.get("vft", "harbour").get("status", {})
            return status.get("phase") in {"Succeeded", "Failed"} and status

        with (
            Kubelet(kube, tmp_path, released_image) as kubelet,
            running(operator, tmp_path / "log", env=os.environ | {"KUBECONFIG": str(kube.config)}),
        ):
            status = eventually(has_ended, seconds=300, explain=(tmp_path / "log").read_text)
        assert (status["phase"], status["failures"]) == ("Succeeded", 0), status
        return [stage for stage, _ in kubelet.started.values()]

    return until_succeeded
