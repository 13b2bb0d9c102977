"""How long a step takes, by calculation. docs/estimates.md gives the method."""

from dataclasses import dataclass

from vft.records import Record
from vft.spec.resolved import Train
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.runtime.hardware import GPUS


@dataclass(frozen=True)
class Efficiency:
    """What is reached of the data sheets' figures."""

    arithmetic: float
    links: float
    host_updates_a_second: float
    """The parameters that one rank's CPU cores step."""


AT_BEST = Efficiency(0.55, 0.8, 1e9)
AT_WORST = Efficiency(0.25, 0.4, 0.25e9)


class StepTime(Record):
    """In seconds. Nothing is taken to overlap."""

    arithmetic: float
    collectives: float
    offload: float

    @property
    def total(self) -> float:
        return self.arithmetic + self.collectives + self.offload


def step_time(fit: MemoryFit, efficiency: Efficiency) -> StepTime:
    """That of a step on the largest bucket."""
    train = fit.spec.train
    compute = fit.spec.compute
    model = fit.model
    gpu = GPUS[compute.gpu_type]
    level = fit.recompute(train)
    examples = train.global_batch_size * compute.degree // compute.ranks
    passes = examples // train.micro_batch_size

    again = {"none": 0, "exceptAttention": model.other_operations}.get(level, model.forward_operations)
    peak = gpu.peak_in(train.precision)

    # A ring uses all of a node's network cards at once, and an all-to-all each GPU's own.
    ring = gpu.node_link if compute.nodes == 1 else min(gpu.node_link, gpu.network * compute.gpus_per_node)
    is_within_a_node = compute.gpus_per_node % compute.degree == 0
    exchanged = examples * model.exchanged * (2 if level == "none" else 3) * (1 - 1 / compute.degree)
    collectives = _zero_traffic(train, model.weights, model.trained, passes) * (1 - 1 / compute.ranks) / ring
    collectives += exchanged / (gpu.node_link if is_within_a_node else gpu.network)

    stepped_on_host = 0 if train.zero.offload == "none" else model.trained / compute.ranks
    moved = stepped_on_host * (4 * passes + DTYPES[train.precision].itemsize)
    moved += 2 * passes * model.weights / compute.ranks if train.zero.offload == "all" else 0
    moved += 2 * examples * model.block_inputs if level == "offload" else 0
    return StepTime(
        arithmetic=examples * (model.training_operations + again) / (efficiency.arithmetic * peak),
        collectives=collectives / efficiency.links,
        offload=moved / (efficiency.links * gpu.host_link)
        + stepped_on_host / efficiency.host_updates_a_second,
    )


def _zero_traffic(train: Train, weights: int, trained: int, passes: int) -> int:
    """The bytes that a rank sends in a step, in a ring of many. Gradients go in fp32."""
    if train.zero.stage == 3:
        return passes * (2 * weights + 4 * trained)
    reductions = passes if train.zero.stage == 2 else 1
    updated = DTYPES[train.precision].itemsize * trained if train.zero.stage else 0
    return reductions * 8 * trained + updated
