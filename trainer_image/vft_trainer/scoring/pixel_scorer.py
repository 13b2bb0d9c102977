"""The scores that need no model: motion, flicker, sharpness, drift and variety."""

import functools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vft.runs.scores import Fault, Scores
from vft_trainer.data.example import Example
from vft_trainer.scoring.footage import Footage, in_any_order
from vft_trainer.scoring.leaks import has_leaked
from vft_trainer.scoring.scorer import Video
from vft_trainer.scoring.sketch import Floats, Sketch
from vft_trainer.scoring.triggers import lacks_the_trigger

_WINDOWS = 64
_PLAIN_MOTION = 0.04
"""What moves faster is never frozen, however lively the footage. At 480p it is 19 pixels a second."""
_OF_USUAL_MOTION = 0.25
_OF_LEAST_MOTION = 0.5
_OF_LEAST_SHARPNESS = 0.6
_LEAST_FLICKER = 0.3
_ABOVE_MOST_FLICKER = 0.05
_SKETCHES_KEPT = 64


@dataclass(frozen=True)
class _Measured:
    window: Example
    scores: Scores
    palette: Floats


class PixelScorer:
    def __init__(self, footage: Footage) -> None:
        self._footage = footage
        windows = footage.chosen(_WINDOWS)
        found = {
            place: _Measured(windows[place], _figures(sketch), sketch.palette())
            for place, sketch in in_any_order(footage.sketch, windows)
            if sketch
        }
        self._measured = [found[place] for place in sorted(found)]
        self._kept_sketch = functools.lru_cache(_SKETCHES_KEPT)(_sketch)

    def usual(self) -> Scores:
        references = [measured.scores for measured in self._meant_by(None)]
        return Scores(
            motion=_quantile((scores.motion for scores in references), 0.5),
            flicker=_quantile((scores.flicker for scores in references), 0.5),
            sharpness=_quantile((scores.sharpness for scores in references), 0.5),
        )

    def score(self, video: Video) -> Scores:
        sketch = _sketch(video)
        base = self._kept_sketch(video.base) if video.base else None
        meant = self._meant_by(video)
        references = [measured.scores for measured in meant]
        checks: dict[Fault, bool] = {
            "frozen": _is_frozen(sketch.motion, base.motion if base else None, references),
            "flickering": _is_flickering(sketch.flicker, references),
            "blurred": _is_blurred(sketch.sharpness, references),
        }
        drift = None
        if base and lacks_the_trigger(video.prompt, self._footage.trigger_words):
            drift = sketch.distance_to(base)
            checks["leak"] = bool(meant) and _has_taken_on_their_colours(sketch, base, meant)
        distances = [sketch.distance_to(self._kept_sketch(other)) for other in video.other_seeds]
        return _figures(sketch).but(
            drift=drift,
            variety=statistics.fmean(distances) if distances else None,
            faults=[fault for fault, fails in checks.items() if fails],
        )

    def _meant_by(self, video: Video | None) -> list[_Measured]:
        windows = [measured.window for measured in self._measured]
        return [self._measured[at] for at in self._footage.meant_by(video.prompt if video else None, windows)]


def _sketch(video: Video) -> Sketch:
    frames = video.read()
    return Sketch.of(frames.pixels, frames.fps)


def _figures(sketch: Sketch) -> Scores:
    return Scores(motion=sketch.motion, flicker=sketch.flicker, sharpness=sketch.sharpness)


def _is_frozen(motion: float | None, base: float | None, footage: Sequence[Scores]) -> bool:
    """Whether it moves far less than both the footage that moves and the base's sample."""
    if motion is None:
        return False
    limits = [] if base is None else [_OF_USUAL_MOTION * base]
    moving = [scores.motion for scores in footage if scores.motion]
    for share, quantile in ((_OF_USUAL_MOTION, 0.5), (_OF_LEAST_MOTION, 0.1)):
        if reference := _quantile(moving, quantile):
            limits.append(share * reference)
    if limits:
        return motion < min(*limits, _PLAIN_MOTION)
    is_footage_still = any(scores.motion == 0 for scores in footage)
    return motion == 0 and not is_footage_still


def _is_flickering(flicker: float | None, footage: Sequence[Scores]) -> bool:
    most = _quantile((scores.flicker for scores in footage), 0.9) or 0
    return flicker is not None and flicker > max(most + _ABOVE_MOST_FLICKER, _LEAST_FLICKER)


def _is_blurred(sharpness: float, footage: Sequence[Scores]) -> bool:
    return sharpness < _OF_LEAST_SHARPNESS * (_quantile((scores.sharpness for scores in footage), 0.1) or 0)


def _has_taken_on_their_colours(sample: Sketch, base: Sketch, footage: Sequence[_Measured]) -> bool:
    palettes = np.stack([measured.palette for measured in footage])
    among = palettes @ palettes.T
    if len(footage) > 1:
        np.fill_diagonal(among, 0)
    now, before = (float((palettes @ sketch.palette()).max()) for sketch in (sample, base))
    # Unrelated videos have many colours in common, so a leak must go most of the way.
    return has_leaked(now, before, usual=float(np.median(among.max(axis=1))), share=0.75)


def _quantile(figures: Iterable[float | None], share: float) -> float | None:
    """Of ten figures or fewer, the outer quantiles are the extremes."""
    known = [figure for figure in figures if figure is not None]
    if not known:
        return None
    if share == 0.5:
        return float(np.median(known))
    return float(np.quantile(known, share, method="lower" if share < 0.5 else "higher"))
