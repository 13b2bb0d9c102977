"""Has the release write the fixtures: python -m tests.compatibility.make_fixtures

    examples/, values.yaml    the release's example jobs, pools and Helm values
    sealed/NAME/              a job with its model, clips, cache and output, which has not trained yet
    interrupted/bucket/       a run on two buckets, evicted halfway, with its cache
    interrupted/*.json        its resource and its Job, as the release's operator left them
    */expected.safetensors    the weights with which the release ends each run

Today's packages write none of it. Only the servers are today's harness.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import safetensors.torch

from tests.compatibility import release
from tests.harness.commands import warm_start
from tests.harness.kube import control_plane
from tests.harness.kubelet import Kubelet
from tests.harness.processes import eventually, running
from tests.harness.s3 import minio
from tests.harness.specs import manifest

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
SEALED = {
    "cogvideox": "CogVideoX 1.5 I2V",
    "ltx": "LTX I2V",
    "wan": "Wan 2.1",
    "wan-image-to-video": "Wan 2.1 I2V",
    "qwen-image": "Qwen-Image",
    "longcat-image": "LongCat-Image",
    "modelscope": "ModelScope",
}

# Each tensor repeats its first values, or the models would not compress to a size that belongs in git.
WRITE_INPUTS = """
import json, sys, torch, numpy
from pathlib import Path
from tests.harness.toys import TOYS
from vft_trainer.demo.clips import moving_shapes, write_dataset

for name, folder in json.loads(sys.argv[1]).items():
    torch.manual_seed(0)
    toy, folder = TOYS[name], Path(folder)
    pipeline = toy.build()
    for part, model in pipeline.components.items():
        for weight in model.parameters() if isinstance(model, torch.nn.Module) else ():
            if part != "vae" or weight.numel() > 512:
                weight.data = weight.data.flatten()[torch.arange(weight.numel()) % 67].view(weight.shape)
    pipeline.save_pretrained(folder / "model")
    write_dataset(folder / "clips", moving_shapes())
    write_dataset(folder / "clips/wide", {f"{text} a": numpy.tile(clip, (1, 1, 2, 1)) for text, clip in moving_shapes().items()})
    write_dataset(folder / "clips/again", {text: numpy.roll(clip, 1, axis=1) for text, clip in moving_shapes().items()})
    (folder / "toy.json").write_text(json.dumps([toy.model, toy.data, toy.bucket]))
"""  # noqa: E501


def bucket(frames, height, width):
    return {"frames": frames, "height": height, "width": width}


def python(env, *arguments, **options):
    subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | env, check=True, **options)


def take_toy_settings(folder):
    settings = json.loads((folder / "toy.json").read_text())
    (folder / "toy.json").unlink()
    return settings


def seal(folder, env, scratch):
    model, data, shape = take_toy_settings(folder)
    spec = {
        "model": {"source": "./model"} | model,
        "data": {"source": "./clips", "buckets": [bucket(*shape)]} | DATA | data,
        "train": TRAIN | {"steps": 4},
        "compute": {"gpusPerNode": 0},
        "storage": {"output": "./output"},
        "validation": {"holdoutClips": 1},
    }
    (folder / "job.yaml").write_text(json.dumps(manifest(spec), indent=2))
    for stage in ("scan", "encode", "seal"):
        task = Path(tempfile.mkdtemp(dir=scratch), "task.json")
        task.write_text(json.dumps({"stage": stage, "spec": spec, "scratch": str(task.parent)}))
        supervisor = ["-m", "vft_trainer.supervisor", task, task.with_name("outcome.json")]
        python(env | {"JOB_COMPLETION_INDEX": "0"}, *supervisor, cwd=folder)
    finished = shutil.copytree(folder, scratch / f"finished-{folder.name}")
    python(env, "-m", "vft", "run", finished / "job.yaml")
    shutil.copyfile(finished / "output" / release.LORA, folder / "expected.safetensors")


def interrupt(folder, env, sources, scratch):
    take_toy_settings(folder / "bucket")
    with minio(scratch) as s3, control_plane(scratch) as kube:
        release.fill_bucket(s3, folder / "bucket")
        url = f"s3://{release.BUCKET}"
        spec = {
            "model": {"source": f"{url}/model"},
            "data": {"source": f"{url}/clips", "buckets": [bucket(9, 32, 32), bucket(9, 32, 64)]} | DATA,
            "train": TRAIN | {"steps": 40, "zero": {"stage": 2}},
            "compute": {"nodes": 2, "gpusPerNode": 0},
            "storage": {"output": f"{url}/output", "endpoint": s3.endpoint},
            "checkpoints": {"everySteps": 10, "keepLast": 2},
            "validation": {"holdoutClips": 1, "prompts": [{"text": "a disc"}], "rendering": {"steps": 1}},
        }
        kube("apply", "--server-side", "-f", sources / "crds")
        kube("wait", "--for=condition=Established", "-f", sources / "crds")
        kube.apply(manifest(spec))
        config = {"trainerImage": release.IMAGE, "defaultPool": "h100", "pools": {"h100": {"gpusPerNode": 8}}}
        (scratch / "config.json").write_text(json.dumps(config))
        operator = [sys.executable, "-m", "vft_operator", scratch / "config.json"]
        operator_env = os.environ | env | {"KUBECONFIG": str(kube.config)}
        with (
            Kubelet(kube, scratch, {release.IMAGE: env}) as kubelet,
            running(operator, scratch / "operator.log", env=operator_env),
        ):
            eventually(lambda: kubelet.sync() or len(kubelet.started) == 5, seconds=600)  # Two of them train.
            eventually(
                lambda: "output/checkpoints/step-00000010/manifest.json" in release.keys(s3), seconds=300
            )
        assert f"output/{release.LORA}" not in release.keys(s3), "it finished before it could be stopped"
        for kind, name in {"vft": "harbour", "job": "harbour-train-4"}.items():
            (folder / f"{kind}.json").write_text(json.dumps(kube.get(kind, name), indent=2))
        for key in release.keys(s3):
            (folder / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / "bucket" / key).write_bytes(release.read(s3, key))
        (scratch / "job.yaml").write_text(json.dumps(manifest(spec)))
        python(env, "-m", "vft", "run", scratch / "job.yaml")
        (folder / "expected.safetensors").write_bytes(release.read(s3, f"output/{release.LORA}"))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(scratch):
    sources, fixtures = scratch / "sources", scratch / "fixtures"
    os.environ |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
    env = warm_start(release.check_out(sources))
    shutil.copytree(sources / "examples", fixtures / "examples")
    shutil.copy(sources / "charts/videofinetune/values.yaml", fixtures)
    folders = {toy: str(fixtures / "sealed" / name) for name, toy in SEALED.items()}
    python(
        env, "-c", WRITE_INPUTS, json.dumps(folders | {"CogVideoX 5B": str(fixtures / "interrupted/bucket")})
    )
    interrupt(fixtures / "interrupted", env, sources, scratch)
    for name in SEALED:
        seal(fixtures / "sealed" / name, env, scratch)
    for file in fixtures.rglob("expected.safetensors"):
        trained = [tensor for name, tensor in safetensors.torch.load_file(file).items() if "lora_B" in name]
        assert max(tensor.abs().max() for tensor in trained) > 1e-3, f"{file} hardly differs from its start"
    with tarfile.open(release.FIXTURES, "w:xz") as tar:
        tar.add(fixtures, ".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
