"""A sweep on real kubelets."""

import contextlib
import json
import os
import time

import pytest
import safetensors.torch
import torch

from tests.harness.commands import vft
from tests.harness.jobs import Job
from tests.harness.processes import eventually
from tests.harness.ranks import Ranks
from tests.harness.runs import output_of
from tests.harness.sweeps import TOY_STEPS, best_of_the_full_grid, toy_sweep
from tests.harness.tools import programs
from vft.runs import paths, ranking

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(2400)]


@pytest.fixture
def spec(kube, spec):
    """The sweep must go before its trials do, or it would start further ones."""
    yield spec | {"compute": {"gpusPerNode": 0}}
    print(kube("get", "vftsweep", "-o", "yaml"))
    kube("delete", "vftsweep", "--all", "--cascade=foreground")


def test_nine_trials_find_the_full_grids_winner_in_half_its_steps_with_the_operator_killed(
    kube, spec, tmp_path
):
    def status_when(holds):
        def check():
            time.sleep(2)  # The pods need the cores.
            status = kube.get("vftsweep", "harbour")["status"]
            lost = [trial for trial in status.get("trials", []) if trial["state"] == "Failed"]
            assert (status.get("phase") != "Failed", lost) == (True, []), status["message"]
            return holds(status) and status

        return eventually(check, seconds=1500, explain=lambda: kube("get", "vftsweep,vft,pods"))

    manifest = toy_sweep(spec)
    kube.apply(manifest)
    status_when(lambda status: sum(trial["step"] > 0 for trial in status.get("trials", [])) >= 4)
    kube("delete", "pod", "-l", "app.kubernetes.io/name=videofinetune", "--grace-period=1")
    kube("rollout", "status", "deployment/vft-operator")
    status = status_when(lambda status: status["phase"] == "Succeeded")

    record = json.loads(output_of(spec).read(paths.SWEEP))
    assert (record["winner"], len(record["trials"])) == (status["leader"], 9)
    assert sum(trial["step"] for trial in record["trials"]) <= 9 * TOY_STEPS / 2
    assert kube("get", "jobs", "-o", "name").count("-encode-") == 1
    assert status["leader"] in kube("get", "vftsweep")
    env = {"KUBECONFIG": str(kube.config), "PATH": f"{programs()}:{os.environ['PATH']}"}
    fetched = vft("fetch", "harbour", tmp_path / "lora", "-n", kube.namespace, env=env)
    assert fetched.returncode == 0, fetched.stderr

    with contextlib.closing(Ranks(1)) as ranks:
        best, alone = best_of_the_full_grid(Job(tmp_path, {}, lambda size: ranks), manifest)
    assert record["winner"] == best
    # The image's libraries may round otherwise than this machine's. A wrong schedule is off by far more.
    (winner,) = (trial for trial in record["trials"] if trial["name"] == best)
    assert winner["heldOutLoss"] == pytest.approx(ranking.load_standing(alone.output).loss, abs=5e-4)
    stored = output_of(spec).read(f"{best}/{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}")
    weights = safetensors.torch.load_file(tmp_path / "lora" / paths.LORA_WEIGHTS)
    torch.testing.assert_close(weights, safetensors.torch.load(stored), rtol=0, atol=0)

    kube("delete", "vftsweep", "harbour", "--cascade=foreground")
    eventually(lambda: not kube.get("vft,jobs")["items"], explain=lambda: kube("get", "vft,jobs"))
    assert output_of(spec).present([paths.SWEEP, f"{best}/{paths.RESULT}"]) == {
        paths.SWEEP,
        f"{best}/{paths.RESULT}",
    }
