"""`vft run` on "cuda", against the same job on the CPU: on this machine's GPUs, or else on pretend ones."""

import re

import pytest
import torch
from PIL import Image

from tests.harness.commands import vft
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.tiers import quick_only
from tests.harness.toys import ONE_OF_EACH
from vft.runs import history, paths, record_files
from vft.runs.manifests import SamplesManifest

pytestmark = [pytest.mark.cuda, pytest.mark.slow]

GPUS = torch.cuda.device_count() or Machine().gpus
ENV = {"DS_ACCELERATOR": "cuda"} if torch.cuda.is_available() else Machine().environment()
FULL = {"mode": "full", "lora": None}
UNCOMPILED = [
    (
        "CogVideoX 1.5 I2V",
        2,
        {"zero": {"stage": 2, "offload": "optimizer"}, "recompute": "exceptAttention", "ema": {}},
    ),
    ("LTX", 2, {"zero": {"stage": 1}, "precision": "fp16", "optimizer": {"name": "adamw8bit"}}),
    ("Wan 2.1 I2V", 2, {"zero": {"stage": 3}, "recompute": "offload", "basePrecision": "int8", "ema": {}}),
    # With one micro-batch for two GPUs, they share its examples.
    ("Qwen-Image", 2, {"zero": {"stage": 0}, "microBatchSize": 2}),
    ("LongCat-Image", 1, {"zero": {"stage": 3, "offload": "all"}, "recompute": "all"}),
    ("ModelScope", 1, FULL | {"zero": {"stage": 2}, "modules": ["attn1"]}),
]
CASES = [(name, gpus, train | {"compile": "never"}) for name, gpus, train in UNCOMPILED]
COMPILED = [(name, 1, {"zero": {"stage": 0}, "compile": "always"}) for name in ONE_OF_EACH]
MORE = [
    ("LTX-2", 2, {"zero": {"stage": 3}, "compile": "never"}),
    ("HunyuanVideo 1.5", 2, {"zero": {"stage": 2}, "microBatchSize": 2, "compile": "never"}),
    ("Wan A14B high", 1, {"zero": {"stage": 2}, "textEncoder": {}, "compile": "never"}),
    ("Wan 2.1", 2, FULL | {"zero": {"stage": 3}}),
    ("CogVideoX 2B", 2, {"zero": {"stage": 0}}),
    ("Wan 2.1", 2, {"zero": {"stage": 3}, "basePrecision": "fp8", "fp8Matmul": True, "compile": "always"}),
    ("ModelScope", 1, {"zero": {"stage": 3, "offload": "all"}, "basePrecision": "fp8", "compile": "never"}),
    (
        "LTX",
        2,
        {"zero": {"stage": 2}, "optimizer": {"name": "prodigy"}, "learningRate": 1, "compile": "never"},
    ),
]


@pytest.mark.parametrize(
    ("name", "gpus", "train"), quick_only(CASES + COMPILED + MORE, [], promised=CASES[:2]), ids=str
)
def test_a_gpu_encodes_trains_resumes_and_samples_as_the_cpu_does(job_for, tmp_path, name, gpus, train):
    gpus = min(gpus, GPUS)
    prompt = {"text": "a red disc"}
    if "I2V" in name:
        Image.new("RGB", (64, 32), "red").save(tmp_path / "first.png")
        prompt["image"] = str(tmp_path / "first.png")
    job = job_for(name).but(train={"steps": 2, "globalBatchSize": 2, "learningRate": 1e-3} | train)
    on_cpu = job.but(train={"precision": "fp32", "compile": "never"}).run()
    on_gpu = job.elsewhere("gpu").but(
        compute={"gpusPerNode": gpus},
        storage={"cache": str(tmp_path / "gpu-cache")},
        train={"precision": train.get("precision", "bf16")},
    )
    validation = {"prompts": [prompt], "rendering": {"steps": 2}}
    for part in (on_gpu.but(train={"steps": 1}), on_gpu.but(validation=validation)):
        done = vft("run", part.file(), env=ENV)
        warnings = re.findall(" Warning: (?!the bucket|2 of 2 captions).*", done.stderr)
        assert (done.returncode, warnings) == (0, []), done.stderr

    attempts = history.load_attempts(on_gpu.output)
    assert [(each.first_step, each.ranks, each.device != "CPU") for each in attempts] == [
        (0, gpus, True),
        (1, gpus, True),
    ]
    ours, theirs = (history.load_metrics(each.output)[1:] for each in (on_gpu, on_cpu))
    for figure in ("loss", "gradient_norm"):
        expected = pytest.approx([getattr(step, figure) for step in theirs], rel=0.05)
        assert [getattr(step, figure) for step in ours] == expected
    for step in (0, 2):
        (sample,) = record_files.load(
            on_gpu.output, f"{paths.samples(step)}/{paths.MANIFEST}", SamplesManifest
        ).samples
        assert (sample.problem, sample.file.size > 0) == (None, True)
    chosen = on_gpu.json(paths.RUN)["fastPaths"]
    assert train.get("compile") != "always" or chosen["compilation"] == chosen["vaeCompilation"] == "blocks"


@pytest.mark.release
def test_a_gpu_captions(job, films, toy_captioner):
    captioner = {"source": str(toy_captioner), "frames": 2, "maxTokens": 8}
    job = job.but(
        data={"source": str(films), "captioner": captioner},
        train={"steps": 1, "compile": "never"},
        compute={"gpusPerNode": 1},
    )
    done = vft("run", job.file(), env=ENV)
    assert done.returncode == 0, done.stderr
    assert [bool(each.caption) for each in job.examples()] == [True, True]
