"""How scoring 100 samples grows with the footage's windows, whose features the cache already has."""

import functools
import time

import torch

from benchmarks.peak import peak_bytes, reset_peak
from benchmarks.rows import Row
from tests.harness.scoring import FPS, film, save_toy_feature_model
from vft.runs.pinned_model import FEATURE_MODEL, ScoringModel
from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft.spec.scoring import Scoring
from vft.store import open_store
from vft_trainer.cache.keys import scoring_key
from vft_trainer.data.example import Example, Target
from vft_trainer.decoding.media import Media
from vft_trainer.models.image_model import ImageModel
from vft_trainer.planning.needs import SCORING_BYTES
from vft_trainer.scoring.features import Features
from vft_trainer.scoring.footage import Footage
from vft_trainer.scoring.panel import Panel
from vft_trainer.scoring.reading import Frames
from vft_trainer.scoring.scorer import Video
from vft_trainer.scoring.sketch import THUMBNAIL_SIDE, Sketch, resized

_SAMPLES = 100
_FEW, _MANY = 1_000, 10_000
_BUCKET = Bucket(frames=9, height=64, width=96)
_WIDTH = 384
"""The features are as wide as dinov2-small's. The model has one layer, so that the search is timed."""


def measure(folder):
    model = save_toy_feature_model(folder / "model", hidden_size=_WIDTH)
    pinned = ScoringModel(source=str(model), fingerprint="toy", files=[])
    cache = open_store(str(folder / "cache"))
    examples = _cached_windows(cache, ImageModel(model, torch.device("cpu")), pinned)
    samples = {f"{seed}.mp4": Video(lambda seed=seed: Frames(film(seed), FPS)) for seed in range(_SAMPLES)}

    def score(count):
        footage = Footage(_data(), lambda: examples[:count], cache, open_store)
        settings = Scoring.model_validate({"maxWindows": count})
        panel = Panel(footage, settings, {FEATURE_MODEL: pinned}, lambda _: model, torch.device("cpu"))
        since = time.process_time()
        (results,) = panel.score(FEATURE_MODEL, [samples])
        assert not results.problems, results.problems
        return time.process_time() - since, results.samples

    resident = reset_peak()
    larger, scores = score(_MANY)
    added = peak_bytes() - resident
    smaller, _ = score(_FEW)
    detail = f"{larger:.1f} s for {_MANY:,} windows, {smaller:.1f} s for {_FEW:,}"
    yield Row(f"Scoring {_SAMPLES} samples, ten times the windows", larger / smaller, "x", detail, at_most=10)
    yield Row("Scoring: memory beside the model", added / 1e6, "MB", at_most=SCORING_BYTES // 10**6)
    found = sum("copy" in found.faults and found.nearest == name for name, found in scores.items())
    yield Row("Scoring: samples traced to the window they copy", found, at_least=_SAMPLES)


def _cached_windows(cache, model, pinned):
    """The first windows are the films that the samples copy. The others repeat as many further films."""

    @functools.cache
    def entries(seed):
        pixels = film(seed)
        sketch = Sketch(resized(pixels, THUMBNAIL_SIDE), sharpness=0, motion=None, flicker=None)
        return Features.of(pixels, FPS, model).to_bytes(), sketch.to_bytes()

    examples = []
    for number in range(_MANY):
        target = Target(Media(f"{number}.mp4", "stamp", 1, identity=str(number)), 0, _BUCKET, str(number))
        examples.append(Example(target, "a caption", "text", {}, group=str(number)))
        seed = number if number < _SAMPLES else _SAMPLES + number % _SAMPLES
        for owner, content in zip((pinned, None), entries(seed), strict=True):
            file = cache.local_path(scoring_key(target, FPS, owner))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)  # The store's own writes would each wait for the disk.
    return examples


def _data():
    settings = {
        "source": "-",
        "fps": FPS,
        "buckets": [_BUCKET.to_dict()],
        "textTokens": 8,
        "vaePrecision": "fp32",
    }
    return Data.model_validate(settings)
