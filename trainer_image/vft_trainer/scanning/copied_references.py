"""Finds the reference videos that are copies of their targets. They would teach copying, with a healthy loss.

A copy may have been encoded again, enlarged or converted to another frame rate. A pair counts as one only if
no frame shows a change of any kind, so that a faint grade, a small retouch and a restoration are all kept.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from vft.spec import Bucket
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected, frames_within
from vft_trainer.decoding.video import MAX_HOURS
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.set_files import Header, SetFiles

_VERSION = 2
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
_LEAST_RATE = 0.55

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
        clip, reference = (header.footage for header in headers)
        if clip.still != reference.still or self._has_less(reference, clip):
            return False
        scale = min(self._side / min(clip.height, clip.width), 1)
        height, width = (max(round(side * scale / _PATCH), 1) * _PATCH for side in (clip.height, clip.width))
        has_frames = False
        for frame, counterparts in self._frames(pair, Bucket(frames=1, height=height, width=width)):
            if all(shows_a_change(frame, other) for other in counterparts):
                return False
            has_frames = True
        return has_frames

    def _has_less(self, reference: MediaInfo, clip: MediaInfo) -> bool:
        """Whether the pair teaches upscaling or interpolation, at the size and the rate that are trained."""
        side = min(clip.height, clip.width, self._side)
        rate = min(clip.rate or self._fps, self._fps)
        is_smaller = min(reference.height, reference.width) < _LEAST_SIZE * side
        return is_smaller or (reference.rate or rate) < _LEAST_RATE * rate

    def _frames(self, pair: _Pair, shape: Bucket) -> Iterator[tuple[Pixels, Pixels]]:
        """Each frame of the file with the lower rate, with the other file's frames that it may copy.

        A change of rate drops or repeats frames, and moves the rest by up to one frame of the lower rate.
        """
        infos = [self._headers[file].footage for file in pair]
        clip_rate, reference_rate = (info.rate for info in infos)
        if clip_rate and reference_rate and clip_rate != reference_rate:
            slower, faster = pair if clip_rate < reference_rate else pair[::-1]
            (low, high), reach = sorted((clip_rate, reference_rate)), 1
        else:
            (slower, faster), low, high, reach = pair, self._fps, self._fps, 0
        seconds = min(info.seconds or MAX_HOURS * 3600 for info in infos)
        count, others = (
            1 if infos[0].still else max(frames_within(seconds, rate), 1) for rate in (low, high)
        )

        def near(number: int) -> range:
            first, last = (high / low * (number + step) for step in (-reach, reach))
            return range(max(math.floor(first), 0), min(math.ceil(last) + 1, others))

        def decoded(file: Media, numbers: range, rate: float) -> Pixels | MediaInfo:
            media = self._headers[file].applied_to(file)
            return self._files.decode(media, shape.but(frames=len(numbers)), numbers.start / rate, rate)

        # The first frame alone settles most pairs.
        for first, end in itertools.pairwise(itertools.chain([0], range(1, count, _FRAMES_AT_ONCE), [count])):
            around = range(near(first).start, near(end - 1).stop)
            frames, nearby = decoded(slower, range(first, end), low), decoded(faster, around, high)
            if isinstance(frames, MediaInfo) or isinstance(nearby, MediaInfo):
                return
            for number, frame in enumerate(frames, first):
                yield frame, nearby[near(number).start - around.start : near(number).stop - around.start]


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
