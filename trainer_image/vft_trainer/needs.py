"""The host memory and scratch space that a pod needs for this model. Estimates, on the generous side."""

import collections
import math
from collections.abc import Iterable, Sequence

from vft.runfiles import Run
from vft.spec import Bucket, Precision
from vft.stages import Needs
from vft_trainer.data.samples import Sample
from vft_trainer.estimate.rehearsal import Rehearsal
from vft_trainer.families import family_of
from vft_trainer.models.pin import files_of

_GIB = 1 << 30
_PROCESS_BYTES = {"cpu": 1 * _GIB, "gpu": 6 * _GIB}
"""Python, torch and the data in flight; with a GPU, also CUDA's and NCCL's libraries and buffers."""
_SPARE_SCRATCH_BYTES = 2 * _GIB
_STATE_BYTES_PER_PARAMETER = 12
"""The weight and Adam's two moments, in fp32."""


def to_encode(run: Run) -> Needs:
    """The two encoders are loaded one after the other."""
    family = family_of(run.model)
    sizes = [_size(run, family.text_components), _size(run, family.video_components)]
    loaded = max(
        sizes[0] * _widening(run.spec.data.text_precision), sizes[1] * _widening(run.spec.data.vae_precision)
    )
    return Needs(memory_bytes=_process(run) + loaded, scratch_bytes=sum(sizes) + _SPARE_SCRATCH_BYTES)


def to_sample(run: Run) -> Needs:
    """The whole pipeline, and an export that may be as large as its denoiser."""
    weights = _size(run, family_of(run.model).components)
    return Needs(
        memory_bytes=_process(run) + weights * _widening(run.spec.train.precision),
        scratch_bytes=weights + _size(run, [run.model.denoiser]) + _SPARE_SCRATCH_BYTES,
    )


def cache_bytes(run: Run, clips: Iterable[Sample], texts: int) -> int:
    family, data = family_of(run.model), run.spec.data
    shapes = collections.Counter((clip.frames, clip.height, clip.width) for clip in clips)
    total = texts * _bytes(family.text_shapes(data.text_tokens).values(), data.text_precision)
    for (frames, height, width), count in shapes.items():
        bucket = Bucket(frames=frames, height=height, width=width)
        pictures = family.picture_shapes(bucket).values() if family.takes_pictures else ()
        total += count * _bytes([*[family.geometry.latent(bucket)] * 2, *pictures], data.vae_precision)
    return total


def to_train(run: Run, samples: Sequence[Sample], *, model: Rehearsal) -> Needs:
    """Weights pass to the GPUs one tensor at a time, so the host holds only what is offloaded or saved."""
    train, compute = run.spec.train, run.spec.compute
    ranks, state = compute.gpus_per_node or 1, model.trained * _STATE_BYTES_PER_PARAMETER // compute.nodes
    export = model.weights // compute.nodes if train.mode == "full" else 16 * model.trained
    offloaded = {
        "none": 0,
        "optimizer": state * 4 // 3,
        "all": state * 4 // 3 + model.weights // compute.nodes,
    }
    activations = model.block_inputs * train.micro_batch_size if train.recompute == "offload" else 0
    on_cpu = 0 if compute.gpus_per_node else model.weights + model.saved_in_blocks + state
    entries = min(cache_bytes(run, samples, len(samples)), int(compute.disk_cache_gigabytes * 1e9))
    return Needs(
        memory_bytes=ranks * (_process(run) + activations)
        + offloaded[train.zero.offload]
        + state
        + export
        + on_cpu,
        scratch_bytes=_size(run, [run.model.denoiser]) + state + export + entries + _SPARE_SCRATCH_BYTES,
    )


def _bytes(shapes: Iterable[tuple[int, ...]], precision: Precision) -> int:
    return sum(map(math.prod, shapes)) * 2 * _widening(precision)


def _size(run: Run, components: Iterable[str]) -> int:
    return sum(file.size for file in files_of(run.model, components))


def _process(run: Run) -> int:
    return _PROCESS_BYTES["gpu" if run.spec.compute.gpus_per_node else "cpu"]


def _widening(precision: Precision) -> int:
    """Weights are published in 16 bits or more."""
    return 2 if precision == "fp32" else 1
