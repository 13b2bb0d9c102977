"""Sweeps as dictionaries, and nine toy trials whose full grid can be trained for comparison."""

import json

from tests.harness.specs import spec_with
from vft.protocol.job_file import validate_manifest
from vft.runs import history
from vft.spec.resolved import overlay

NINE = {"train.learningRate": {"values": [3e-4, 1e-3, 3e-3]}, "train.lora.rank": {"values": [2, 4, 8]}}
"""At higher rates the toy overfits, and what is best early is no longer best at the end."""
TOY_STEPS = 18

_RATE = "train.learningRate"
BAD_SWEEPS = [
    ({"name": "h" * 45}, "at most 44"),
    ({"parameters": {_RATE: {"min": 1e-5, "max": 1e-3}}}, "needs maxTrials"),
    ({"parameters": {_RATE: {"min": 2, "max": 1}}, "maxTrials": 2}, "min must be below max"),
    ({"parameters": {_RATE: {"min": 0, "max": 1, "scale": "log"}}, "maxTrials": 2}, "min above 0"),
    ({"parameters": {_RATE: {"values": [1], "min": 0}}}, "either values, or a range"),
    ({"parameters": {_RATE: {"max": 1}}, "maxTrials": 2}, "either values, or a range"),
    ({"template": {"validation": {"holdoutClips": 0}}}, "holdoutClips must be above 0"),
    ({"template": {"train": {"distillation": {"steps": 4}}}}, "distillation has none"),
    ({"template": {"deadlineSeconds": 60}}, "starts and stops its trials"),
    ({"template": {"train": {"from": {"run": "s3://runs/parent"}}}}, "needs a step"),
    ({"template": {"train": {"epochs": 2}}}, "exactly one of steps and epochs"),
]
"""Changes that both `kubectl apply` and `vft` refuse, with the same words."""


def sweep_manifest(name="harbour", **changes):
    spec = {"template": spec_with(train={"steps": 900}, validation={"holdoutClips": 4})}
    return {
        "apiVersion": "videofinetune.dev/v1alpha1",
        "kind": "VideoFinetuneSweep",
        "metadata": {"name": name},
        "spec": overlay(spec, changes) | {"parameters": changes.get("parameters", NINE)},
    }


def sweep_of(**changes):
    return validate_manifest(sweep_manifest(**changes), origin="sweep.yaml").sweep()


def toy_sweep(settings, **changes):
    """Halves nine trials of a toy job at steps 2 and 6, under a rate that decays. The best starts last."""
    train = {"steps": TOY_STEPS, "globalBatchSize": 1, "schedule": {"shape": "cosine"}}
    template = overlay(settings, {"train": train, "validation": {"holdoutClips": 1}})
    usual = {"template": template, "halving": {"firstStep": 2}, "parallelism": 2, "seed": 1}
    return sweep_manifest(**usual | changes)


def write_sweep(folder, manifest):
    (folder / "sweep.yaml").write_text(json.dumps(manifest))
    return folder / "sweep.yaml"


def best_of_the_full_grid(job, manifest):
    """Trains each trial to its end as a run of its own. Gives the best one's name, and its job."""
    beside = manifest["spec"]["template"]["storage"]["output"]
    runs = {
        trial.name: job.but(**trial.spec).but(storage={"output": f"{beside}-{trial.name}"}).run()
        for trial in validate_manifest(manifest, origin="the sweep").sweep().trials
    }
    losses = {name: history.load_metrics(run.output)[-1].held_out.loss for name, run in runs.items()}
    print("The full grid:", losses)
    best = min(losses, key=losses.get)
    return best, runs[best]
