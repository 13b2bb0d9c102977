"""Chooses how many ranks share each example."""

from vft.errors import UserError
from vft.formatting import counted
from vft.spec.resolved import ResolvedSpec
from vft_trainer.families import Family
from vft_trainer.planning.memory_fit import MemoryFit


class CannotShareError(UserError):
    """The ranks would have to share examples, and cannot."""


def fit_with_degree(family: Family, spec: ResolvedSpec) -> MemoryFit:
    """The fit of the spec with `compute.contextParallel` filled in, by the first degree that fits."""
    first = None
    for degree in _degrees(family, spec):
        fit = MemoryFit(family, spec.but(compute=spec.compute.but(context_parallel=degree)))
        if not spec.compute.gpus_per_node or fit.fits_without_offloading_activations(spec.train.zero.stage):
            return fit
        first = first or fit
    assert first
    return first


def _degrees(family: Family, spec: ResolvedSpec) -> list[int]:
    """Those that can be used: first the ones whose groups lie within a node, and the least before others."""
    compute = spec.compute
    even = [
        each
        for each in range(1, compute.ranks + 1)
        if compute.ranks % each == 0 and spec.keeps_all_ranks_busy(each)
    ]
    wanted = [compute.context_parallel] if compute.context_parallel else even
    # A picture goes to one frame of a video's bucket.
    shortest = (family.limits.nearest_bucket(each.but(frames=1)) for each in spec.data.buckets)
    smallest = min(shortest, key=family.geometry.tokens)
    tokens = family.geometry.tokens(smallest)
    most = tokens if family.denoiser.self_attention else 1
    if usable := [each for each in wanted if each <= most]:
        return sorted(usable, key=lambda each: ((compute.gpus_per_node or 1) % each != 0, each))
    cause = (
        f"compute.contextParallel is {compute.context_parallel}"
        if compute.context_parallel
        else f"this run's global batch is {spec.train.global_batch_size}, which needs {wanted[0]} of its"
        f" {counted(compute.ranks, 'rank')} to share each example"
    )
    if not family.denoiser.self_attention:
        raise CannotShareError(
            f"{cause}, and ranks cannot share one of {family.name}; use fewer, or a larger batch"
        )
    raise CannotShareError(f"{cause}, and one of {smallest} has only {counted(tokens, 'token')}")
