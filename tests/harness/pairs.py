"""Tables of preferred and rejected clips."""

import csv

SQUARE, DISC = "a-red-square-slides-right.mp4", "a-blue-disc-falls-down.mp4"
"""The files of the fixture `clips`."""


def write_pairs(folder, *rows, header=("chosen", "rejected", "caption"), name="pairs.csv"):
    """A row that is shorter than the header gets one caption for the rest."""
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *([*row, "a shape"][: len(header)] for row in rows)])
    return folder / name


def preferring(job, *rows, **settings):
    """The job with preferences, from a table of these rows among its clips."""
    source = job.folder / "clips"
    return job.but(data={"source": str(write_pairs(source, *rows))}, train={"preference": settings})
