"""Other ways to run the same job: faster settings for its GPUs, and other numbers of GPUs."""

import itertools
from collections.abc import Callable, Iterator

from vft.common.records import Record
from vft.spec import train as written_train
from vft.spec.resolved import Train, Zero
from vft_trainer.engine.recompute_plan import LEVELS
from vft_trainer.planning.context_parallel import CannotShareError, fit_with_degree
from vft_trainer.planning.efficiency import Efficiency
from vft_trainer.planning.memory_fit import ZERO_LAYOUTS, MemoryFit
from vft_trainer.planning.remedies import changes_to_the_result
from vft_trainer.planning.step_time import step_time

SIZES = (1, 8, 16, 32, 64)
_GPUS_OF_A_NODE = 8
_WORTH_NAMING = 1.05
"""A smaller gain is within the estimate's error."""


class Settings(Record):
    fields: list[str]
    """The settings, written as in a spec."""
    speedup: float | None
    """Over the job's own settings, if those fit."""
    changes_result: bool

    def line(self) -> str:
        notes = []
        if self.speedup is not None:
            notes.append("as now" if self.speedup == 1 else f"{self.speedup:.2f}x as fast")
        notes += ["changes the result"] if self.changes_result else []
        return f"Fastest   {', '.join(self.fields)}" + (f" ({'; '.join(notes)})" if notes else "")


def fastest_settings(fit: MemoryFit, efficiency: Efficiency) -> Iterator[Settings]:
    """The fastest that fit and leave the result alone, and then any faster ones that change it."""

    def seconds(fit: MemoryFit) -> float:
        return step_time(fit, efficiency).total

    train = fit.spec.train
    own = seconds(fit) if fit.fits(train) else None
    changes = changes_to_the_result(train)
    choices = [names for count in range(len(changes) + 1) for names in itertools.combinations(changes, count)]
    best: dict[bool, Settings] = {}
    to_beat = float("inf")
    fits: dict[tuple[str, ...], MemoryFit] = {(): fit}
    for names in choices:
        if names:
            fits[names] = fits[names[:-1]].with_train(changes[names[-1]](fits[names[:-1]].spec.train))
        if (found := _fastest(fits[names], seconds)) and _WORTH_NAMING * seconds(found) < to_beat:
            to_beat = seconds(found)
            fields = [*names, *_fields(found, train)]
            best[bool(names)] = Settings(
                fields=fields, speedup=own and own / to_beat, changes_result=bool(names)
            )
    yield from best.values()


def _fastest(fit: MemoryFit, seconds: Callable[[MemoryFit], float]) -> MemoryFit | None:
    """The fit with its own settings, unless others are clearly faster."""
    train = fit.spec.train
    best = fit if fit.fits(train) else None
    for micro_batch_size, zero, level in itertools.product(
        dict.fromkeys([train.micro_batch_size, 1]), ZERO_LAYOUTS, (*LEVELS, "auto")
    ):
        other = fit.with_train(train.but(micro_batch_size=micro_batch_size, zero=zero, recompute=level))
        if other.fits(other.spec.train) and (not best or _WORTH_NAMING * seconds(other) < seconds(best)):
            best = other
    return best


def _fields(fit: MemoryFit, own: Train) -> Iterator[str]:
    train = fit.spec.train
    yield f"train.zero: {{stage: {train.zero.stage}, offload: {train.zero.offload}}}"
    plan = fit.recompute(train)
    yield f"train.recompute: {'auto' if plan.faster_blocks else plan.level}"
    if train.micro_batch_size != own.micro_batch_size:
        yield f"train.microBatchSize: {train.micro_batch_size}"


def on_gpus(fit: MemoryFit, gpus: int) -> MemoryFit | None:
    """Fits the same global batch on so many GPUs, with the rest chosen anew. None if they cannot share it."""
    spec = fit.spec
    per_node = min(gpus, _GPUS_OF_A_NODE)
    compute = spec.compute.but(nodes=gpus // per_node, gpus_per_node=per_node, context_parallel=None)
    train = spec.train.but(micro_batch_size=1, recompute="auto", zero=Zero(stage=3))
    try:
        resized = fit_with_degree(
            fit.family, spec.but(compute=compute, train=train), written_train.Zero(), fit.trace
        )
    except CannotShareError:
        return None
    return resized.with_train(train.but(zero=resized.choose_zero(written_train.Zero())))
