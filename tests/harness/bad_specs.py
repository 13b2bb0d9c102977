"""Mistakes that both `kubectl apply` and `vft run` must refuse, each with words that both must say."""

from tests.harness.specs import manifest, spec_with


def bad(**changes):
    return manifest(spec_with(**changes))


BAD = {
    "unknown field": (bad(train={"learnRate": 1}), "spec.train.learnRate"),
    "python spelling": (bad(train={"learning_rate": 1}), "spec.train.learning_rate"),
    "unknown section": (bad(trian={}), "spec.trian"),
    "no model": (bad(model={"source": None}), "spec.model.source"),
    "empty output": (bad(storage={"output": ""}), "spec.storage.output"),
    "capital in name": (manifest(name="Harbour"), "metadata.name"),
    "dot in name": (manifest(name="harbour.v2"), "metadata.name"),
    "digit first": (manifest(name="5b"), "metadata.name"),
    "long name": (manifest(name="a" * 49), "metadata.name"),
    "downscale of no reference": (bad(model={"referenceDownscale": 2}), "needs task: videoToVideo"),
    "given frames of another task": (
        bad(model={"task": "imageToVideo", "givenFrames": 9}),
        "needs task: videoExtension",
    ),
    "no length": (bad(train={"steps": None}), "exactly one of steps and epochs"),
    "two lengths": (bad(train={"epochs": 1}), "exactly one of steps and epochs"),
    "no steps": (bad(train={"steps": 0}), "spec.train.steps"),
    "quoted steps": (bad(train={"steps": "10"}), "spec.train.steps"),
    "yes for a number": (bad(train={"learningRate": True}), "spec.train.learningRate"),
    "zero rate": (bad(train={"learningRate": 0}), "spec.train.learningRate"),
    "unknown precision": (bad(train={"precision": "int8"}), "spec.train.precision"),
    "batch against ranks": (
        bad(train={"globalBatchSize": 6}, compute={"gpusPerNode": 8, "contextParallel": 2}),
        "globalBatchSize x compute.contextParallel must be",
    ),
    "degree against ranks": (
        bad(compute={"nodes": 3, "gpusPerNode": 0, "contextParallel": 2}),
        "contextParallel must divide",
    ),
    "batch against micro": (bad(train={"globalBatchSize": 3, "microBatchSize": 2}), "globalBatchSize"),
    "offload all": (bad(train={"zero": {"stage": 2, "offload": "all"}}), "needs stage: 3"),
    "modules of a lora": (bad(train={"modules": ["attn1"]}), "modules needs mode: full"),
    "lora in full mode": (bad(train={"mode": "full", "lora": {"rank": 8}}), "lora does not apply"),
    "a quantized model in full": (
        bad(train={"mode": "full", "basePrecision": "fp8"}),
        "basePrecision is for",
    ),
    "fp8 products of int8": (
        bad(train={"basePrecision": "int8", "fp8Matmul": True}),
        "needs basePrecision: fp8",
    ),
    "two methods": (bad(train={"distillation": {}, "guidedTarget": {}}), "each exclude the other methods"),
    "unknown optimizer": (bad(train={"optimizer": {"name": "adam"}}), "spec.train.optimizer.name"),
    "offload at stage 0": (bad(train={"zero": {"stage": 0, "offload": "optimizer"}}), "stage above 0"),
    "half a bucket": (bad(data={"buckets": [{"frames": 9, "width": 32}]}), "spec.data.buckets[0].height"),
    "a prompt without text": (bad(validation={"prompts": [{"seed": 1}]}), "text"),
    "no data": (bad(data={"source": None}), "exactly one of source and sets"),
    "a source and sets": (bad(data={"sets": [{"source": "/a"}]}), "exactly one of source and sets"),
    "a set without a source": (bad(data={"source": None, "sets": [{"repeats": 2}]}), "data.sets[0].source"),
    "a set with its own rate": (
        bad(data={"source": None, "sets": [{"source": "/a", "fps": 8}]}),
        "sets[0].fps",
    ),
    "no repeats": (bad(data={"repeats": 0}), "spec.data.repeats"),
    "buckets and frames": (
        bad(data={"buckets": [{"frames": 9, "height": 32, "width": 32}], "frames": [9]}),
        "either buckets, or resolutions and frames",
    ),
    "spaced random windows": (
        bad(data={"source": None, "sets": [{"source": "/a", "windows": "random", "windowSeconds": 2}]}),
        "windowSeconds needs windows: all",
    ),
    "restarts of a constant rate": (bad(train={"schedule": {"restarts": 1}}), "restarts needs a shape"),
    "no timesteps": (bad(train={"timesteps": {"min": 0.5, "max": 0.5}}), "min must be below max"),
    "a minimum of 1": (bad(train={"timesteps": {"min": 1}}), "min must be below max"),
    "two periods": (bad(checkpoints={"everySteps": 1, "everyEpochs": 1}), "at most one of everySteps"),
    "patience without a period": (bad(validation={"earlyStopping": {"patience": 1}}), "earlyStopping needs"),
    "a fork of nothing": (bad(train={"from": {"step": 4}}), "spec.train.from.run"),
    "no buckets": (bad(data={"buckets": []}), "spec.data.buckets"),
    "password in endpoint": (bad(storage={"endpoint": "https://me:pw@host"}), "spec.storage.endpoint"),
}

GOOD = {
    "least": manifest(),
    "longest name": manifest(name="a" * 48),
    "cpu ranks": bad(
        train={"globalBatchSize": 6, "microBatchSize": 3}, compute={"nodes": 2, "gpusPerNode": 0}
    ),
    "more ranks than examples": bad(train={"globalBatchSize": 4}, compute={"nodes": 4, "gpusPerNode": 8}),
    "a degree for the pool's GPUs": bad(train={"globalBatchSize": 1}, compute={"contextParallel": 8}),
    "offload finds its stage": bad(train={"zero": {"offload": "all"}}),
    "fewer bytes": bad(train={"basePrecision": "fp8", "fp8Matmul": True, "optimizer": {"name": "adamw8bit"}}),
    "a fork": bad(
        train={"from": {"run": "s3://runs/a", "step": 4}, "ema": {}, "timesteps": {"min": 0, "max": 1}}
    ),
    "empty section": bad(checkpoints=None),
    "whole numbers": bad(data={"fps": 8}, train={"lora": {"alpha": 16}, "captionDropout": 0}),
}
