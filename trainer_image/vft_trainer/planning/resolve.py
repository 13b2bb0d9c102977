"""Turns a spec into a run: pins its model, fills in its defaults, and holds it to its identity."""

import importlib.metadata
import itertools
import logging
import textwrap
import uuid
from collections.abc import Callable
from pathlib import Path

from vft import __version__
from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.pinned_model import PinnedFiles, PinnedModel
from vft.runs.run_record import Ancestor, Run, load_run
from vft.spec import Spec, resolved
from vft.spec.defaults import DataDefaults, RunDefaults
from vft.spec.model import Model
from vft.spec.resolved import ResolvedSpec, identity_changes, resolve, with_plain_defaults
from vft.spec.train import Train
from vft.store import OpenStore, Store, absolute, default_cache
from vft_trainer.cache.scheme import cache_scheme
from vft_trainer.data.buckets import buckets_by_set
from vft_trainer.families import Family, family_of
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.families.limits import Defaults
from vft_trainer.families.noise_levels import trained_levels
from vft_trainer.families.switches import unimplemented_switches, unknown_settings
from vft_trainer.methods import distillation, method_of, preference, refuse_unsuitable_methods
from vft_trainer.models.captioner import pin_captioner
from vft_trainer.models.initial_lora import InitialLora, fitted_to
from vft_trainer.models.pin import pin, pin_again
from vft_trainer.models.recipes import StartingWeights, starting_weights
from vft_trainer.models.replacement import refuse_another_configuration, with_denoiser
from vft_trainer.models.scoring_models import pin_scoring_models
from vft_trainer.models.sources import open_source
from vft_trainer.planning.context_parallel import fit_with_degree
from vft_trainer.planning.distilled_base import (
    changed_guidance,
    default_guidance,
    distilled_base,
    refuse_to_undo_distillation,
    refuse_to_undo_distilled_weights,
)
from vft_trainer.planning.fork import forbidden_changes, inherited_defaults, with_parents_buckets
from vft_trainer.planning.frozen_adapters import pin_adapters
from vft_trainer.planning.lora_size import refuse_too_large_a_lora
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.runtime.hardware import GPUS

log = logging.getLogger(__name__)

Survey = Callable[[DataDefaults, ResolvedSpec, Family], DataDefaults]
"""Looks at the footage, and adds the defaults of `data` that follow from it."""

_LIBRARIES = ("torch", "deepspeed", "diffusers", "transformers", "peft", "av")
_LEAST_USUAL_FOR_PRODIGY = 0.1
_CHANGES_CHARACTERS = 350
"""A pod's last message is cut short, and the remedy at its end must still fit."""


def resolve_run(
    written: Spec, previous: Run | None, open_store: OpenStore, scratch: Path, survey: Survey
) -> tuple[Run, MemoryFit]:
    """The run that the spec asks for. `previous` is the one that its output holds, if any."""
    origin = None if previous else written.train.parent
    parent = load_run(open_store(origin.run)) if origin else None
    if previous:
        defaults = previous.defaults
        spec = resolve(written, defaults)
        refusal = f"{absolute(spec.storage.output)} holds a different run", "choose another storage.output"
        _refuse(identity_changes(previous.spec, spec), *refusal)
        _refuse(changed_guidance(previous.spec.train, spec.train), *refusal)
        model = _continued_model(previous, spec, open_store, refusal)
    elif parent:
        defaults = inherited_defaults(parent)
        spec = resolve(written, defaults)
        refusal = "this run cannot continue the one in train.from", "start a run without train.from"
        _refuse(forbidden_changes(parent, spec), *refusal)
        model = _continued_model(parent, spec, open_store, refusal).but(has_plain_captions=False)
    else:
        model = with_denoiser(
            pin_model(written.model, open_store, scratch), written.model.denoiser, open_store
        )
        defaults = family_defaults(written, family_of(model).limits.defaults)
        spec = resolve(written, defaults)
    family = family_of(model)
    _refuse_what_the_model_cannot_take(spec, family)
    refuse_unsuitable_methods(family, spec)
    if earlier := previous or parent:
        preference.refuse_to_switch(earlier.spec.train, spec.train, is_a_fork=not previous)
    _refuse_adamws_rates_for_prodigy(spec.train, previous)
    if not previous:
        _refuse_unimplemented_switches(spec, family)
        refuse_to_undo_distillation(spec, family)
        if not parent:
            refuse_another_configuration(model, open_store)
            for weights in starting_weights(spec, open_store):
                refuse_to_undo_distilled_weights(weights, spec, model, open_store)
                _refuse_another_reference_size(weights, spec.model)
        data, train = survey(defaults.data, spec, family), defaults.train
        if parent:
            data = with_parents_buckets(data, parent.spec.data.all_sets, spec.data.all_sets)
        elif written.train.lora.initial:
            loras = [InitialLora(written.train, expert, open_store) for expert in family.experts]
            train = train.but(lora=fitted_to(loras, train.lora))
        defaults = defaults.but(data=data, train=train)
        spec = resolve(written, defaults)
    fit = fit_with_degree(family, spec, written.train.zero)
    if spec.train.mode == "lora":
        refuse_too_large_a_lora(family, spec.train.lora, parameters=fit.model.trained // len(family.experts))
    zero = (fit.keep_or_choose_zero if previous or parent else fit.choose_zero)(written.train.zero)
    if not previous:  # The degree and the offload are not kept: each scan chooses them for its GPUs.
        defaults = defaults.but(train=defaults.train.but(zero=defaults.train.zero.but(stage=zero.stage)))
    fit = fit.with_train(spec.train.but(zero=zero))
    spec = fit.spec
    versions = {"videofinetune": __version__}
    versions |= {library: importlib.metadata.version(library) for library in _LIBRARIES}
    scheme = cache_scheme(model, family, method_of(family, spec.train).roles(), spec.data)
    captioner = _captioner(spec, previous or parent, open_store, scratch)
    earlier_pins = earlier.scoring_models if (earlier := previous or parent) else {}
    scoring_models = pin_scoring_models(spec.validation, earlier_pins, open_store, scratch)
    if previous:
        run = _continued(previous, open_store(spec.storage.output)).but(scoring_models=scoring_models)
        return run.but(
            spec=spec, model=model, captioner=captioner, versions=versions, cache_scheme=scheme
        ), fit
    buckets = dict.fromkeys(itertools.chain(*buckets_by_set(spec.data, scheme)))
    run = Run(
        id=uuid.uuid4().hex,
        spec=spec,
        defaults=defaults,
        model=model,
        adapters=parent.adapters if parent else pin_adapters(spec, family, open_store),
        captioner=captioner,
        captions_as_prompts=parent.captions_as_prompts if parent else [],
        scoring_models=scoring_models,
        versions=versions,
        operations={str(bucket): fit.trace(bucket, degree=1).training_operations for bucket in buckets},
        cache_scheme=scheme,
        distilled_base=distilled_base(spec, family),
        location=absolute(spec.storage.output),
    )
    return run, fit


def _captioner(
    spec: ResolvedSpec, earlier: Run | None, open_store: OpenStore, scratch: Path
) -> PinnedFiles | None:
    """A sealed run has its captions, and does without its captioner's files."""
    if not (settings := spec.data.captioner):
        return None
    pinned = earlier.captioner if earlier and earlier.spec.data.captioner == settings else None
    if pinned and open_store(spec.storage.output).present([paths.EXAMPLE_LIST]):
        return pinned
    return pin_captioner(settings, pinned, open_store, scratch)


def _continued(previous: Run, output: Store) -> Run:
    """The stored run as it goes on. A copy gets a new id, or both would write to one dashboard."""
    run = previous.but(location=output.url())
    if not output.present([paths.EXAMPLE_LIST]):  # Its examples are made anew, by today's scan.
        run = run.but(draws_an_epoch=None, corrections=[], read_differently=[])
    was = previous.location or absolute(previous.spec.storage.output)
    if was == run.location:
        return run
    step = max(record_files.committed(output, paths.CHECKPOINTS), default=0)
    original = Ancestor(id=previous.id, output=was, step=step, relation="copy")
    return run.but(id=uuid.uuid4().hex, lineage=[*previous.lineage, original])


def _continued_model(
    earlier: Run, spec: ResolvedSpec, open_store: OpenStore, refusal: tuple[str, str]
) -> PinnedModel:
    """The model of a run whose checkpoints are to be loaded. Raises if they would not suit this spec."""
    before, after = earlier.spec.train, spec.train
    _refuse([*_changed_optimizer(before, after), *_changed_text_encoder(before, after)], *refusal)
    _refuse(distillation.forbidden_changes(before, after), *refusal)
    model, changes = pin_again(earlier.model, spec.model, open_store)
    _refuse(changes, *refusal)
    return model


def _refuse_what_the_model_cannot_take(spec: ResolvedSpec, family: Family) -> None:
    for bucket in spec.data.buckets:
        if (valid := family.limits.nearest_bucket(bucket)) != bucket:
            raise UserError(
                f"data.buckets has {bucket} (frames x height x width), which {family.name} cannot take;"
                f" the nearest that it can is {valid}{family.task.size_rule}"
            )
    native = family.limits.defaults.bucket
    for frames in (frames for data_set in spec.data.all_sets for frames in data_set.frames or ()):
        if (nearest := family.limits.nearest_bucket(native.but(frames=frames)).frames) != frames:
            raise UserError(
                f"data.frames has {frames}, which {family.name} cannot take;"
                f" the nearest that it can is {nearest}{family.task.size_rule}"
            )
    if refusal := family.limits.refusal(spec.data):
        raise UserError(f"model.source {spec.model.source} cannot be trained: {refusal}")
    family.noise.objective()
    for served in (expert.noise.levels for expert in family.experts):
        low, high = trained_levels(spec.train.timesteps, served)
        if low >= high:
            raise UserError(
                "train.timesteps.min and max leave nothing to the expert that serves the noise levels"
                f" from {served[0]:g} to {served[1]:g}"
            )
    if spec.train.text_encoder and (refusal := _text_encoder_refusal(spec.train, family)):
        raise UserError(f"train.textEncoder is set, and {refusal}")
    compute = spec.compute
    if spec.train.fp8_matmul and compute.gpus_per_node and not GPUS[compute.gpu_type].multiplies_fp8:
        raise UserError(
            f"train.fp8Matmul is set, and compute.gpuType {compute.gpu_type} cannot multiply in fp8"
        )


def _refuse_unimplemented_switches(spec: ResolvedSpec, family: Family) -> None:
    """Released models have stray numbers, switches that are off, and leftovers in their VAEs' configurations.

    Those only get a warning, since a refusal would leave such a model's users no way on.
    """
    source = spec.model.source
    if switches := unimplemented_switches(family):
        raise UserError(
            f"model.source {source} cannot be trained: the configuration of its denoiser has"
            f" {', '.join(switches)}, which is not implemented for {family.name}"
        )
    for component, settings in unknown_settings(family).items():
        log.warning(
            "Warning: the configuration of the %s of %s has %s, which diffusers does not know and training"
            " ignores; if the model's makers use that, this is not their model",
            component,
            source,
            ", ".join(settings),
        )


def _refuse_another_reference_size(weights: StartingWeights, model: Model) -> None:
    """A run that starts from in-context weights must say so if its references have another size."""
    if model.task != "videoToVideo" or model.reference_downscale:
        return
    for recipe in weights.recipes:
        if (factor := recipe.model.reference_downscale or 1) != 1:
            raise UserError(
                f"{weights.source} was trained with model.referenceDownscale: {factor}; set that too, or 1 to"
                " go on with references of full size"
            )


def _text_encoder_refusal(train: Train, family: Family) -> str | None:
    if not isinstance(family.text_encoder, TrainableTextEncoder):
        return f"that of {family.name} cannot be trained; only CLIP and the T5s can"
    if len(family.config.trained_folders) > 1:
        return "the two experts would each train it their own way; train one of them"
    if train.precision == "fp16" and "T5" in family.config.pipeline["text_encoder"][1]:
        return "T5's activations overflow in train.precision fp16; use bf16"
    return None


def pin_model(model: Model, open_store: OpenStore, scratch: Path) -> PinnedModel:
    return pin(open_source(model, open_store, scratch), model)


def family_defaults(spec: Spec, usual: Defaults) -> RunDefaults:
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
            **default_guidance(spec, usual.guided_target),
        },
        "storage": {"cache": default_cache(spec.storage.output)},
    }
    return with_plain_defaults(particular)


def _refuse_adamws_rates_for_prodigy(train: resolved.Train, previous: Run | None) -> None:
    """A run that has begun with such a rate may go on with it."""
    if train.optimizer.name != "prodigy":
        return
    begun_with = _learning_rates(previous.spec.train) if previous else {}
    for field, rate in _learning_rates(train).items():
        if rate < _LEAST_USUAL_FOR_PRODIGY and rate != begun_with.get(field):
            raise UserError(
                f"{field} is {rate:g}, which multiplies the step size that Prodigy finds, so almost nothing"
                f" would be learned; leave it unset, or give at least {_LEAST_USUAL_FOR_PRODIGY:g}"
            )


def _learning_rates(train: resolved.Train) -> dict[str, float]:
    rates = {"train.learningRate": train.learning_rate}
    if train.text_encoder and train.text_encoder.learning_rate:
        rates["train.textEncoder.learningRate"] = train.text_encoder.learning_rate
    return rates


def _usual_learning_rate(train: Train) -> float:
    if train.optimizer.name == "prodigy":
        return 1
    return 1e-4 if train.mode == "lora" else 1e-5


def _changed_optimizer(before: Train, after: Train) -> list[str]:
    """The two AdamWs have the same state, and Prodigy has another."""
    was, now = before.optimizer.name, after.optimizer.name
    return [f"train.optimizer.name was {was} and is now {now}"] if (was, now).count("prodigy") == 1 else []


def _changed_text_encoder(before: Train, after: Train) -> list[str]:
    was, now = ("set" if train.text_encoder else "unset" for train in (before, after))
    return [f"train.textEncoder was {was} and is now {now}"] if was != now else []


def _refuse(changes: list[str], problem: str, remedy: str) -> None:
    if changes:
        shown = textwrap.shorten("; ".join(changes), _CHANGES_CHARACTERS, placeholder=" ...")
        raise UserError(f"{problem} ({shown}); undo the change, or {remedy}")
