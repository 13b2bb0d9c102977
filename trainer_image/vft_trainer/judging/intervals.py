"""How sure a mean over a few samples is."""

import math
import statistics
from collections.abc import Sequence

_STUDENTS_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306}
"""The 97.5th percentile, by degrees of freedom."""


def interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The 95% interval of the mean, by Student's t. One value has none."""
    if len(values) < 2:
        return None
    degrees = len(values) - 1
    # Past the table, the first terms of the percentile's series in 1 / degrees are within 0.2% of it.
    factor = _STUDENTS_T.get(degrees, 1.96 + 2.372 / degrees + 2.823 / degrees**2)
    margin = factor * statistics.stdev(values) / math.sqrt(len(values))
    mean = statistics.fmean(values)
    return mean - margin, mean + margin


def is_clearly_above(values: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the interval of the pairs' differences lies above zero.

    A pair shares its prompt and its seed, which decide much of a score and so cancel.
    """
    found = interval([value - other for value, other in zip(values, others, strict=True)])
    return found is not None and found[0] > 0
