"""Turns a spec into a run: pins its model, fills in its defaults, and holds it to its identity."""

import importlib.metadata
from typing import Any

from vft.errors import UserError
from vft.runfiles import PinnedModel, Run
from vft.spec import Spec
from vft.spec.resolved import identity_changes, overlay, plain_defaults, resolve
from vft.store import default_cache
from vft_trainer.families import Family, family_of
from vft_trainer.models.pin import pin
from vft_trainer.models.sources import HubSource, StoredSource, is_hub_id
from vft_trainer.pod import Pod

_LIBRARIES = ("videofinetune", "torch", "deepspeed", "diffusers", "transformers", "peft", "av")


def resolve_run(pod: Pod, previous: Run | None) -> Run:
    written = pod.task.spec
    if previous:
        defaults = previous.defaults
        _refuse_changes(pod, identity_changes(previous.spec, resolve(written, defaults)))
        model = previous.model if previous.model.commit else _pin_model(pod)
        _refuse_changes(pod, _changed_files(previous.model, model))
    else:
        model = _pin_model(pod)
        defaults = _defaults(written, family_of(model))
    spec = resolve(written, defaults)
    for bucket in spec.data.buckets:
        if (valid := family_of(model).nearest_bucket(bucket)) != bucket:
            raise UserError(
                f"data.buckets has {bucket} (frames x height x width), which {model.family} cannot take;"
                f" the nearest that it can is {valid}"
            )
    if refusal := family_of(model).refusal(spec.data):
        raise UserError(f"model.source {spec.model.source} cannot be trained so: {refusal}")
    versions = {library: importlib.metadata.version(library) for library in _LIBRARIES}
    return Run(spec=spec, defaults=defaults, model=model, versions=versions)


def _pin_model(pod: Pod) -> PinnedModel:
    model = pod.task.spec.model
    with pod.waiting():
        if is_hub_id(model.source):
            return pin(HubSource.at_revision(model, pod.scratch), model.source)
        if model.revision:
            raise UserError(f"model.revision applies to Hub models, and {model.source} is not one")
        return pin(StoredSource(pod.store(model.source)), model.source)


def _defaults(spec: Spec, family: Family) -> dict[str, Any]:
    usual = family.defaults
    particular = {
        "data": {
            "buckets": [usual.bucket.to_dict()],
            "fps": usual.fps,
            "textTokens": usual.text_tokens,
            "encoderPrecision": usual.encoder_precision,
        },
        "train": {
            "lora": {"alpha": spec.train.lora.rank, "targets": list(usual.lora_targets)},
            "globalBatchSize": spec.train.micro_batch_size * spec.compute.ranks,
        },
        "storage": {"cache": default_cache(spec.storage.output)},
    }
    return overlay(plain_defaults(), particular)


def _changed_files(before: PinnedModel, after: PinnedModel) -> list[str]:
    paths = sorted({file.path for file in set(before.files) ^ set(after.files)})
    return [f"the model's {path} has changed" for path in paths]


def _refuse_changes(pod: Pod, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{pod.output.url()} holds a different run ({'; '.join(changes)});"
            " undo the change, or choose another storage.output"
        )
