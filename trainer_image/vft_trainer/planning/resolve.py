"""Turns a spec into a run: pins its model, fills in its defaults, and holds it to its identity."""

import importlib.metadata
import itertools
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vft import paths
from vft.errors import UserError
from vft.runfiles import CURRENT_RULES, PinnedModel, Run
from vft.spec import Bucket, Spec, resolved
from vft.spec.model import Model, Train
from vft.spec.resolved import ResolvedSpec, identity_changes, overlay, plain_defaults, resolve
from vft.spec.resolved_data import DERIVED_BUCKETS
from vft.store import OpenStore, absolute, default_cache
from vft_trainer.cache.scheme import cache_scheme
from vft_trainer.data.buckets import buckets_by_set
from vft_trainer.families import Family, family_of
from vft_trainer.families.limits import Defaults
from vft_trainer.models.pin import pin
from vft_trainer.models.sources import HubSource, StoredSource, is_hub_id
from vft_trainer.planning.context_parallel import fit_with_degree
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.runtime.hardware import GPUS

DeriveBuckets = Callable[[ResolvedSpec, Family], list[list[Bucket]]]
"""Looks at the footage, and gives each set's buckets: none, unless it has `resolutions` or `frames`."""

_LIBRARIES = ("videofinetune", "torch", "deepspeed", "diffusers", "transformers", "peft", "av")
_LEAST_USUAL_FOR_PRODIGY = 0.1
_MOST_IN_A_LORA = 1_200_000_000
"""In fp32 it must fit the 5 GB that S3 takes in one request."""


def resolve_run(
    written: Spec, previous: Run | None, open_store: OpenStore, scratch: Path, derive_buckets: DeriveBuckets
) -> tuple[Run, MemoryFit]:
    """The run that the spec asks for. `previous` is the one that its output holds, if any."""
    if previous:
        defaults = previous.defaults
        _refuse_changes(written, identity_changes(previous.spec, resolve(written, defaults)))
        _refuse_changes(written, _changed_optimizer(previous.spec.train, written.train))
        model = previous.model
        if not model.commit:
            model = pin(StoredSource(open_store(written.model.source), known=model.files), written.model)
        _refuse_changes(written, _changed_files(previous.model, model))
    else:
        model = pin_model(written.model, open_store, scratch)
        defaults = family_defaults(written, family_of(model).limits.defaults)
    family = family_of(model)
    spec = resolve(written, defaults)
    _refuse_what_the_model_cannot_take(spec, family)
    if not previous and any(each.derives_buckets for each in spec.data.all_sets):
        derived = [[each.to_dict() for each in buckets] for buckets in derive_buckets(spec, family)]
        defaults = overlay(defaults, {"data": {DERIVED_BUCKETS: derived}})
        spec = resolve(written, defaults)
    fit = fit_with_degree(family, spec, written.train.zero)
    if spec.train.mode == "lora" and fit.model.trained > _MOST_IN_A_LORA:
        raise UserError(
            f"the LoRA would have {fit.model.trained:,} parameters,"
            f" and the limit is {_MOST_IN_A_LORA:,}; lower train.lora.rank"
        )
    zero = fit.keep_or_choose_zero(written.train.zero) if previous else fit.choose_zero(written.train.zero)
    if not previous:  # The degree and the offload are not kept: each scan chooses them for its GPUs.
        defaults = overlay(defaults, {"train": {"zero": {"stage": zero.stage}}})
    fit = fit.with_train(spec.train.but(zero=zero))
    spec = fit.spec
    versions = {library: importlib.metadata.version(library) for library in _LIBRARIES}
    scheme = cache_scheme(model, family, spec.data)
    if previous:
        run = previous.but(spec=spec, model=model, versions=versions, cache_scheme=scheme)
        is_sealed = open_store(spec.storage.output).present([paths.EXAMPLE_LIST])
        return run if is_sealed else run.but(rules=CURRENT_RULES), fit
    buckets = dict.fromkeys(itertools.chain(*buckets_by_set(spec.data, scheme)))
    run = Run(
        id=uuid.uuid4().hex,
        spec=spec,
        defaults=defaults,
        model=model,
        versions=versions,
        operations={str(each): fit.trace(each, degree=1).training_operations for each in buckets},
        rules=CURRENT_RULES,
        cache_scheme=scheme,
    )
    return run, fit


def _refuse_what_the_model_cannot_take(spec: ResolvedSpec, family: Family) -> None:
    for bucket in spec.data.buckets:
        if (valid := family.limits.nearest_bucket(bucket)) != bucket:
            raise UserError(
                f"data.buckets has {bucket} (frames x height x width), which {family.name} cannot take;"
                f" the nearest that it can is {valid}"
            )
    native = family.limits.defaults.bucket
    for frames in (frames for each in spec.data.all_sets for frames in each.frames or ()):
        if (nearest := family.limits.nearest_bucket(native.but(frames=frames)).frames) != frames:
            raise UserError(
                f"data.frames has {frames}, which {family.name} cannot take;"
                f" the nearest that it can is {nearest}"
            )
    if refusal := family.limits.refusal(spec.data):
        raise UserError(f"model.source {spec.model.source} cannot be trained: {refusal}")
    family.noise.objective()
    compute = spec.compute
    if spec.train.fp8_matmul and compute.gpus_per_node and not GPUS[compute.gpu_type].multiplies_fp8:
        raise UserError(
            f"train.fp8Matmul is set, and compute.gpuType {compute.gpu_type} cannot multiply in fp8"
        )


def pin_model(model: Model, open_store: OpenStore, scratch: Path) -> PinnedModel:
    if is_hub_id(model.source):
        return pin(HubSource.at_revision(model, scratch), model)
    if model.revision:
        raise UserError(f"model.revision applies to Hub models, and {model.source} is not one")
    return pin(StoredSource(open_store(model.source)), model)


def family_defaults(spec: Spec, usual: Defaults) -> dict[str, Any]:
    particular = {
        "data": {
            "buckets": [usual.bucket.to_dict()],
            "fps": usual.fps,
            "textTokens": usual.text_tokens,
            "vaePrecision": usual.vae_precision,
        },
        "train": {
            "lora": {"alpha": spec.train.lora.rank, "targets": list(usual.lora_targets)},
            "learningRate": _usual_learning_rate(spec.train),
            "timesteps": {"distribution": usual.timesteps},
            "zero": {"stage": 3},  # Until there is an estimate; it goes with any offload.
            "globalBatchSize": spec.train.micro_batch_size
            * spec.compute.ranks
            // (spec.compute.context_parallel or 1),
        },
        "storage": {"cache": default_cache(spec.storage.output)},
    }
    return overlay(plain_defaults(), particular)


def optimizer_warning(train: resolved.Train) -> str | None:
    if train.optimizer.name != "prodigy" or train.learning_rate >= _LEAST_USUAL_FOR_PRODIGY:
        return None
    return (
        f"train.learningRate is {train.learning_rate:g}, which multiplies the step size that Prodigy finds,"
        " so little may be learned; its usual value is 1"
    )


def _usual_learning_rate(train: Train) -> float:
    if train.optimizer.name == "prodigy":
        return 1
    return 1e-4 if train.mode == "lora" else 1e-5


def _changed_optimizer(before: Train, after: Train) -> list[str]:
    """The two AdamWs have the same state, and Prodigy has another."""
    names = [each.optimizer.name for each in (before, after)]
    return [f"train.optimizer.name was {names[0]} and is now {names[1]}"] * (names.count("prodigy") == 1)


def _changed_files(before: PinnedModel, after: PinnedModel) -> list[str]:
    old, new = ({(file.path, file.identity) for file in each.files} for each in (before, after))
    paths = sorted({path for path, _ in old ^ new})
    return [f"the model's {path} has changed" for path in paths]


def _refuse_changes(spec: Spec, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{absolute(spec.storage.output)} holds a different run ({'; '.join(changes)});"
            " undo the change, or choose another storage.output"
        )
