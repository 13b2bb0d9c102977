"""The scores that need a feature model: likeness to the footage, and copies of it."""

import functools
from collections.abc import Sequence

import numpy as np

from vft.common.errors import UserError
from vft.runs.pinned_model import PinnedFiles
from vft.runs.scores import Fault, Scores
from vft.spec.rendering import Prompt
from vft_trainer.cache.keys import scoring_key
from vft_trainer.data.example import Example
from vft_trainer.decoding.media_info import Pixels
from vft_trainer.models.image_model import ImageModel
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter
from vft_trainer.scoring.alignment import Match, match
from vft_trainer.scoring.features import FeatureIndex, Features
from vft_trainer.scoring.footage import Footage, in_any_order
from vft_trainer.scoring.leaks import has_leaked
from vft_trainer.scoring.scorer import Video
from vft_trainer.scoring.sketch import THUMBNAIL_SIDE, Floats, resized
from vft_trainer.scoring.triggers import lacks_the_trigger

_MOST_HELD_OUT = 256
_PROBES = 16
"""So many of the footage's own windows are scored against the others, to find what is usual."""
_SHORTLIST_BY_FEATURES, _SHORTLIST_BY_CHANGES = 6, 2
_OF_USUAL_CLOSENESS = 0.5
_COPY_LIMITS = {False: (0.8, 0.9), True: (0.9, 0.95)}
"""The range of the similarity that makes a copy, by whether stills are compared. Two of the footage's own
windows that are above it are duplicates, and say nothing of how alike two takes can be."""
_COPY_MARGIN = 0.05


class FeatureScorer:
    def __init__(self, footage: Footage, model: ImageModel, pinned: PinnedFiles, max_windows: int) -> None:
        self._footage = footage
        self._model = model
        windows = [*footage.chosen(_MOST_HELD_OUT, held_out=True), *footage.chosen(max_windows)]
        found = _features_of(windows, footage, model, pinned)
        self._windows = [windows[place] for place in sorted(found)]
        self._trained_on = [place for place, window in enumerate(self._windows) if not window.held_out]
        if not self._trained_on:
            raise UserError("none of the footage that was trained on can be read")
        self._index = FeatureIndex([found[place] for place in sorted(found)])
        self._base_closenesses: dict[Video, float] = {}

    def usual(self) -> Scores:
        meant = self._footage.meant_by(None, self._windows)
        probes = [place for place in meant if not self._windows[place].held_out][:_PROBES]
        likenesses = [
            self._likeness(self._index.mean_cosines(self._index[probe]), others)
            for probe in probes
            if (others := self._others(probe, meant))
        ]
        return Scores(likeness=float(np.median(likenesses)) if likenesses else None)

    def score(self, video: Video) -> Scores:
        frames = video.read()
        features = Features.of(frames.pixels, frames.fps, self._model)
        meant = self._footage.meant_by(video.prompt, self._windows)
        cosines = self._index.mean_cosines(features)
        closeness = float(cosines[meant].max())
        found, nearest = self._nearest(features, resized(frames.pixels, THUMBNAIL_SIDE), self._trained_on)
        checks: dict[Fault, bool] = {"copy": not _was_given(found, video.prompt) and self._is_copy(found)}
        if not lacks_the_trigger(video.prompt, self._footage.trigger_words):
            checks["unlike"] = closeness < _OF_USUAL_CLOSENESS * self._usual_closeness
        elif video.base:
            before = self._closeness_of_base(video.base, meant)
            checks["leak"] = has_leaked(closeness, before, usual=self._usual_closeness, share=0.4)
        return Scores(
            likeness=self._likeness(cosines, meant),
            nearest=nearest.path if nearest else None,
            similarity=found.similarity if nearest else None,
            faults=[fault for fault, fails in checks.items() if fails],
        )

    def _likeness(self, cosines: Floats, meant: Sequence[int]) -> float:
        """The mean over the closest quarter of the windows: the held-out ones, if there are any."""
        references = [place for place in meant if self._windows[place].held_out] or list(meant)
        return float(np.sort(cosines[references])[-max(len(references) // 4, 1) :].mean())

    def _closeness_of_base(self, base: Video, meant: Sequence[int]) -> float:
        if base not in self._base_closenesses:
            frames = base.read()
            features = Features.of(frames.pixels, frames.fps, self._model)
            self._base_closenesses[base] = float(self._index.mean_cosines(features)[meant].max())
        return self._base_closenesses[base]

    @functools.cached_property
    def _usual_closeness(self) -> float:
        """The usual cosine between a window and the nearest other one, or itself if it is alone."""
        meant = self._footage.meant_by(None, self._windows)
        closenesses = (
            self._index.mean_cosines(self._index[probe])[self._others(probe, meant) or [probe]].max()
            for probe in meant[:_PROBES]
        )
        return float(np.median(list(closenesses)))

    def _others(self, probe: int, places: Sequence[int]) -> list[int]:
        window = self._windows[probe]
        return [place for place in places if not self._footage.overlap(window, self._windows[place])]

    def _nearest(
        self, features: Features, thumbnails: Pixels, allowed: Sequence[int]
    ) -> tuple[Match, Example | None]:
        """The best match among the windows that the features single out."""
        places = np.array(allowed, int)
        by_features = places[np.argsort(-self._index.best_cosines(features)[places], kind="stable")]
        rest = by_features[_SHORTLIST_BY_FEATURES:]
        by_changes = rest[np.argsort(-self._index.change_correlations(features)[rest], kind="stable")]
        shortlist = [*by_features[:_SHORTLIST_BY_FEATURES], *by_changes[:_SHORTLIST_BY_CHANGES]]
        matches = [
            (match(thumbnails, sketch.thumbnails), window)
            for window in (self._windows[place] for place in shortlist)
            if (sketch := self._footage.sketch(window))
        ]
        return max(matches, key=lambda pair: pair[0], default=(Match(0), None))

    def _is_copy(self, found: Match) -> bool:
        """Whether it is more like a training window than two different windows of the footage ever are."""
        lowest, highest = _COPY_LIMITS[found.is_of_stills]
        if not lowest <= found.similarity < highest:
            return found.similarity >= highest
        return all(
            found.similarity > own.similarity + _COPY_MARGIN
            for own in self._own_matches
            if own.is_of_stills == found.is_of_stills and own.similarity < highest
        )

    @functools.cached_property
    def _own_matches(self) -> list[Match]:
        """How well some of the footage's windows, the held-out ones first, match other training windows."""
        matches = []
        for probe, window in enumerate(self._windows[:_PROBES]):
            if sketch := self._footage.sketch(window):
                others = self._others(probe, self._trained_on)
                matches.append(self._nearest(self._index[probe], sketch.thumbnails, others)[0])
        return matches


def _was_given(found: Match, prompt: Prompt | None) -> bool:
    """Whether the prompt may have given what matches: a picture, or with a video also the motion."""
    if prompt is None:
        return False
    has_picture = bool(prompt.image or prompt.last_image or prompt.references)
    return bool(prompt.control_video or prompt.control_mask) or (has_picture and found.is_of_stills)


def _features_of(
    windows: Sequence[Example], footage: Footage, model: ImageModel, pinned: PinnedFiles
) -> dict[int, Features]:
    """The features of the windows that can be had, by their places. Those that the cache lacks are added."""

    def read(window: Example) -> Features | Pixels | None:
        if features := footage.cached(scoring_key(window.target, footage.fps, pinned), Features.from_bytes):
            return features
        if (pixels := footage.decode(window)) is not None and not window.held_out:
            footage.sketch(window, pixels)  # The search for copies then needs the file no more.
        return pixels

    # The stage's own progress counts samples.
    progress = ProgressReporter(display=ProgressDisplay(may_draw=False))
    found = {}
    for done, (place, result) in enumerate(in_any_order(read, windows), start=1):
        if isinstance(result, Features):
            found[place] = result
        elif result is not None:
            found[place] = Features.of(result, footage.fps, model)
            footage.keep(scoring_key(windows[place].target, footage.fps, pinned), found[place].to_bytes())
            progress.count(done, len(windows), "windows of the footage")
    return found
