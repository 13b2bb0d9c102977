"""The fixtures of the second release, besides its examples and Helm values.

interrupted/bucket/        a run with three sets, masks and an EMA, evicted halfway, with its cache
interrupted/*.json         its resource and its Job, as the release's operator left them
export/, export.mp4        that run's final export as `vft fetch` left it, and what `vft sample` made of it
fork/                      a sealed fork on more clips, whose parent has been deleted
experts/                   a run of both experts of Wan 2.2, stopped halfway
footage/                   a run on films that were analyzed and captioned, stopped halfway
hunyuan-video/             a sealed run of HunyuanVideo 1.5
qwen-image/                a sealed run of Qwen-Image
*/expected*.safetensors    the weights with which the release ends each run
"""

import shutil
from pathlib import Path

from tests.compatibility.make_fixtures.writer import DATA, STORE, TRAIN, bucket, folder_spec, write_job

SHORT_CLIPS = {"buckets": [bucket(9, 32, 32)], "textTokens": 16}
HALFWAY = {"train": {"steps": 20}, "checkpoints": {"everySteps": 10}}


def write(writer, fixtures, s3):
    writer.python(Path(__file__).with_name("inputs_0d2c6c4.py"), fixtures)
    write_fork(writer, fixtures / "fork")
    write_footage(writer, fixtures / "footage")
    writer.interrupt(fixtures / "experts", folder_spec(model={"expert": "both"}, data=SHORT_CLIPS, **HALFWAY))
    for name, frames in {"hunyuan-video": 9, "qwen-image": 1}.items():
        writer.seal(fixtures / name, folder_spec(data={"buckets": [bucket(frames, 32, 32)]}))
    for job in fixtures.glob("*/job.yaml"):
        writer.record_weights(job.parent)
    write_sets(writer, fixtures / "interrupted", s3)
    write_export(writer, fixtures / "export", s3)


def write_sets(writer, folder, s3):
    sets = [
        {"source": f"{STORE}/stills", "repeats": 2},
        {"source": f"{STORE}/clips"},
        {"source": f"{STORE}/takes", "windows": "random", "maxWindows": 2, "lossWeight": 0.5},
    ]
    data = DATA | {"sets": sets, "triggerWord": "zqx", "resolutions": [40], "frames": [9]}
    writer.evict(folder, s3, data=data, train=TRAIN | {"ema": {"decay": 0.9}}, holdout_clips=3)


def write_export(writer, folder, s3):
    endpoint = ["--endpoint", s3.endpoint]
    writer.vft("fetch", f"{STORE}/output", folder, *endpoint)
    # The toy's LoRA is weak, and has to show in the sample.
    options = ["--steps", 2, "--strength", 8, "--file", folder.with_suffix(".mp4")]
    writer.vft("sample", folder, "zqx a disc", *options, *endpoint)


def write_fork(writer, folder):
    writer.vft("run", write_job(folder, folder_spec(data=SHORT_CLIPS, storage={"output": "./parent"})))
    (folder / "more-clips").rename(folder / "clips/more")
    writer.seal(folder, folder_spec(data=SHORT_CLIPS, train={"from": {"run": "./parent"}, "steps": 8}))
    shutil.rmtree(folder / "parent")


def write_footage(writer, folder):
    data = SHORT_CLIPS | {
        "windows": "shots",
        "maxWindows": 3,
        "cropBlackBars": True,
        "leaveOut": ["black", "frozen", "duplicate"],
        "filters": [{"column": "brightness", "min": 10}],
        "captioner": {"source": "./captioner", "frames": 2, "maxTokens": 8},
    }
    writer.interrupt(folder, folder_spec(data=data, **HALFWAY))
