"""Lays a video over a window of the footage, at the crop and the time that fit best, and compares the two.

A model's features say that two videos show the same thing, as every good sample and its footage do. A copy
also has the same pixels, and they change in the same way. Two takes from a fixed camera share only the first.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from vft_trainer.decoding.media_info import Pixels
from vft_trainer.scoring.sketch import THUMBNAIL_SIDE, Floats, spread

_SCALES = (0.6, 0.68, 0.77, 0.88, 1, 1.13, 1.28)
"""The sizes that the video may have in the window. Below 1 it is a crop of the window."""
_TEMPLATE_SHARE = 0.7
_SEARCHED_FRAMES = 24
_LEAST_OVERLAP = 0.5
"""A copy shares this much of the smaller picture, and of the shorter duration."""
_LEAST_FRAMES = 3
_STILL_VARIANCE = 2
"""Below this many squared grey levels, what changes in two videos is too faint to be compared."""
_NOISE_VARIANCE = 0.5
_TILES = 4
_FLAT_VARIANCE = 8
_REFINEMENT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)


@dataclass(frozen=True, order=True)
class Match:
    similarity: float
    """From 0 for unrelated videos to 1 for equal ones."""
    is_of_stills: bool = False
    """Whether it rests on one picture alone, since there is no movement to compare."""


def match(video: Pixels, window: Pixels) -> Match:
    """Both are the thumbnails of a `Sketch`."""
    ours, theirs = _smoothed(video), _smoothed(window)
    keys = spread(len(ours), max(3, min(2 * len(ours) // len(theirs), 16)))
    matches = []
    for placement in _placements(ours[keys].mean(axis=-1), theirs.mean(axis=-1)):
        if overlap := _overlap(ours, theirs, placement):
            matches.append(_compared(*overlap))
    return max(matches, default=Match(0))


def _smoothed(thumbnails: Pixels) -> Floats:
    return np.stack([cv2.GaussianBlur(frame.astype(np.float32), (0, 0), 1) for frame in thumbnails])


def _placements(keys: Floats, window: Floats) -> Iterator[Floats]:
    """Affine maps from the video's pixels to the window's: the centred one, and the best for each key."""
    key_size, window_size = np.array(keys.shape[:0:-1]), np.array(window.shape[:0:-1])
    yield _placement(1, key_size / 2, window_size / 2)
    searched = window[spread(len(window), _SEARCHED_FRAMES)]
    height = searched.shape[1]
    column = np.concatenate(list(searched))  # One search covers all frames.
    side = round(_TEMPLATE_SHARE * THUMBNAIL_SIDE)
    for key in keys:
        middle = cv2.getRectSubPix(key, (side, side), tuple(map(float, (key_size - 1) / 2)))
        found = []
        for scale in _SCALES:
            size = round(side * scale)
            fit = cv2.matchTemplate(column, cv2.resize(middle, (size, size)), cv2.TM_CCOEFF_NORMED)
            fit[np.arange(len(fit)) % height > height - size] = -1  # These places lie across two frames.
            _, best, _, (left, top) = cv2.minMaxLoc(fit)
            found.append((best, size, left, top))
        _, size, left, top = max(found)
        rough = _placement(size / side, key_size / 2, np.array([left, top % height]) + size / 2)
        yield _refined(rough, key, searched[top // height])


def _placement(scale: float, centre: Any, lands_at: Any) -> Floats:
    """OpenCV counts from the middle of the first pixel, and the arguments from its corner."""
    shift = lands_at - 0.5 - scale * (centre - 0.5)
    return np.array([[scale, 0, shift[0]], [0, scale, shift[1]]], np.float32)


def _refined(rough: Floats, key: Floats, frame: Floats) -> Floats:
    try:
        _, fine = cv2.findTransformECC(key, frame, rough.copy(), cv2.MOTION_AFFINE, _REFINEMENT, None, 1)
    except cv2.error:  # It does not converge on unrelated pictures.
        return rough
    fine[0, 1] = fine[1, 0] = 0  # A crop does not shear.
    return fine if np.abs(fine - rough)[:, :2].max() < 0.15 else rough


def _overlap(video: Floats, window: Floats, placement: Floats) -> tuple[Floats, Floats] | None:
    """The part of the video that lands in the window, and the window's pixels there. None if it is small."""
    spans = []
    for (scale, shift), ours, theirs in zip(
        [placement[1, 1:], placement[0, ::2]], video.shape[1:3], window.shape[1:3], strict=True
    ):
        places = scale * np.arange(ours) + shift
        spans.append(np.flatnonzero((places > -0.5) & (places < theirs - 0.5)))
    rows, columns = spans
    smaller = min(video[0].size, window[0].size / (placement[0, 0] * placement[1, 1])) / 3
    if len(rows) * len(columns) < _LEAST_OVERLAP * smaller:
        return None
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = video.shape[2], video.shape[1]
    warped = np.stack(
        [
            cv2.warpAffine(frame, placement, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for frame in window
        ]
    )
    # Smoothed pixels need not all be compared.
    inside = np.s_[:, rows[0] : rows[-1] + 1 : 2, columns[0] : columns[-1] + 1 : 2]
    return video[inside], warped[inside]


def _compared(video: Floats, window: Floats) -> Match:
    """Their match at the shift in time at which both their frames and what changes in those agree best."""
    video, window = (frames - frames.mean(axis=(1, 2), keepdims=True) for frames in (video, window))
    if min(video.std(), window.std()) < 1:  # Nothing can be recognised in a blank picture.
        return Match(0)
    ours, theirs = (frames.reshape(len(frames), -1) for frames in (video, window))
    pictures = _unit(ours) @ _unit(theirs).T
    ours, theirs = ((rows - rows.mean(axis=0)) / np.sqrt(rows.shape[1]) for rows in (ours, theirs))
    across, within_ours, within_theirs = ours @ theirs.T, ours @ ours.T, theirs @ theirs.T
    moving = 0.0
    stills = []
    for here, there in _shared_stretches(len(video), len(window)):
        correlation = float(pictures[here, there].diagonal().mean())
        variances = np.array([_covariance(within_ours[here, here]), _covariance(within_theirs[there, there])])
        if variances.max() < _STILL_VARIANCE:
            stills.append((correlation, here.start, there.start))
        else:
            changes = _covariance(across[here, there]) / np.sqrt(variances.clip(_NOISE_VARIANCE).prod())
            moving = max(moving, min(float(changes), correlation))
    if not stills:
        return Match(moving)
    _, first, second = max(stills)
    return max(Match(moving), Match(_least_alike_tiles(video[first], window[second]), is_of_stills=True))


def _shared_stretches(length: int, other: int) -> Iterator[tuple[slice, slice]]:
    """For each shift in time that leaves enough in common, the frames of each video that then coincide."""
    shorter = min(length, other)
    least = max(math.ceil(_LEAST_OVERLAP * shorter), min(_LEAST_FRAMES, shorter))
    for offset in range(least - length, other - least + 1):
        first, last = max(-offset, 0), min(length, other - offset)
        yield slice(first, last), slice(first + offset, last + offset)


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6))


def _covariance(products: Floats) -> float:
    """The covariance over time of two runs of frames, given the product of each pair of their frames."""
    return float(products.diagonal().mean() - products.mean())


def _least_alike_tiles(picture: Floats, other: Floats) -> float:
    """The similarity of the quarter in which two pictures differ most, so that a backdrop is not enough."""
    picture = picture * (other.std() / max(picture.std(), 1e-6))
    similarities = []
    for band in np.array_split(np.stack([picture, other]), _TILES, axis=1):
        for tile in np.array_split(band, _TILES, axis=2):
            ours, theirs = tile - tile.mean(axis=(1, 2), keepdims=True)
            shared, total = 2 * (ours * theirs).mean(), (ours**2 + theirs**2).mean()
            similarities.append((shared + _FLAT_VARIANCE) / (total + _FLAT_VARIANCE))
    return float(np.mean(sorted(similarities)[:_TILES]))
