"""Finds the reference videos that are copies of their targets. They would teach copying, with a healthy loss.

A copy may have been encoded again or enlarged. A pair counts as one only if no frame shows a change of any
kind, so that a faint grade, a small retouch and a restoration are all kept.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from vft.spec import Bucket
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected, frames_within
from vft_trainer.decoding.video import MAX_HOURS
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.set_files import Header, SetFiles

_VERSION = 1
"""Names the findings that scans remember. Raise it when a pair could be judged otherwise."""
_FRAMES_AT_ONCE = 16
_PAIRS_AT_ONCE = 16
_PATCH = 16

# A little more than x264 does to real footage at its default quality. The errors are in levels of 255.
_PIXEL_ERROR = 5
_TONE_ERROR = 2.4
_PATCH_ERROR = 10
_DETAIL_RATIO = 1.12
_LEAST_SIZE = 0.9

_Pair = tuple[Media, Media]
"""A clip and its reference."""
_Floats = npt.NDArray[np.float32]


class CopiedReferences:
    def __init__(self, files: SetFiles, clips: Sequence[Listed], fps: float) -> None:
        """Compares each pair once, at the largest size at which the set is trained."""
        self._files = files
        self._fps = fps
        self._side = max(min(bucket.height, bucket.width) for bucket in files.data.buckets)
        listed = list(dict.fromkeys(pair for clip in clips for pair in _pairs_of(clip)))
        media = list(dict.fromkeys(itertools.chain(*listed)))
        found = zip(media, files.headers(media), strict=True)
        self._headers = {file: header for file, header in found if isinstance(header, Header)}
        pairs = [pair for pair in listed if all(file in self._headers for file in pair)]
        findings = files.dataset.scan_cache.map(
            self._is_copy,
            pairs,
            topic=f"references-{_VERSION}",
            key=lambda pair: f"{pair[0].version} {pair[1].version} {self._side} {fps}",
            returns=bool,
            at_once=_PAIRS_AT_ONCE,
        )
        # A file that cannot be decoded is rejected for that when it is encoded.
        self._copies = {pair for pair, finding in zip(pairs, findings, strict=True) if finding is True}
        self._headers.clear()

    def check(self, clip: Listed) -> None:
        """Raises if the clip's reference is a copy of it."""
        for _, reference in self._copies.intersection(_pairs_of(clip)):
            raise Rejected(
                f"has a reference video, {reference.path}, that shows the same as the clip, so the model"
                " would learn only to copy it"
            )

    def _is_copy(self, pair: _Pair) -> bool:
        headers = [self._headers[file] for file in pair]
        if len({header.content_of(file) for file, header in zip(pair, headers, strict=True)}) == 1:
            return True
        of_clip, of_reference = (min(header.footage.height, header.footage.width) for header in headers)
        is_smaller = of_reference < _LEAST_SIZE * min(of_clip, self._side)  # The pair teaches upscaling.
        if is_smaller or headers[0].footage.still != headers[1].footage.still:
            return False
        has_frames = False
        for start, shape in self._stretches(*(header.footage for header in headers)):
            clip, reference = (
                self._files.decode(header.applied_to(file), shape, start)
                for file, header in zip(pair, headers, strict=True)
            )
            if isinstance(clip, MediaInfo) or isinstance(reference, MediaInfo):
                break
            if any(map(shows_a_change, clip, reference)):
                return False
            has_frames = True
        return has_frames

    def _stretches(self, clip: MediaInfo, reference: MediaInfo) -> Iterator[tuple[float, Bucket]]:
        """The start and the shape of each stretch to compare. The first frame alone settles most pairs."""
        scale = min(self._side / min(clip.height, clip.width), 1)
        height, width = (max(round(side * scale / _PATCH), 1) * _PATCH for side in (clip.height, clip.width))
        shape = Bucket(frames=1, height=height, width=width)
        yield 0, shape
        if clip.still or reference.still:
            return
        seconds = min(info.seconds or MAX_HOURS * 3600 for info in (clip, reference))
        frames = frames_within(seconds, self._fps)
        for first in range(1, frames, _FRAMES_AT_ONCE):
            yield first / self._fps, shape.but(frames=min(_FRAMES_AT_ONCE, frames - first))


def shows_a_change(frame: Pixels, other: Pixels) -> bool:
    """Whether two frames differ by more than compression: in their pixels, tone, one patch or fine detail."""
    ours, theirs = frame.astype(np.float32), other.astype(np.float32)
    difference = ours - theirs
    height, width, _ = difference.shape
    patches = difference.reshape(height // _PATCH, _PATCH, width // _PATCH, _PATCH, 3).mean(axis=(1, 3))
    less_detail, more_detail = sorted((_detail(ours), _detail(theirs)))
    return bool(
        _root_mean_square(difference) > _PIXEL_ERROR
        or _root_mean_square(patches) > _TONE_ERROR
        or np.abs(patches).max() > _PATCH_ERROR
        or more_detail > _DETAIL_RATIO * less_detail
    )


def _detail(frame: _Floats) -> float:
    """The usual step between neighbouring pixels, and one level more, so that flat frames are alike."""
    return 1 + sum(_root_mean_square(np.diff(frame, axis=axis)) for axis in (0, 1))


def _root_mean_square(values: _Floats) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _pairs_of(clip: Listed) -> list[_Pair]:
    return [
        (clip.media, media) for role, media in clip.conditions if role.must_differ and not clip.media.is_blank
    ]
