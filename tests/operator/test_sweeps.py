"""Sweeps against a real API server and Job controller. The test plays the kubelet, and the trainer."""

import json
import os
import time

import pytest
import urllib3

from tests.harness.commands import vft
from tests.harness.kubelet import report_end
from tests.harness.processes import eventually
from tests.harness.simulated_runs import last_words, names, status_with
from tests.harness.specs import manifest
from tests.harness.sweeps import BAD_SWEEPS, sweep_manifest
from tests.harness.tools import ROOT, programs
from vft.launch.machine import free_port
from vft.protocol.names import REQUEST_ANNOTATION
from vft.protocol.stages import Evaluation, Plan, Progress, Standing, Verdict
from vft.protocol.sweep_request import RecordRequest
from vft_trainer.stages.record_sweep import record

pytestmark = pytest.mark.slow

CRD = ROOT / "crds/videofinetunesweeps.videofinetune.dev.yaml"
HOURS_A_STEP = 0.01


class Pods:
    """Ends each pod as its stage would. The highest rate with the highest rank has the lowest loss."""

    def __init__(self, kube, diverging_rate=None):
        self.diverging_rate = diverging_rate
        self.kube, self.ended, self.steps, self.encodings = kube, set(), {}, 0

    def end_all(self):
        for pod in self.kube.get("pods")["items"]:
            if (name := pod["metadata"]["name"]) not in self.ended:
                self.ended.add(name)
                report_end(
                    self.kube, name, *self._last_words(pod["metadata"]["annotations"][REQUEST_ANNOTATION])
                )

    def until(self, holds):
        def check():
            time.sleep(0.3)
            self.end_all()
            status = self.kube.get("vftsweep", "harbour")["status"]
            return holds(status) and status

        return eventually(check, seconds=150, explain=lambda: self.kube("get", "vftsweep,vft,jobs"))

    def _last_words(self, text):
        request = json.loads(text)
        spec, stage = request["spec"], request["stage"]
        if "sweep" in request:
            outcome = record(RecordRequest.model_validate_json(text))
            return last_words(outcome.verdict, message=outcome.message)
        self.encodings += stage == "encode"
        if stage == "train" and spec["train"]["learningRate"] == self.diverging_rate:
            self.steps[spec["storage"]["output"]] = 0
            return last_words(Verdict.REFUSED, message="the loss is not finite")
        if stage != "train":
            stored = self.steps.get(spec["storage"]["output"], 0) * HOURS_A_STEP
            plan = Plan(encode_pods=int(not self.encodings), stored_gpu_hours=stored)
            return last_words(plan=plan if stage == "scan" else None)
        train = spec["train"]
        self.steps[spec["storage"]["output"]] = step = spec.get("pauseAtStep", train["steps"])
        loss = 1 + 1 / step - 1e-5 * train["learningRate"] * train["lora"]["rank"]  # Alike in four digits.
        progress = Progress(
            done=step,
            total=train["steps"],
            saved=step,
            loss=loss,
            held_out=Evaluation(loss=loss, clips="heldOut"),
            standing=Standing(step=step, loss=loss, measure="one"),
        )
        return last_words(progress=progress, plan=Plan(paused_at=step) if step < train["steps"] else None)


def sweep_in(folder, template=None, **changes):
    return sweep_manifest(template={"storage": {"output": str(folder / "out")}} | (template or {}), **changes)


def test_the_api_server_refuses_what_vft_refuses(cluster):
    bad = [sweep_manifest(**{"name": f"bad-{number}"} | it) for number, (it, _) in enumerate(BAD_SWEEPS)]
    said = cluster.attempt("create", "--dry-run=server", "-f", "-", given="\n".join(map(json.dumps, bad)))
    assert said.stdout == ""
    assert [message for _, message in BAD_SWEEPS if message not in said.stderr] == []
    cluster("apply", "--dry-run=server", "-f", ROOT / "examples/sweeps")


def test_a_trial_is_an_ordinary_run_that_its_sweep_owns(kube, operator, tmp_path):
    parameters = {"train.learningRate": {"values": [1e-3]}, "train.lora": {"values": [{"rank": 2}]}}
    sweep = sweep_in(
        tmp_path, parameters=parameters | {"train.ema": {"values": [None]}}, halving={"firstStep": 300}
    )
    with operator():
        kube.apply(sweep)
        Pods(kube).until(lambda status: status.get("phase") == "Succeeded")
    assert json.loads((tmp_path / "out/sweep.json").read_text())["trials"][0]["step"] == 900
    assert "harbour-001   1.001 at step 900" in kube("get", "vftsweep")
    kube("delete", "vftsweep", "harbour")
    eventually(lambda: not names(kube, "vft,jobs"))


@pytest.mark.release
def test_nine_trials_are_halved_though_the_operator_is_killed_again_and_again(kube, operator, tmp_path):
    pods = Pods(kube, diverging_rate=3e-4)
    kube.apply(sweep_in(tmp_path, {"ttlSecondsAfterFinished": 0}, halving={"firstStep": 100}, parallelism=3))
    for trained in (1, 5, 9):
        with operator():
            pods.until(lambda _, trained=trained: len(pods.steps) >= trained)
    with operator():
        status = pods.until(lambda status: status["phase"] == "Succeeded")
        eventually(lambda: status["leader"] not in names(kube, "vft"))  # Its time to live has passed.
        assert pods.until(lambda _: True) == status
    stored = json.loads((tmp_path / "out/sweep.json").read_text())
    (winner,) = (trial for trial in stored["trials"] if trial["name"] == stored["winner"] == status["leader"])
    assert (winner["parameters"], winner["step"]) == ({"train.learningRate": 3e-3, "train.lora.rank": 8}, 900)
    assert (len(pods.steps), pods.encodings, sum(pods.steps.values()) <= 9 * 900 / 2) == (9, 1, True)
    assert [trial["state"] for trial in stored["trials"]].count("Failed") == 3
    env = {"KUBECONFIG": str(kube.config), "PATH": f"{programs()}:{os.environ['PATH']}"}
    shown = vft("status", "harbour", "-n", kube.namespace, env=env).stdout
    assert f"Leader      {stored['winner']}" in shown
    assert shown == vft("status", tmp_path / "out").stdout


@pytest.mark.release
def test_a_sweep_is_suspended_edited_and_continued(kube, operator, tmp_path):
    pods = Pods(kube)
    sweep = sweep_in(tmp_path, maxTrials=1)
    sweep["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    with operator():
        kube.apply(sweep)
        pods.until(lambda _: "harbour-001-encode-2" in names(kube, "jobs"))
        assert kube.get("job", "harbour-001-encode-2")["spec"]["suspend"]
        kube.patch("vftsweep", "harbour", {"spec": {"suspend": True}})
        pods.until(lambda status: status["message"].startswith("Suspended;"))
        status_with(kube, name="harbour-001", phase="Suspended")

        kube("label", "vftsweep", "harbour", "kueue.x-k8s.io/queue-name-")
        kube.patch("vftsweep", "harbour", {"spec": {"suspend": False, "template": {"train": {"steps": 30}}}})
        assert pods.until(lambda status: status["phase"] == "Succeeded")["trials"][0]["step"] == 30

        kube.patch("vftsweep", "harbour", {"spec": {"seed": 1}})
        assert "undo the change" in pods.until(lambda status: status["phase"] == "Failed")["message"]
        kube.patch("vftsweep", "harbour", {"spec": {"seed": 0, "maxTrials": 2}})
        assert pods.until(lambda status: status["phase"] == "Succeeded")["progress"] == "2/2"
        moved = {"spec": {"template": {"storage": {"output": "/elsewhere"}}}}
        assert (
            "cannot change"
            in kube.attempt("patch", "vftsweep", "harbour", "--type=merge", "-p", json.dumps(moved)).stderr
        )


@pytest.mark.release
def test_a_sweep_takes_neither_anothers_output_nor_its_name_nor_more_than_its_pool_allows(
    kube, operator, tmp_path
):
    pods = Pods(kube)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/sweep.json").write_text('{"mine": true}')
    with operator(limits={"maxNodes": 1}):
        kube.apply(sweep_in(tmp_path, {"compute": {"nodes": 2}}, maxTrials=1))
        assert "allows 1" in pods.until(lambda status: status.get("phase") == "Failed")["message"]
        assert not names(kube, "vft,jobs")

        kube.apply(manifest(manifest()["spec"] | {"suspend": True}, name="harbour-001"))
        kube.apply(sweep_in(tmp_path, maxTrials=1))
        eventually(lambda: "another has its name" in kube("get", "vftsweep"))
        assert pods.until(lambda status: "not ours" in status["message"])["phase"] == "Failed"
        assert (tmp_path / "out/sweep.json").read_text() == '{"mine": true}'
        assert kube.get("vft", "harbour-001")["metadata"]["generation"] == 1

        (tmp_path / "out/sweep.json").unlink()
        kube("delete", "vft", "harbour-001")
        kube("annotate", "vftsweep", "harbour", "videofinetune.dev/retry=1")
        pods.until(lambda status: status["phase"] == "Succeeded")


@pytest.mark.release
def test_without_the_sweeps_crd_runs_are_served_and_a_restart_is_asked_for_once_it_comes(kube, operator):
    url = f"http://127.0.0.1:{free_port()}/healthz"
    kube("delete", "-f", CRD)
    eventually(lambda: "rungLosses" not in kube("get", "--raw=/openapi/v3/apis/videofinetune.dev/v1alpha1"))
    with operator("--liveness", url):
        try:
            kube.apply(manifest())
            status_with(kube, stage="scan")
            assert urllib3.request("GET", url).status == 200
        finally:
            kube("apply", "--server-side", "-f", CRD)
            kube("wait", "--for=condition=Established", "-f", CRD)
        eventually(lambda: urllib3.request("GET", url).status != 200)


@pytest.mark.release
def test_a_sweep_that_is_applied_again_counts_its_earlier_hours_and_its_end_is_announced_once(
    kube, operator, webhook, tmp_path
):
    url, posts = webhook
    pods = Pods(kube)
    pods.steps[str(tmp_path / "out/harbour-001")] = 900

    def of_the_sweep():
        return [post for post in posts[1:] if post["kind"] == "VideoFinetuneSweep"]  # The first has failed.

    with operator(env={"VFT_WEBHOOK_URL": url}):
        kube.apply(sweep_in(tmp_path, budgetGpuHours=8))
        status = pods.until(lambda status: of_the_sweep() and not status["isUnannounced"])
    assert (status["progress"], status["gpuHours"]) == ("1/9", pytest.approx(9, abs=0.5))
    (told,) = of_the_sweep()
    assert (told["text"], told["leader"], told["gpuHours"]) == (
        f"VideoFinetuneSweep {kube.namespace}/harbour: Succeeded",
        "harbour-001",
        status["gpuHours"],
    )
