"""The host memory and scratch space that a pod needs for this model. Estimates, on the generous side."""

import collections
from collections.abc import Iterable, Sequence

from vft.runfiles import Run
from vft.spec import Bucket, Precision
from vft.stages import Needs
from vft_trainer.data.samples import Sample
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
    loaded = max(sizes) * _widening(run.spec.data.encoder_precision)
    return Needs(memory_bytes=_process(run) + loaded, scratch_bytes=sum(sizes) + _SPARE_SCRATCH_BYTES)


def cache_bytes(run: Run, clips: Iterable[Sample], texts: int) -> int:
    family, data = family_of(run.model), run.spec.data
    shapes = collections.Counter((clip.frames, clip.height, clip.width) for clip in clips)
    values = texts * family.text_values(data.text_tokens) + sum(
        count * family.latent_values(Bucket(frames=frames, height=height, width=width))
        for (frames, height, width), count in shapes.items()
    )
    return values * 2 * _widening(data.encoder_precision)


def to_train(run: Run, samples: Sequence[Sample], *, trained_parameters: int) -> Needs:
    """Each rank loads the whole denoiser before it moves to its GPU."""
    denoiser = _size(run, [family_of(run.model).denoiser])
    state = trained_parameters * _STATE_BYTES_PER_PARAMETER
    rank = _process(run) + denoiser * _widening(run.spec.train.precision)
    entries = min(cache_bytes(run, samples, len(samples)), int(run.spec.compute.disk_cache_gigabytes * 1e9))
    return Needs(
        # The state may be there three times: offloaded, copied for a checkpoint, and being exported.
        memory_bytes=rank * (run.spec.compute.gpus_per_node or 1) + 3 * state,
        scratch_bytes=denoiser + 2 * state + entries + _SPARE_SCRATCH_BYTES,
    )


def _size(run: Run, components: Iterable[str]) -> int:
    return sum(file.size for file in files_of(run.model, components))


def _process(run: Run) -> int:
    return _PROCESS_BYTES["gpu" if run.spec.compute.gpus_per_node else "cpu"]


def _widening(precision: Precision) -> int:
    """Weights are published in 16 bits or more."""
    return 2 if precision == "fp32" else 1
