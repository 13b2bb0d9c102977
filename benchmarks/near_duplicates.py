"""How the search for near-duplicates, and the held-out split that avoids them, grow with the windows."""

import time

from benchmarks.rows import Row
from tests.harness.appearances import KINDS, appearances
from tests.harness.examples import example
from vft_trainer.data.holdout import hold_out
from vft_trainer.scanning.near_duplicates import NearDuplicates

_FEW, _MANY = 10_000, 100_000


def measure(_folder):
    for kind in KINDS:
        # A split takes a tenth of a second, in which one pause would count for much.
        for name, prepare, rounds in (("Near-duplicates", _search, 1), ("Holding out", _split, 3)):
            few, many = (prepare(appearances(kind, count)) for count in (_FEW, _MANY))
            before, larger, after = (min(_seconds(work) for _ in range(rounds)) for work in (few, many, few))
            smaller = (before + after) / 2
            detail = f"{larger:.2f} s for {_MANY:,} windows, {smaller:.2f} s for {_FEW:,}"
            yield Row(f"{name}, ten times the windows: {kind}", larger / smaller, "x", detail, at_most=15)


def _search(windows):
    def work():
        kept = NearDuplicates()
        for number, window in enumerate(windows):
            if kept.original_of(window) is None:
                kept.add(str(number), window)

    return work


def _split(windows):
    examples = [
        example(f"{window.shot}.mp4", start=number, duplicates=str(window))
        for number, window in enumerate(windows)
    ]
    return lambda: hold_out(examples, 16, 9)


def _seconds(work):
    since = time.process_time()
    work()
    return time.process_time() - since
