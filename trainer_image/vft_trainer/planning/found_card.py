"""Fits a run to the GPUs that its gang has found, which need not be `compute.gpuType`."""

import logging

import psutil

from vft.common.errors import UserError
from vft.common.formatting import size
from vft.spec import train as written_train
from vft.spec.resolved import ResolvedSpec
from vft_trainer.families import Family
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.planning.needs import training_host_bytes
from vft_trainer.planning.remedies import shortfall
from vft_trainer.runtime.hardware import Card, allocator_bytes

log = logging.getLogger(__name__)

_ESTIMATES_ERROR = 1.1
"""A run that misses by less gets its chance."""


def fit_to_card(family: Family, spec: ResolvedSpec, written: written_train.Zero, card: Card) -> ResolvedSpec:
    """Chooses only what the spec leaves open and the result does not depend on, and else refuses."""
    if spec.train.fp8_matmul and not card.multiplies_fp8:
        raise UserError(f"train.fp8Matmul is set, and the {card.name} cannot multiply in fp8; unset it")
    fit = MemoryFit(family, spec, card.memory)
    train = spec.train.but(zero=fit.keep_or_choose_zero(written))
    fit = fit.with_train(train)
    least = fit.least_memory(train)
    if least.total - least.runtime > _ESTIMATES_ERROR * allocator_bytes(card.memory):
        raise UserError(shortfall(fit, card.name))
    needed = training_host_bytes(fit)
    if needed > (present := psutil.virtual_memory().total):
        log.warning(
            "Warning: the run may need %s of host memory, and this machine has %s",
            size(needed),
            size(present),
        )
    return fit.spec
