"""What a real API server makes of the CRD."""

import functools

import pytest

from tests.harness.bad_specs import BAD, GOOD
from tests.harness.specs import manifest, spec_with
from tests.harness.tools import ROOT
from vft.spec import Spec


def dry_run(kube, body):
    return kube.attempt("apply", "--dry-run=server", "-f", "-", given=body)


@pytest.mark.parametrize(("body", "words"), BAD.values(), ids=BAD)
def test_a_mistake_is_refused_by_name(cluster, body, words):
    answer = dry_run(cluster, body)
    assert answer.returncode
    assert words in answer.stderr


@pytest.mark.parametrize("body", GOOD.values(), ids=GOOD)
def test_a_good_spec_is_taken(cluster, body):
    assert dry_run(cluster, body).stderr == ""


def test_the_examples_are_taken(cluster):
    created = cluster("apply", "--dry-run=server", "-f", ROOT / "examples").splitlines()
    assert len(created) == len(list(ROOT.glob("examples/*.yaml")))


def test_a_relative_path_is_refused(cluster):
    assert "spec.storage.output" in dry_run(cluster, manifest(spec_with(storage={"output": "./out"}))).stderr


OTHER_VALUES = {
    "data.captioner": {"prompt": "Describe it."},
    "data.cropBlackBars": True,
    "data.leaveOut": ["black"],
    "train.from": {"run": "s3://runs/parent"},
    "model.source": "owner/other",
    "model.revision": "v2",
    "data.source": "s3://footage/other",
    "data.buckets": [{"frames": 9, "height": 32, "width": 32}],
    "data.layout": "table",
    "data.videoRoot": "s3://footage/video",
    "data.stripPrefix": "/mnt/old",
    "data.quoting": "none",
    "data.videoColumn": "clip",
    "data.captionColumn": "words",
    "data.filters": [{"column": "score", "min": 4.5}],
    "data.ignoreColumns": ["weight"],
    "data.segments": False,
    "data.windows": "random",
    "data.windowSeconds": 2.5,
    "data.maxWindows": 4,
    "data.masks": False,
    "data.captionPerLine": True,
    "data.resolutions": [480],
    "data.frames": [33],
    "data.mirror": True,
    "data.repeats": 4,
    "data.lossWeight": 0.5,
    "data.triggerWord": "HRBR",
    "data.fallbackCaption": "a harbour",
    "data.textTokens": 64,
    "data.fps": 12,
    "data.vaePrecision": "fp32",
    "data.vaeTiling": "always",
    "data.textPrecision": "fp32",
    "model.task": "imageToVideo",
    "model.expert": "lowNoise",
    "model.denoiser": "s3://weights/merge.safetensors",
    "model.adapters": [{"source": "s3://runs/zqx/exports/final"}],
    "data.controlFolder": "depth",
    "data.maskFolder": "../stills_masks",
    "train.mode": "full",
    "train.lora.initial": "s3://runs/earlier/exports/final",
    "train.lora.rank": 8,
    "train.lora.alpha": 8,
    "train.lora.targets": ["to_q"],
    "train.globalBatchSize": 8,
    "train.seed": 1,
    "validation.holdoutClips": 4,
    "storage.output": "s3://runs/other",
}


def test_every_identity_field_has_a_case():
    needs_another = {"train.modules", "data.sets", "model.referenceDownscale", "model.givenFrames"}
    assert {".".join(path) for path, _ in Spec.identity_fields()} == OTHER_VALUES.keys() | needs_another


@pytest.mark.parametrize(
    ("task", "field"), [("videoToVideo", "referenceDownscale"), ("videoExtension", "givenFrames")]
)
def test_a_tasks_setting_needs_its_task_and_cannot_change(kube, task, field):
    assert f"{field} needs task: {task}" in dry_run(kube, manifest(spec_with(model={field: 1}))).stderr
    kube.apply(manifest(spec_with(model={"task": task})))
    changed = manifest(spec_with(model={"task": task, field: 1}))
    assert f"spec.model.{field}: Invalid value" in dry_run(kube, changed).stderr


@pytest.mark.parametrize(("path", "value"), OTHER_VALUES.items())
def test_the_identity_cannot_change_in_either_direction(kube, path, value):
    change = functools.reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)
    for name, before, after in [("a", {}, change), ("b", change, {})]:
        kube.apply(manifest(spec_with(**before), name))
        assert f"spec.{path}: Invalid value" in dry_run(kube, manifest(spec_with(**after), name)).stderr


def test_a_set_cannot_change(kube):
    def with_sets(**stills):
        return manifest(spec_with(data={"source": None, "sets": [{"source": "s3://a/stills"} | stills]}))

    kube.apply(with_sets(repeats=4))
    assert dry_run(kube, with_sets(repeats=4)).stderr == ""
    assert "spec.data.sets: Invalid value" in dry_run(kube, with_sets(repeats=5)).stderr
    assert "absolute path" in dry_run(kube, with_sets(source="stills")).stderr


def test_a_frozen_adapter_cannot_change(kube):
    def with_adapter(**fields):
        return manifest(spec_with(model={"adapters": [{"source": "s3://runs/zqx/exports/final"} | fields]}))

    kube.apply(with_adapter(strength=1))
    assert dry_run(kube, with_adapter(strength=1.0)).stderr == ""
    for change in ({"strength": 0.5}, {"strength": 1, "trainingOnly": True}):
        assert "spec.model.adapters: Invalid value" in dry_run(kube, with_adapter(**change)).stderr
    assert "absolute path" in dry_run(kube, with_adapter(source="zqx.safetensors")).stderr


def test_a_sets_empty_value_is_kept_and_so_is_a_null_that_reaches_the_server(kube):
    sets = [{"source": "s3://a/a", "triggerWord": "", "leaveOut": []}]
    sets.append(
        {
            "source": "s3://a/b",
            "triggerWord": None,
            "videoRoot": None,
            "windowSeconds": None,
            "windows": "first",
        }
    )
    body = manifest(spec_with() | {"data": {"triggerWord": "zqx", "sets": sets}})
    for _ in range(2):
        kube("apply", "--server-side", "-f", "-", given=body)
    assert kube.get("vft", body["metadata"]["name"])["spec"]["data"]["sets"] == sets


def test_everything_else_may_change(kube):
    fixed = {"data": {"fps": 8, "buckets": OTHER_VALUES["data.buckets"]}}
    kube.apply(manifest(spec_with(**fixed)))
    train = {"steps": 200, "learningRate": 1e-5, "seed": 0, "lora": {"rank": 64}}
    kube.apply(manifest(spec_with(**fixed, train=train, compute={"nodes": 4}, suspend=True)))
    assert kube.get("vft", "harbour")["metadata"]["generation"] == 2
