"""Divides frames that are given one by one into shots. docs/footage.md says how."""

import array
import bisect
import collections
import itertools
import statistics
from collections.abc import Iterator

import numpy as np
import numpy.typing as npt

from vft_trainer.decoding.dissolves import FRAMES_NEEDED, DissolveFinder, Mix
from vft_trainer.decoding.media_info import WHITE, Pixels
from vft_trainer.decoding.thumbnails import Change, Thumbnail, change_above_subtitles, change_between

_LEAST_CUT = 0.3
_TIMES_THE_USUAL = 1.1
"""A cut changes the picture by `_LEAST_CUT` more than so many times the usual change around it."""
_ABOVE_THE_BUSIER_SIDE = 1.3
"""So that the sudden start or end of a fast movement is no cut."""
_LARGEST_GHOST = 0.9
"""The change to a frame that is half the same picture."""
_NEIGHBOURS = 2
"""The distinct frames on each side that say what the usual change is."""
_REPEAT = 0.04
"""The largest change that a repeated frame gets from noise and compression."""
_LONGEST_REPEAT_SECONDS = 0.18
"""Animation on fours holds a frame for 0.17 s. What is held for longer stands still."""
_WHIP = 0.22
"""The share of the picture by which a whip pan moves in a frame. Twice as much can no longer be aligned."""

_LONGEST_FLASH_SECONDS = 0.3
_LEAST_FLASH_LEVELS = 12
_SAME_SCENE = 0.5
"""The largest change from before a flash to after it."""

_BLANK_CONTRAST = 1.5
_BLANK_LEVELS = 20
"""How far a blank frame is from black or white at most."""
_SLOWEST_FADE = 0.2
"""The share of its brightness that a picture gains in a second."""
_FADED = 0.3
"""The share of its contrast below which a picture has faded out."""


def _change_of_picture(earlier: Thumbnail, later: Thumbnail) -> Change:
    whole = change_between(earlier, later)
    if (
        whole.aligned > _LEAST_CUT
        and (above := change_above_subtitles(earlier, later)).aligned < _LEAST_CUT / 2
    ):
        return above
    return whole


def _is_lit_up(level_before: float, level: float) -> bool:
    """In the dark, a flash adds few levels."""
    return level - level_before > min(_LEAST_FLASH_LEVELS, level_before / 2 + _BLANK_CONTRAST)


def _stretches(is_in_a_shot: npt.NDArray[np.bool_], edges: list[int]) -> list[range]:
    """The runs of frames that are in a shot, divided at these edges."""
    borders = sorted({*edges, *(np.flatnonzero(np.diff(is_in_a_shot)) + 1).tolist()})
    return [range(start, stop) for start, stop in itertools.pairwise(borders) if is_in_a_shot[start]]


class ShotDetector:
    """It keeps 28 bytes for each frame, and the last few seconds as thumbnails."""

    def __init__(self) -> None:
        self._recent: collections.deque[Thumbnail] = collections.deque(maxlen=FRAMES_NEEDED)
        self._dissolves = DissolveFinder()
        self._times = array.array("d", [0])
        """When each frame starts, and when the last one ends."""
        self._levels = array.array("f")
        self._contrasts = array.array("f")
        self._changes = array.array("f")
        """From the frame before, once aligned."""
        self._steps = array.array("f")
        """From the frame before, in place."""
        self._whips: dict[int, complex] = {}
        """The camera's movement, for the frames in which it is very fast."""
        self._flashes: set[int] = set()
        self._flash_start: int | None = None

    def add(self, frame: Pixels, end_time: float) -> None:
        """Takes a frame in RGB."""
        thumbnail = Thumbnail(frame)
        change = _change_of_picture(self._recent[-1], thumbnail) if self._recent else Change(0, 0)
        if abs(change.movement) > _WHIP and change.aligned < _LEAST_CUT:
            self._whips[len(self._levels)] = change.movement
        self._recent.append(thumbnail)
        self._times.append(end_time)
        self._levels.append(thumbnail.view.level)
        self._contrasts.append(thumbnail.view.contrast)
        self._changes.append(change.aligned)
        self._steps.append(change.in_place)
        self._follow_flash()
        self._bridge_ghosts()
        self._dissolves.add(self._recent, self._times, self._steps)

    def shots(self) -> list[tuple[float, float]]:
        """Each one's start and end. Dissolves, fades and blank frames belong to none."""
        count = len(self._levels)
        cuts = list(filter(self._is_cut, range(count)))
        edges = [0, *cuts, count]
        is_in_a_shot = np.array([not self._is_blank(frame) for frame in range(count)], bool)
        for cut, next_cut in itertools.pairwise(cuts):
            if next_cut == cut + 1:  # Pulldown has woven the two shots into one frame.
                is_in_a_shot[cut] = False
        for stretch in _stretches(is_in_a_shot, edges):
            unfaded = self._after_fade(self._after_fade(stretch)[::-1])[::-1]
            is_in_a_shot[stretch.start : unfaded[0]] = is_in_a_shot[unfaded[-1] + 1 : stretch.stop] = False
        # A fade is a mix too, but its extent is known better by now.
        mixes = [mix for mix in self._dissolves.mixes if is_in_a_shot[mix.frame]]
        for dissolve in self._dissolved(mixes, edges):
            is_in_a_shot[dissolve.start : dissolve.stop] = False
        return [(self._times[shot.start], self._times[shot.stop]) for shot in _stretches(is_in_a_shot, edges)]

    def _follow_flash(self) -> None:
        """Forgets the changes of a burst of light, once the picture from before it is back."""
        levels, last, start = self._levels, len(self._levels) - 1, self._flash_start
        if start is not None and (
            self._times[last] - self._times[start] > _LONGEST_FLASH_SECONDS
            or last - start + 2 > len(self._recent)
            or not _is_lit_up(levels[start - 1], levels[last - 1])
        ):
            start = self._flash_start = None
        if start is None:
            if last and _is_lit_up(levels[last - 1], levels[last]):
                self._flash_start = last
        elif levels[last] < (levels[start - 1] + max(levels[start:last])) / 2:
            before = self._recent[start - last - 2]
            if change_between(before, self._recent[-1]).aligned < _SAME_SCENE:
                self._flashes.update(range(start, last))
                for frame in range(start, last + 1):
                    self._changes[frame] = min(self._changes[frame], _LEAST_CUT / 2)

    def _bridge_ghosts(self) -> None:
        """Forgets the changes to and from the one or two frames in which pulldown shows a fast pan twice."""
        changes = self._changes
        for steps in (2, 3):
            if len(changes) <= steps or max(changes[-steps:]) > _LARGEST_GHOST:
                return
            if min(changes[-steps], changes[-1]) > _LEAST_CUT:
                across = change_between(self._recent[-1 - steps], self._recent[-1]).aligned
                if across < _LEAST_CUT:
                    changes[-steps:] = array.array("f", [across] * steps)

    def _is_cut(self, frame: int) -> bool:
        change = self._changes[frame]
        if change <= _LEAST_CUT:
            return self._is_a_jump(frame)
        before, after = self._changes_around(frame - 1, frame)
        # Where a whip pan outruns the alignment, it does so more than once. A cut within one stands alone.
        if max([*before, *after], default=0) > _LEAST_CUT and self._is_in_a_whip_pan(frame):
            return False
        usual = statistics.median([*before, *after] or [0])
        busier_side = max((min(side) for side in (before, after) if len(side) == _NEIGHBOURS), default=0)
        return change > max(_LEAST_CUT + _TIMES_THE_USUAL * usual, _ABOVE_THE_BUSIER_SIDE * busier_side)

    def _is_a_jump(self, frame: int) -> bool:
        """Whether the picture leaps to another place between calm frames, as no camera can move it."""
        if frame not in self._whips or frame in self._flashes or frame - 1 in self._flashes:
            return False
        before, after = self._distinct_around(frame - 1, frame)
        if not (before and after):
            return False
        return self._steps[frame] > _LEAST_CUT + 2 * max(self._steps[other] for other in before + after)

    def _is_in_a_whip_pan(self, frame: int) -> bool:
        """Whether the camera races in one direction just before and just after this frame."""
        first = bisect.bisect_left(self._times, self._times[frame] - _LONGEST_REPEAT_SECONDS)
        stop = bisect.bisect_right(self._times, self._times[frame] + _LONGEST_REPEAT_SECONDS)
        before, after = (
            sum(self._whips.get(other, 0) for other in side)
            for side in (range(first, frame), range(frame + 1, stop))
        )
        return (before * after.conjugate()).real > 0

    def _changes_around(self, first: int, last: int) -> list[list[float]]:
        """The changes of the nearest distinct frames up to `first`, and of those after `last`."""
        return [[self._changes[frame] for frame in side] for side in self._distinct_around(first, last)]

    def _distinct_around(self, first: int, last: int) -> list[list[int]]:
        return [
            list(itertools.islice(self._distinct(frames), _NEIGHBOURS))
            for frames in (range(first, 0, -1), range(last + 1, len(self._changes)))
        ]

    def _distinct(self, frames: range) -> Iterator[int]:
        """The given frames, without those that only repeat another for a moment."""
        since = self._times[frames.start - frames.step]
        for frame in frames:
            if self._steps[frame] > _REPEAT or abs(self._times[frame] - since) > _LONGEST_REPEAT_SECONDS:
                yield frame
                since = self._times[frame]

    def _dissolved(self, mixes: list[Mix], edges: list[int]) -> Iterator[range]:
        """The frames of each dissolve. None goes beyond the edges: the cuts, and the film's start and end."""
        for mix in mixes:
            first, last = mix.frame - mix.reach, mix.frame + mix.reach
            earlier, later = bisect.bisect_right(edges, first) - 1, bisect.bisect_right(edges, last)
            if mix.reach == 1 and later == earlier + 1:  # It may be a combed frame among others.
                busiest = max(itertools.chain(*self._changes_around(first, last)), default=0)
                if mix.change < _LEAST_CUT + 2 * busiest:
                    continue
            if self._flashes.isdisjoint(range(mix.frame - 1, mix.frame + 2)):
                yield self._dissolves.extent(mix, range(edges[earlier], edges[later]))

    def _is_blank(self, frame: int) -> bool:
        level = self._levels[frame]
        is_flat = self._contrasts[frame] < _BLANK_CONTRAST
        return is_flat and min(level, WHITE - level) < _BLANK_LEVELS and frame not in self._flashes

    def _after_fade(self, frames: range) -> range:
        """The frames from the end of any fade from black or white. They may be given backwards."""
        blank = WHITE if self._levels[frames[0]] > WHITE / 2 else 0
        rest = frames
        while self._is_fading_in(rest, blank):
            rest = rest[1:]
        was, now = (abs(self._levels[part[0]] - blank) for part in (frames, rest))
        was_faint = self._contrasts[frames[0]] < _FADED * self._contrasts[rest[0]] + _BLANK_CONTRAST
        return rest if was_faint and was < _FADED * now + _BLANK_LEVELS else frames

    def _is_fading_in(self, frames: range, blank: int) -> bool:
        """Whether the first of these frames is nearer to the blank level than a frame shortly after it."""
        for later in frames[1:]:
            seconds = abs(self._times[later] - self._times[frames[0]])
            if seconds > _LONGEST_REPEAT_SECONDS or later == frames[-1]:
                now, then = (abs(self._levels[frame] - blank) for frame in (frames[0], later))
                return then - now > _SLOWEST_FADE * seconds * then
        return False
