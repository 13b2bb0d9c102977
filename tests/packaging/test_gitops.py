"""What docs/gitops.md says of Argo CD, `helm --wait` and `kubectl wait`."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from ruamel.yaml import YAML

from tests.harness.processes import eventually
from tests.harness.specs import manifest
from tests.harness.tools import ROOT, lua, programs
from vft.protocol import names
from vft.protocol.stages import Plan
from vft.protocol.status import ENDED, Phase, Status
from vft.protocol.sweep_status import SweepStatus
from vft_operator.conditions import with_conditions
from vft_operator.sweeps import decide as sweeps

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def status_with(phase, generation=1):
    """A status with the operator's own conditions."""
    status = Status(
        phase=phase,
        message="why",
        observed_generation=generation,
        plan=None if phase is Phase.SCANNING else Plan(),
        finished_at=NOW if phase in ENDED else None,
    )
    return with_conditions(status, NOW).to_dict()


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(as_lua, value)) + "}"
    return "nil" if value is None else json.dumps(value)


def health_in_argo_cd(kind, status):
    patch = YAML(typ="safe").load(ROOT / "examples/gitops/argocd-cm.yaml")
    script = patch["data"][f"resource.customizations.health.{names.GROUP}_{kind}"]
    resource = as_lua({"metadata": {"generation": 1}, "status": status})
    # Argo CD leaves out the string library.
    program = f"obj = {resource}; string = nil; local found = (function() {script} end)()"
    shown = "io.write(found.status, ': ', found.message)"
    return subprocess.check_output([lua(), "-e", f"{program} {shown}"], text=True)


@pytest.mark.parametrize(
    ("status", "health"),
    [
        (None, "Progressing: The operator has not yet seen this spec."),
        (
            status_with(Phase.FAILED, generation=0),
            "Progressing: The operator has not yet seen this spec.",
        ),
        ({"observedGeneration": 1, "message": "why"}, "Progressing: why"),
        (status_with(Phase.SCANNING), "Progressing: why"),
        (status_with(Phase.TRAINING), "Healthy: why"),
        (status_with(Phase.SUCCEEDED), "Healthy: why"),
        (status_with(Phase.SUSPENDED), "Suspended: why"),
        (status_with(Phase.FAILED), "Degraded: why"),
    ],
)
def test_argo_cd_sees_a_runs_health(status, health):
    assert health_in_argo_cd(names.KIND, status) == health


@pytest.mark.parametrize(
    ("phase", "health"),
    [("Running", "Healthy"), ("Succeeded", "Healthy"), ("Suspended", "Suspended"), ("Failed", "Degraded")],
)
def test_argo_cd_sees_a_sweeps_health(phase, health):
    status = sweeps.with_conditions(SweepStatus(phase=phase, message="why", observed_generation=1), NOW)
    assert health_in_argo_cd(names.SWEEP_KIND, status.to_dict()) == f"{health}: why"


@pytest.mark.release
@pytest.mark.parametrize(("end", "exit_code"), [(Phase.SUCCEEDED, 0), (Phase.FAILED, 1)])
def test_the_documented_wait_ends_with_the_verdict_on_the_present_spec(kube, end, exit_code):
    def report(status):
        kube.patch("vft", "harbour", {"status": {"finishedAt": None} | status}, "--subresource=status")

    kube.apply(manifest())
    report(status_with(Phase.SUCCEEDED))
    kube.patch("vft", "harbour", {"spec": {"train": {"steps": 2000}}})
    script = re.search(r"```sh\n(generation=.*?)```", (ROOT / "docs/gitops.md").read_text(), re.DOTALL)[1]
    kubectl = f"{programs()}/kubectl --kubeconfig={kube.config} --namespace={kube.namespace}"
    with subprocess.Popen(["sh", "-c", script.replace("kubectl", kubectl)]) as waiting:
        for status in (status_with(Phase.TRAINING, generation=2), status_with(end, generation=2)):
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.wait(1)
            report(status)
        assert waiting.wait(30) == exit_code


@pytest.mark.release
@pytest.mark.parametrize(("phase", "exit_code"), [(Phase.TRAINING, 0), (Phase.FAILED, 1)])
def test_helm_waits_for_the_scan_and_does_not_pass_a_failed_run(kube, tmp_path, phase, exit_code):
    (tmp_path / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": "run", "version": "1.0.0"}))
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/run.yaml").write_text(json.dumps(manifest()))
    with ThreadPoolExecutor() as threads:
        install = threads.submit(
            kube.attempt, "install", "run", tmp_path, "--wait", "--timeout=60s", program="helm"
        )
        eventually(lambda: kube.get("vft")["items"])
        for status in (status_with(Phase.SCANNING), status_with(phase)):
            with pytest.raises(TimeoutError):
                install.result(1)
            kube.patch("vft", "harbour", {"status": status}, "--subresource=status")
        assert install.result(30).returncode == exit_code
