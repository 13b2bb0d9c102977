"""Chooses how many ranks share each example."""

from vft.common.errors import UserError
from vft.common.formatting import counted
from vft.spec import model
from vft.spec.resolved import ResolvedSpec
from vft_trainer.families import Family
from vft_trainer.planning.memory_fit import MemoryFit, Trace


class CannotShareError(UserError):
    """The ranks would have to share examples, and cannot."""


def fit_with_degree(
    family: Family, spec: ResolvedSpec, written: model.Zero, trace: Trace | None = None
) -> MemoryFit:
    """The fit of the spec with `compute.contextParallel` filled in.

    That is the first degree that fits with nothing on the host, or else the first that fits at all.
    """
    fits = []
    for degree in _degrees(family, spec):
        fit = MemoryFit(family, spec.but(compute=spec.compute.but(context_parallel=degree)), trace=trace)
        if not spec.compute.gpus_per_node or fit.fits_without_offloading_activations(spec.train.zero):
            return fit
        fits.append(fit)
        trace = fit.trace
    return next((fit for fit in fits if fit.fits(spec.train.but(zero=fit.choose_zero(written)))), fits[0])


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
