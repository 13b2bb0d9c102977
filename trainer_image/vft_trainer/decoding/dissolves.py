"""Finds dissolves: frames that are a mix of an earlier picture and a later, unrelated one."""

import array
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from vft_trainer.decoding.alignment import UNMOVED, Image, overlap, shift_of
from vft_trainer.decoding.thumbnails import Thumbnail, change_between, views_of

_REACHES = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128)
"""The distances in frames at which the two pictures of a mix are looked for."""
FRAMES_NEEDED = 2 * _REACHES[-1] + 1
_LONGEST_REACH_SECONDS = 2.5
_LARGEST_DIP = 0.8
"""An even mix of unrelated pictures has half of their mean energy."""
_LARGEST_DIP_BESIDE = 0.9
_LEAST_ENERGY = 0.5
_LARGEST_STEP = 0.8
"""A larger change from one frame to the next is a cut, or a movement in which things match by chance."""
_LEAST_CHANGE = 0.5
"""Between the two pictures of a mix. In a fast pan, a combed frame mixes one picture with itself."""
_MOST_ALIKE = 0.45
"""The correlation of their detail."""
_LEAST_WEIGHT = 0.2
_LEAST_EXPLAINED = 0.63
"""The share of a frame's detail that the mix must account for. The rest is what moves on its own."""
_MARGIN = 0.1
"""The share of a dissolve's length that is added at each end, where an eased one is too faint to find."""


@dataclass(frozen=True)
class Mix:
    """A frame that is a mix of the frames `reach` before it and after it."""

    frame: int
    reach: int
    change: float
    """Between those two frames."""


class DissolveFinder:
    def __init__(self) -> None:
        self.mixes: list[Mix] = []
        self._energies = array.array("f")
        """The mean square of each frame's detail. Movement keeps it, and mixing lowers it."""

    def add(self, recent: Sequence[Thumbnail], times: Sequence[float], steps: Sequence[float]) -> None:
        """Takes the last frames, of which one is new, and each frame's start time and change in place."""
        detail = recent[-1].view.detail
        self._energies.append(cv2.norm(detail, cv2.NORM_L2SQR) / detail[..., 0].size)
        last = len(self._energies) - 1
        for reach in _REACHES:
            middle, first = last - reach, last - 2 * reach
            if first < 0 or times[last] - times[middle] > _LONGEST_REACH_SECONDS:
                break
            is_due = last % (reach // 6 + 1) == 0  # A long dissolve need not be tried at every frame.
            if not is_due or self._is_known(middle) or not self._dips(middle, reach):
                continue
            if reach > 1 and max(steps[first + 1 :]) > _LARGEST_STEP:
                break
            before, between, after = recent[-1 - 2 * reach], recent[-1 - reach], recent[-1]
            if _is_mix(*(view.detail for view in views_of(before, between, after))):
                change = change_between(before, after).aligned
                if change > _LEAST_CHANGE:
                    self.mixes.append(Mix(middle, reach, change))

    def extent(self, mix: Mix, within: range) -> range:
        """The frames of a mix's dissolve: those over which a linear one best explains the energies."""
        first = max(mix.frame - 4 * mix.reach, within.start)
        last = min(mix.frame + 4 * mix.reach, within[-1])
        stride = mix.reach // 12 + 1
        spans = itertools.product(range(first, mix.frame, stride), range(last, mix.frame, -stride))
        starts, ends = np.array([(start, end) for start, end in spans if end - start > 1.2 * mix.reach]).T
        shares = ((np.arange(first, last + 1) - starts[:, None]) / (ends - starts)[:, None]).clip(0, 1)
        energies = np.array(self._energies[first : last + 1], float)
        weights = 1 / (energies + _LEAST_ENERGY)  # Relative errors count, so that a dull shot does too.
        curves = np.stack([(1 - shares) ** 2 * weights, shares**2 * weights], axis=-1)
        fitted = curves @ (np.linalg.pinv(curves) @ (energies * weights))[..., None]
        best = np.square(fitted[..., 0] - energies * weights).sum(axis=1).argmin()
        start, end = int(starts[best]), int(ends[best])
        # It may go on beyond the frames that were fitted.
        if 3 * mix.reach < end - start <= 2 * _REACHES[-1]:
            return self.extent(replace(mix, reach=(end - start + 1) // 2), within)
        margin = math.ceil(_MARGIN * (end - start)) if mix.reach > 1 else 0
        return range(max(start + 1 - margin, within.start), min(end + margin, within.stop))

    def _is_known(self, frame: int) -> bool:
        """A mix of a frame's two neighbours settles nothing, since pulldown makes those too."""
        return any(mix.reach > 1 and frame < mix.frame + mix.reach for mix in self.mixes[-2:])

    def _dips(self, frame: int, reach: int) -> bool:
        """Whether the energy sags here, and for longer than the frame or two that pulldown combs."""
        energies = self._energies
        of_ends = (energies[frame - reach] + energies[frame + reach]) / 2
        if of_ends < _LEAST_ENERGY or energies[frame] > _LARGEST_DIP * of_ends:
            return False
        slope = (energies[frame + reach] - of_ends) / reach
        return reach == 1 or all(
            energies[frame + side] < _LARGEST_DIP_BESIDE * (of_ends + side * slope) for side in (-1, 1)
        )


def _is_mix(before: Image, between: Image, after: Image) -> bool:
    """Whether the detail in between is a weighted mean of the other two, each of which may have moved."""
    parts = overlap(
        (before, shift_of(between, before)), (after, shift_of(between, after)), (between, UNMOVED)
    )
    vectors = np.stack([part.ravel() for part in parts]).astype(float)
    products = vectors @ vectors.T
    of_ends, with_ends, own = products[:2, :2], products[2, :2], products[2, 2]
    if parts[0].size < between.size / 3 or _are_alike(*parts[:2]):
        return False
    # A blank end has no detail to weigh, so each weight is drawn a little towards a half.
    pull = 0.01 * np.trace(of_ends) + 1e-6
    weights = np.linalg.solve(of_ends + pull * np.eye(2), with_ends + pull / 2)
    unexplained = own - 2 * weights @ with_ends + weights @ of_ends @ weights
    return bool(
        weights.min() > _LEAST_WEIGHT
        and weights.max() < 1 - _LEAST_WEIGHT
        and unexplained < (1 - _LEAST_EXPLAINED) * own
    )


def _are_alike(first: Image, second: Image) -> bool:
    return bool((first * second).sum() > _MOST_ALIKE * cv2.norm(first) * cv2.norm(second))
