"""How the time for a fork's held-out split grows with the windows of one long film, its worst case."""

import time
from dataclasses import replace

from benchmarks.rows import Row
from tests.harness.examples import example
from vft_trainer.data.holdout import hold_out
from vft_trainer.data.parent_split import ParentSplit

_FPS = 8
_FEW, _MANY = 10_000, 100_000


def _film(windows, frames):
    cut = (example("film.mp4", frames=frames, start=index * frames / _FPS) for index in range(windows))
    return [
        replace(window, target=replace(window.target, media=replace(window.target.media, identity="film")))
        for window in cut
    ]


def _seconds(windows):
    """The fork's windows are shorter than its parent's, so none is found by its start and end alone."""
    held_out = windows // 50
    parent, fork = hold_out(_film(windows, 9), held_out, _FPS), _film(windows * 9 // 7, 7)
    start = time.process_time()
    ParentSplit.of(parent, _FPS, None).hold_out(fork, held_out, _FPS)
    return time.process_time() - start


def measure(_folder):
    few, many = (min(_seconds(windows) for _ in range(3)) for windows in (_FEW, _MANY))
    detail = f"{many:.2f} s for {_MANY:,} windows against {few:.2f} s"
    yield Row("A fork's split of ten times the windows", many / few, "x", detail, at_most=15)
