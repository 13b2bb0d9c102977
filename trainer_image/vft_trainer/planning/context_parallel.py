"""Chooses how many ranks share each example."""

from vft.common.errors import UserError
from vft.common.formatting import counted
from vft.spec import train as written_train
from vft.spec.resolved import ResolvedSpec
from vft_trainer.families import Family
from vft_trainer.planning.memory_fit import MemoryFit, Trace


class CannotShareError(UserError):
    """The ranks would have to share examples, and cannot."""


def fit_with_degree(
    family: Family, spec: ResolvedSpec, written: written_train.Zero, trace: Trace | None = None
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
    """The usable degrees: first those whose groups lie within a node, and lower ones before higher."""
    compute = spec.compute
    even = [
        degree
        for degree in range(1, compute.ranks + 1)
        if compute.ranks % degree == 0 and spec.keeps_all_ranks_busy(degree)
    ]
    wanted = [compute.context_parallel] if compute.context_parallel else even
    # A picture goes to one frame of a video's bucket.
    shortest = (family.limits.nearest_bucket(bucket.but(frames=1)) for bucket in spec.data.buckets)
    smallest = min(shortest, key=family.geometry.tokens)
    tokens = family.geometry.tokens(smallest)
    most = tokens if family.denoiser.self_attention else 1
    if usable := [degree for degree in wanted if degree <= most]:
        return sorted(usable, key=lambda degree: ((compute.gpus_per_node or 1) % degree != 0, degree))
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
