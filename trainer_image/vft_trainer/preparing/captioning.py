"""Captions windows. They are decoded ahead of the captioner, and each answer is cached as it comes."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from vft.common import pod_environment
from vft.common.prefetch import prefetched
from vft.runs.pinned_model import CAPTIONER, PinnedFiles
from vft.spec.resolved import ResolvedSpec
from vft_trainer.cache.generated_captions import GeneratedCaption, GeneratedCaptions
from vft_trainer.data.example import Example
from vft_trainer.decoding.media_info import MediaInfo, Rejected, too_short
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.models.local import LocalModel
from vft_trainer.preparing.captioner import Captioner
from vft_trainer.runtime.workspace import Workspace

_LONGEST_SIDE = 672
"""More would multiply the tokens, for details that a caption does not have."""
_MOST_AHEAD = 4


def caption_examples(
    spec: ResolvedSpec,
    pinned: PinnedFiles | None,
    examples: Sequence[Example],
    workspace: Workspace,
    device: torch.device,
) -> None:
    """Passes over those that the cache has by now, and loads the model only if any are left."""
    data = spec.data
    settings = data.captioner
    assert settings
    assert pinned
    progress = workspace.progress
    cache = workspace.open_store(spec.storage.cache)
    captions = GeneratedCaptions(cache, pinned, data)
    reader = ExampleReader(data, workspace.open_store)

    @functools.cache
    def captioner() -> Captioner:
        folder = LocalModel(pinned, cache, workspace).folder(CAPTIONER)
        with progress.keep_alive():
            return Captioner(folder, settings, device)

    def shown(example: Example) -> list[Image.Image] | Rejected | None:
        if captions.find(example.target):
            return None
        try:
            return _some_frames(reader, example, settings.frames, data.fps)
        except Rejected as rejection:
            return rejection

    saved = 0
    decoded = prefetched(shown, examples, ahead=min(pod_environment.cpu_count() + 1, _MOST_AHEAD))
    for done, (example, frames) in enumerate(zip(examples, decoded, strict=True), start=1):
        if isinstance(frames, Rejected):
            failure = GeneratedCaption(
                rejection=str(frames), decode_timeout_seconds=data.decode_timeout_seconds
            )
            captions.add(example.target, failure)
        elif frames:
            captions.add(example.target, GeneratedCaption(text=captioner().describe(frames)))
        saved += frames is not None
        progress.count(done, len(examples), "captions", saved=saved)


def _some_frames(reader: ExampleReader, example: Example, count: int, fps: float) -> list[Image.Image]:
    """From the first to the last of the very frames that are trained on."""
    pixels = reader.target(example)
    if isinstance(pixels, MediaInfo):
        raise too_short((pixels.seconds or 0) - example.target.start, fps, example.bucket.frames)
    frames = [
        Image.fromarray(pixels[at])
        for at in np.unique(np.linspace(0, len(pixels) - 1, count).round().astype(int))
    ]
    for frame in frames:
        frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return frames
