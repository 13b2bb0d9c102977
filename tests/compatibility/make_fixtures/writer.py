"""Runs a release's own commands, stages and operator, and stops them where a fixture is wanted."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compatibility import release
from tests.harness.commands import warm_start
from tests.harness.kube import control_plane
from tests.harness.kubelet import Kubelet
from tests.harness.processes import eventually, running
from tests.harness.specs import manifest

STORE = f"s3://{release.BUCKET}"
# With so large an epsilon, Adam follows the gradient's size and does not amplify its rounding.
TRAIN = {
    "lora": {"rank": 2, "alpha": 4},
    "globalBatchSize": 2,
    "learningRate": 0.05,
    "optimizer": {"epsilon": 1e-2},
    "warmupSteps": 2,
    "schedule": {"shape": "cosine"},
    "captionDropout": 0.3,
    "precision": "fp32",
}
DATA = {"fps": 8, "vaePrecision": "fp32", "textPrecision": "fp32"}
_FIRST_CHECKPOINT = "output/checkpoints/step-00000010/manifest.json"


def bucket(frames, height, width):
    return {"frames": frames, "height": height, "width": width}


def folder_spec(*, data, model=None, train=None, **sections):
    """A short job whose model, clips and output lie beside its file."""
    return {
        "model": {"source": "./model"} | (model or {}),
        "data": {"source": "./clips"} | DATA | data,
        "train": TRAIN | {"steps": 4} | (train or {}),
        "compute": {"gpusPerNode": 0},
        "storage": {"output": "./output"},
        "validation": {"holdoutClips": 1},
    } | sections


def write_job(folder, spec):
    (folder / "job.yaml").write_text(json.dumps(manifest(spec), indent=2))
    return folder / "job.yaml"


class Writer:
    def __init__(self, released, scratch):
        self.sources, self._scratch = scratch / "sources", scratch
        self._env = warm_start(released.check_out(self.sources))

    def python(self, *arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(
            command, env=os.environ | self._env | {"JOB_COMPLETION_INDEX": "0"}, check=True, **options
        )

    def vft(self, *arguments):
        self.python("-m", "vft", *arguments)

    def seal(self, folder, spec):
        """Takes a job through the stages that come before training."""
        write_job(folder, spec)
        for stage in ("scan", "encode", "seal"):
            task = Path(tempfile.mkdtemp(dir=self._scratch), "task.json")
            task.write_text(json.dumps({"stage": stage, "spec": spec, "scratch": str(task.parent)}))
            self.python("-m", "vft_trainer.supervisor", task, task.with_name("outcome.json"), cwd=folder)

    def interrupt(self, folder, spec):
        """Runs a job until it has saved step 10, and then stops it as Ctrl-C would."""
        command = [sys.executable, "-m", "vft", "run", write_job(folder, spec)]
        log = self._scratch / "interrupted.log"
        with running(command, log, env=os.environ | self._env) as process:
            eventually(
                lambda: (folder / _FIRST_CHECKPOINT).exists() or process.poll() is not None, seconds=300
            )
            process.terminate()
            process.wait()
        assert (folder / _FIRST_CHECKPOINT).exists(), log.read_text()
        assert not (folder / "output/exports/final").exists(), "it finished before it could be stopped"

    def record_weights(self, folder):
        """Finishes a copy of the folder's job, and keeps only the weights: those of each expert, if two."""
        finished = shutil.copytree(folder, self._scratch / f"finished-{folder.name}")
        self.vft("run", finished / "job.yaml")
        for file in (finished / "output/exports/final").glob("pytorch_lora_weights*"):
            shutil.copyfile(file, folder / file.name.replace("pytorch_lora_weights", "expected"))

    def evict(self, folder, s3, *, data, train, holdout_clips):
        """Keeps a run of the release's operator as an eviction left it, and then finishes it in `s3`."""
        with control_plane(self._scratch) as kube:
            release.fill_bucket(s3, folder / "bucket")
            spec = {
                "model": {"source": f"{STORE}/model"},
                "data": data,
                "train": train | {"steps": 40, "zero": {"stage": 2}},
                "compute": {"nodes": 2, "gpusPerNode": 0},
                "storage": {"output": f"{STORE}/output", "endpoint": s3.endpoint},
                "checkpoints": {"everySteps": 10, "keepLast": 2},
                "validation": {
                    "holdoutClips": holdout_clips,
                    "prompts": [{"text": "a disc"}],
                    "rendering": {"steps": 1},
                },
            }
            self._operate_until_the_first_checkpoint(kube, s3, spec)
            assert f"output/{release.LORA}" not in release.keys(s3), "it finished before it could be stopped"
            for kind, name in {"vft": "harbour", "job": "harbour-train-4"}.items():
                (folder / f"{kind}.json").write_text(json.dumps(kube.get(kind, name), indent=2))
            for key in release.keys(s3):
                (folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
                (folder / "bucket" / key).write_bytes(release.read(s3, key))
            self.vft("run", write_job(self._scratch, spec))
            (folder / "expected.safetensors").write_bytes(release.read(s3, f"output/{release.LORA}"))

    def _operate_until_the_first_checkpoint(self, kube, s3, spec):
        kube("apply", "--server-side", "-f", self.sources / "crds")
        kube("wait", "--for=condition=Established", "-f", self.sources / "crds")
        kube.apply(manifest(spec))
        config = {"trainerImage": release.IMAGE, "defaultPool": "h100", "pools": {"h100": {"gpusPerNode": 8}}}
        (self._scratch / "config.json").write_text(json.dumps(config))
        operator = [sys.executable, "-m", "vft_operator", self._scratch / "config.json"]
        operator_env = os.environ | self._env | {"KUBECONFIG": str(kube.config)}
        with (
            Kubelet(kube, self._scratch, {release.IMAGE: self._env}) as kubelet,
            running(operator, self._scratch / "operator.log", env=operator_env),
        ):
            eventually(lambda: kubelet.sync() or len(kubelet.started) == 5, seconds=600)  # Two of them train.
            eventually(lambda: _FIRST_CHECKPOINT in release.keys(s3), seconds=300)
