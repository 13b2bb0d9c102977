"""What to tell the user of a run that does not fit its GPUs."""

from collections.abc import Callable, Iterator

from vft.common.formatting import size
from vft.spec.resolved import Train
from vft_trainer.cache.scheme import is_tiled, vae_bytes
from vft_trainer.planning.memory_fit import USABLE, ZERO_LAYOUTS, MemoryFit
from vft_trainer.runtime.hardware import allocator_bytes

Changes = dict[str, Callable[[Train], Train]]
"""By the words with which a spec says each."""

_SAME_RESULT: Changes = {
    "train.recompute: auto": lambda train: train.but(recompute="auto"),
    "train.microBatchSize: 1": lambda train: train.but(micro_batch_size=1),
    "train.zero.stage: 3": lambda train: train.but(zero=train.zero.but(stage=3)),
    "train.zero: {stage: 3, offload: all}": lambda train: train.but(zero=ZERO_LAYOUTS[-1]),
}


def changes_to_the_result(train: Train) -> Changes:
    """The settings that would save this run memory, and that it never chooses by itself."""
    changes: Changes = {}
    if train.precision == "fp32":
        changes["train.precision: bf16"] = lambda train: train.but(precision="bf16")
    if train.mode == "lora" and not train.base_precision:
        changes["train.basePrecision: int8"] = lambda train: train.but(base_precision="int8")
    if train.optimizer.name == "adamw":
        changes["train.optimizer.name: adamw8bit"] = lambda train: train.but(
            optimizer=train.optimizer.but(name="adamw8bit")
        )
    return changes


def memory_warning(fit: MemoryFit) -> str | None:
    """For `compute.gpuType`, in training or in encoding."""
    spec = fit.spec
    if not spec.compute.gpus_per_node:
        return None
    card = spec.compute.gpu_type
    warnings = [] if fit.fits(spec.train) else [shortfall(fit, card)]
    vae = fit.family.vae
    untiled = {
        vae_bytes(vae, spec.data, bucket): bucket
        for bucket in spec.data.buckets
        if not is_tiled(vae, spec.data, bucket)
    }
    if (most := max(untiled, default=0)) > allocator_bytes(fit.card_bytes):
        warnings.append(
            f"encoding {untiled[most]} may take {size(most)}, which its {card} lacks;"
            " it would fit with data.vaeTiling: always, which must be set before the run starts"
        )
    return ". Also, ".join(warnings) or None


def shortfall(fit: MemoryFit, card: str) -> str:
    remedies = " or ".join(_remedies(fit)) or "a smaller bucket"
    return (
        f"by estimate each GPU needs {size(fit.memory(fit.spec.train).total)}, and can count on"
        f" {size(USABLE * fit.card_bytes)} of its {card}; it would fit with {remedies}"
    )


def _remedies(fit: MemoryFit) -> Iterator[str]:
    """Each change that would do alone, or else some that would together; and more nodes."""
    train = fit.spec.train
    changes = _SAME_RESULT | changes_to_the_result(train)

    def fits_with(names: list[str]) -> bool:
        changed = train
        for name in names:
            changed = changes[name](changed)
        return fit.with_train(changed).fits(changed)

    alone = [name for name in changes if fits_with([name])]
    yield from alone
    if not alone and fits_with(needed := list(changes)):
        for name in reversed(changes):
            if fits_with(fewer := [need for need in needed if need != name]):
                needed = fewer
        yield f"all of {', '.join(needed)}"
    compute = fit.spec.compute
    more = (compute.nodes * factor for factor in (2, 4, 8))
    if nodes := next((n for n in more if fit.fits(train, n * compute.gpus_per_node)), None):
        yield f"compute.nodes: {nodes}"
