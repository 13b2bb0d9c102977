"""Chooses a clip's windows: by its length alone, or also by what its analysis has found."""

import bisect
import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from vft.runs.dataset_report import Problem
from vft.spec import Bucket
from vft.spec.data import Filter
from vft.spec.resolved_data import DataSet
from vft_trainer.data.appearance import Appearance
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.example import path_at
from vft_trainer.data.windows import Window, all_windows, random_windows, spread
from vft_trainer.decoding.analysis import Analysis, Stretch
from vft_trainer.decoding.crop import Crop
from vft_trainer.decoding.media_info import SLACK, MediaInfo, Rejected
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.near_duplicates import NearDuplicates
from vft_trainer.scanning.segments import Span


@dataclass(frozen=True, slots=True)
class Chosen:
    start: float
    bucket: Bucket
    crop: Crop | None = None
    appearance: Appearance | None = None


@dataclass(frozen=True, slots=True)
class KeptWindow:
    """An analyzed window that a set has not left out, with which later sets compare theirs."""

    file: str
    """The URL of its file."""
    name: str
    appearance: Appearance


@dataclass
class WindowChoice:
    data: DataSet
    buckets: Buckets
    mode: str
    """The set's `windows`, with its default."""
    filters: Sequence[Filter]
    """The filters on a window's measures."""
    root: str
    """The URL at which the set's paths start."""
    left_out: list[Problem] = field(default_factory=list)
    kept: list[KeptWindow] = field(default_factory=list)
    _near_duplicates: NearDuplicates | None = None

    def compare_with(self, earlier: Iterable[KeptWindow], clips: Iterable[Listed]) -> None:
        """Takes the earlier sets' windows, and this set's clips. A file that is in both is meant to be."""
        if "duplicate" in (self.data.leave_out or ()):
            self._near_duplicates = NearDuplicates()
            own = set(map(self._file, clips))
            for window in (window for window in earlier if window.file not in own):
                self._near_duplicates.add(window.name, window.appearance)

    def _file(self, clip: Listed) -> str:
        return f"{self.root}/{clip.media.path}"

    def needs_analysis(self, clip: Listed) -> bool:
        """A row of `vft prepare` needs one only for a filter whose column its table lacks."""
        is_cleaned = self.mode == "shots" or self.data.crop_black_bars or self.data.leave_out
        return bool(self.filters or (is_cleaned and not clip.window))

    def of(self, clip: Listed, span: Span, content: str, analysis: Analysis | None) -> list[Chosen]:
        """Raises if the clip can fill no bucket. Gives none if all are left out."""
        if clip.window:
            crop = Crop.parse(clip.window.crop, span.info) if clip.window.crop else None
            listed = Chosen(span.start, self._listed_bucket(clip.window.bucket, span, crop), crop)
            return list(self._kept(clip, [listed], content, analysis)) if analysis else [listed]
        if not analysis:
            windows = self._windows(clip, span.info, span.start, content, self.data.max_windows)
            return [Chosen(*window) for window in windows]
        self.buckets.choose(span.info, span.start)
        found = list(self._within_pieces(clip, span, content, analysis))
        if not found:
            self.left_out.append(Problem(path_at(clip.media, span.start), "has no shot that fills a bucket"))
        kept = list(self._kept(clip, found, content, analysis))
        return kept if self.mode == "random" else spread(kept, self.data.max_windows)

    def count_by_length(self, clip: Listed, span: Span) -> int:
        """How many windows a clip of this length gives, if it has no cuts and none is left out."""
        if clip.window:
            return 1
        try:
            return len(self._windows(clip, span.info, span.start, "", self.data.max_windows))
        except Rejected:
            return 1

    def _listed_bucket(self, bucket: Bucket, span: Span, crop: Crop | None) -> Bucket:
        is_offered = bucket in self.buckets and (bucket.frames == 1 or not span.info.still)
        buckets = Buckets([bucket], self.buckets.fps, [bucket]) if is_offered else self.buckets
        return buckets.choose(crop.applied_to(span.info) if crop else span.info, span.start)

    def _windows(
        self, clip: Listed, info: MediaInfo, start: float, content: str, most: int | None
    ) -> list[Window]:
        if _is_one_window(clip) or self.mode == "first":
            return [(start, self.buckets.choose(info, start))]
        if self.mode == "random":  # Not by train.seed, so that runs with other seeds share the cache.
            return random_windows(self.buckets, info, start, seed=content, most=self.data.max_windows)
        return all_windows(self.buckets, info, start, apart=self.data.window_seconds, most=most)

    def _within_pieces(self, clip: Listed, span: Span, content: str, analysis: Analysis) -> Iterator[Chosen]:
        """A piece is a shot, or in other modes the whole span. Each has its own bars."""
        end = span.info.seconds or math.inf
        pieces = [(span.start, end)]
        if self.mode == "shots" and not span.info.still:
            first = bisect.bisect_left(analysis.shots[:, 1], span.start)
            shots = analysis.shots[first : bisect.bisect_right(analysis.shots[:, 0], end + SLACK)].tolist()
            pieces = [(max(round(a, 6), span.start), min(b, end)) for a, b in shots]
            pieces = [(a, b) for a, b in pieces if a < b and (a == span.start or not _is_one_window(clip))]
        for start, stop in pieces:
            info = replace(span.info, seconds=stop if stop < math.inf else None)
            crop = None
            if self.data.crop_black_bars:
                crop = Crop.inside_bars(*analysis.between(start, stop).bars(), info)
            with contextlib.suppress(Rejected):  # The shot is too short.
                windows = self._windows(clip, crop.applied_to(info) if crop else info, start, content, None)
                yield from (Chosen(*window, crop) for window in windows)

    def _kept(
        self, clip: Listed, windows: Iterable[Chosen], content: str, analysis: Analysis
    ) -> Iterator[Chosen]:
        """The windows that are not left out, each with its appearance."""
        leave_out = () if clip.window else self.data.leave_out or ()
        file = self._file(clip)
        for window in windows:
            stretch = analysis.between(window.start, window.start + window.bucket.frames / self.buckets.fps)
            path = path_at(clip.media, window.start)
            shot = seed_for(content, bisect.bisect_left(analysis.shots[:, 0], window.start + SLACK))
            appearance = Appearance(tuple(stretch.signature().tolist()), shot)
            reason = next(self._faults(stretch, leave_out), None)
            if not reason and leave_out and self._near_duplicates:
                original = self._near_duplicates.original_of(appearance)
                reason = original and f"looks like {original}"
            if reason:
                self.left_out.append(Problem(path, reason))
                continue
            name = self.data.place(path)
            self.kept.append(KeptWindow(file, name, appearance))
            if self._near_duplicates:
                self._near_duplicates.add(name, appearance)
            yield replace(window, appearance=None if appearance.is_blank else appearance)

    def _faults(self, stretch: Stretch, leave_out: Sequence[str]) -> Iterator[str]:
        if "black" in leave_out and stretch.is_black:
            yield "is black"
        if "frozen" in leave_out and stretch.is_frozen:
            yield "is frozen"
        measures = stretch.measures()
        for limits in self.filters:
            name = normalised_name(limits.column)
            if name in measures and not limits.admits(measures[name]):
                yield f"has a {name} of {measures[name]:g}, which data.filters does not pass"


def _is_one_window(clip: Listed) -> bool:
    """A listed first or last frame belongs to one window alone."""
    has_frame = not all(role.is_video or role.is_reference for role, _ in clip.conditions)
    return has_frame or bool(clip.segment and clip.segment.is_window)
