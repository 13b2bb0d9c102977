"""Finds the numbers of nodes, down to `compute.minNodes`, on which a run can train."""

import contextlib
from collections.abc import Iterator

from vft.errors import UserError
from vft.runfiles import Run
from vft.spec import Spec
from vft.spec.resolved import resolve, with_nodes
from vft_trainer.planning.context_parallel import fit_with_degree
from vft_trainer.planning.memory_fit import MemoryFit

_MOST_SIZES = 64
"""They travel in the scan's outcome, which must stay small."""


def smaller_gangs(written: Spec, run: Run, fit: MemoryFit) -> tuple[int, ...]:
    """Those among which its batch divides, and on which it fits by estimate."""
    sizes = tuple(_usable(written, run, fit))
    return sizes[:: len(sizes) // _MOST_SIZES + 1]


def _usable(written: Spec, run: Run, fit: MemoryFit) -> Iterator[int]:
    compute, zero = written.compute, written.train.zero
    for nodes in range(compute.min_nodes or compute.nodes, compute.nodes):
        with contextlib.suppress(UserError):
            spec = resolve(with_nodes(written, nodes), run.defaults)
            its = fit_with_degree(fit.family, spec, zero, fit.trace)
            if not compute.gpus_per_node or its.fits(spec.train.but(zero=its.keep_or_choose_zero(zero))):
                yield nodes
