"""The host memory and scratch space that a pod needs for this model. Estimates, on the generous side."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from vft.protocol.stages import Needs
from vft.runs.pinned_model import PinnedFiles, PinnedLora, PinnedModel
from vft.spec import Bucket, Precision
from vft.spec.resolved import Compute, ResolvedSpec, Train
from vft_trainer.data.example import Example, by_latent_key
from vft_trainer.engine.memory_estimate import state_bytes
from vft_trainer.families import family_of
from vft_trainer.families.encoders import VisionTextEncoder
from vft_trainer.methods import method_of
from vft_trainer.planning.memory_fit import MemoryFit

_GIB = 1 << 30
_PROCESS_BYTES = {"cpu": 1 * _GIB, "gpu": 6 * _GIB}
"""Python, torch and the data in flight; with a GPU, also CUDA's and NCCL's libraries and buffers."""
_SPARE_SCRATCH_BYTES = 2 * _GIB
SCORING_BYTES = 1 * _GIB
"""The footage's features, and the windows that are being decoded."""
_PINNED = 2
"""torch rounds the pinned memory of DeepSpeed's offloaded weights up to powers of two."""


def to_caption(captioner: PinnedFiles | None, compute: Compute) -> Needs:
    """On a CPU its weights are widened to fp32."""
    size = sum(file.size for file in captioner.files) if captioner else 0
    loaded = size * _widening("bf16" if compute.gpus_per_node else "fp32")
    return Needs(memory_bytes=_process(compute) + loaded, scratch_bytes=size + _SPARE_SCRATCH_BYTES)


def to_encode(spec: ResolvedSpec, model: PinnedModel) -> Needs:
    """An encode pod's needs. It loads the two encoders one after the other."""
    family = family_of(model)
    sizes = [_size(model, family.pipeline.text_components), _size(model, family.pipeline.video_components)]
    loaded = max(
        sizes[0] * _widening(spec.data.text_precision), sizes[1] * _widening(spec.data.vae_precision)
    )
    return Needs(
        memory_bytes=_process(spec.compute) + loaded, scratch_bytes=sum(sizes) + _SPARE_SCRATCH_BYTES
    )


def to_sample(
    spec: ResolvedSpec,
    model: PinnedModel,
    stacked: Iterable[PinnedLora] = (),
    scoring_models: Iterable[PinnedFiles] = (),
) -> Needs:
    """A sample pod's needs: the whole pipeline, and an export that may be as large as its denoiser.

    It frees the pipeline before it scores, and then loads one scoring model at a time.
    """
    scorers = [sum(file.size for file in scorer.files) for scorer in scoring_models]
    scoring = max(scorers) * _widening("fp32") + SCORING_BYTES if scorers else 0
    weights = _size(model, family_of(model).pipeline.components)
    loras = sum(file.size for lora in stacked for file in lora.files) * _widening("fp32")
    return Needs(
        memory_bytes=_process(spec.compute) + loras + max(weights * _widening(spec.train.precision), scoring),
        scratch_bytes=weights
        + _size(model, _trained_components(model, spec.train))
        + sum(scorers)
        + _SPARE_SCRATCH_BYTES,
    )


def count_entries(latents: Mapping[str, Example]) -> tuple[Counter[Bucket], Counter[tuple[str, Bucket]]]:
    """Counts the entries with these keys: targets by bucket, and conditions by role and bucket."""
    targets = Counter(example.bucket for key, example in latents.items() if key == example.target.key)
    conditions = Counter(
        (role, example.bucket) for key, example in latents.items() for role in example.conditions_in(key)
    )
    return targets, conditions


def cache_bytes(spec: ResolvedSpec, model: PinnedModel, latents: Mapping[str, Example], texts: int) -> int:
    """The size of so many captions' entries, and of the entries of targets and conditions with these keys."""
    family = family_of(model)
    data = spec.data
    targets, conditions = count_entries(latents)
    roles = method_of(family, spec.train).roles()
    encoders = {role.name: role.encoder for role in roles if not role.joined_to}
    tokens = data.text_tokens
    if isinstance(family.text_encoder, VisionTextEncoder):
        pictures = sum(not role.is_optional for role in family.shown_roles)
        tokens += pictures * max(map(family.text_encoder.picture_tokens, data.buckets))
    total = texts * _bytes(family.text_encoder.shapes(tokens).values(), data.text_precision)
    for bucket, count in targets.items():
        total += count * _bytes([family.geometry.latent(bucket)] * 2, data.vae_precision)
    for (role, bucket), count in conditions.items():
        shapes = encoders[role].shapes(bucket, data.fps) if role in encoders else {}
        total += count * _bytes(shapes.values(), data.vae_precision)
    return total


def to_train(
    spec: ResolvedSpec,
    model: PinnedModel,
    examples: Sequence[Example],
    fits: Sequence[MemoryFit],
    adapters: Iterable[PinnedLora] = (),
) -> Needs:
    """`fits` are of each size that the gang may have. A pod of a smaller one holds a larger share."""
    disk_cache = int(spec.compute.disk_cache_gigabytes * 1e9)
    captions = sum(1 + len(example.other_captions) for example in examples)
    captions *= 2 if spec.train.preservation else 1
    if spec.train.guided_target and family_of(model).shown_roles:  # Each has an empty prompt of its own.
        captions += len(examples)
    entries = min(cache_bytes(spec, model, by_latent_key(examples), captions), disk_cache)
    return Needs(
        memory_bytes=max(map(training_host_bytes, fits)) + adapter_bytes(adapters, spec.compute),
        scratch_bytes=_size(model, _trained_components(model, spec.train))
        + max(map(_saved_bytes, fits))
        + entries
        + _SPARE_SCRATCH_BYTES,
    )


def training_host_bytes(fit: MemoryFit) -> int:
    """A train pod's memory. Weights pass to the GPUs singly, so the host holds what is offloaded or saved."""
    train = fit.spec.train
    compute = fit.spec.compute
    model = fit.model
    trained = model.trained // compute.nodes
    state = state_bytes(train) * trained
    # One part of a checkpoint is there twice while it is put together.
    held = _saved_bytes(fit) + 4 * trained
    if not compute.gpus_per_node:
        return _PROCESS_BYTES["cpu"] + held + model.weights + model.saved_in_blocks + state
    if train.zero.offload != "none":
        held += state + 4 * trained
    if train.zero.offload == "all":
        held += _PINNED * model.weights // compute.nodes
    if fit.recompute(train).level == "offload":  # The trial offloads every block's input.
        held += model.block_inputs * train.micro_batch_size * compute.gpus_per_node
    return compute.gpus_per_node * _PROCESS_BYTES["gpu"] + held


def adapter_bytes(adapters: Iterable[PinnedLora], compute: Compute) -> int:
    """What frozen adapters add to a train pod's memory. Each rank reads them, and one also exports them."""
    size = sum(file.size for adapter in adapters for file in adapter.files)
    return size * _widening("fp32") * (2 * (compute.gpus_per_node or 1) + 4)


def _saved_bytes(fit: MemoryFit) -> int:
    """A pod's share of a checkpoint and of an export."""
    train = fit.spec.train
    nodes = fit.spec.compute.nodes
    checkpoint = state_bytes(train, in_checkpoint=True) * fit.model.trained // nodes
    return checkpoint + (fit.model.weights // nodes if train.mode == "full" else 16 * fit.model.trained)


def _bytes(shapes: Iterable[tuple[int, ...]], precision: Precision) -> int:
    return sum(map(math.prod, shapes)) * 2 * _widening(precision)


def _size(model: PinnedModel, components: Iterable[str]) -> int:
    return sum(file.size for file in model.files_of(components))


def _trained_components(model: PinnedModel, train: Train) -> list[str]:
    return [*model.denoisers, *(["text_encoder"] if train.text_encoder else [])]


def _process(compute: Compute) -> int:
    return _PROCESS_BYTES["gpu" if compute.gpus_per_node else "cpu"]


def _widening(precision: Precision) -> int:
    """How much larger weights get in this precision. They are published in 16 bits or more."""
    return 2 if precision == "fp32" else 1
