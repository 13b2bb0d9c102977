"""How long a step takes, by calculation. docs/estimates.md gives the method."""

import statistics

from vft.common.records import Record
from vft.spec.resolved import Train
from vft_trainer.engine.memory_trace import MemoryTrace
from vft_trainer.engine.recompute_plan import recomputed_operations
from vft_trainer.planning.efficiency import Efficiency
from vft_trainer.planning.memory_fit import MemoryFit
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.runtime.hardware import GPUS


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
    plan = fit.recompute(train)
    examples = train.global_batch_size * compute.degree // compute.ranks
    passes = examples // train.micro_batch_size

    again = recomputed_operations(model, plan)
    recomputed_share = statistics.fmean(level != "none" for _, level in plan.of_blocks(model))
    peak = gpu.peak_in(train.precision)

    node_link, network = efficiency.node_link * gpu.node_link, efficiency.network * gpu.network
    # A ring uses all of a node's network cards at once, and an all-to-all each GPU's own.
    ring = node_link if compute.nodes == 1 else min(node_link, network * compute.gpus_per_node)
    is_within_a_node = compute.gpus_per_node % compute.degree == 0
    of_an_example = model.exchanged * (2 + recomputed_share) + model.exchanged_without_gradients
    exchanged = examples * of_an_example * (1 - 1 / compute.degree)
    collectives = _zero_traffic(train, model, passes) * (1 - 1 / compute.ranks) / ring
    collectives += exchanged / (node_link if is_within_a_node else network)

    stepped_on_host = 0 if train.zero.offload == "none" else model.updated / compute.ranks
    moved = stepped_on_host * (4 * passes + DTYPES[train.precision].itemsize)
    moved += passes * model.weights_used / compute.ranks if train.zero.offload == "all" else 0
    offloaded = sum(block.inputs for block, level in plan.of_blocks(model) if level == "offload")
    moved += 2 * examples * model.phases * offloaded
    return StepTime(
        arithmetic=examples * (model.training_operations + again) / (efficiency.arithmetic * peak),
        collectives=collectives,
        offload=moved / (efficiency.host_link * gpu.host_link)
        + stepped_on_host / efficiency.host_updates_a_second,
    )


def _zero_traffic(train: Train, model: MemoryTrace, passes: int) -> int:
    """The bytes that a rank sends in a step, in a ring of many. Gradients go in fp32."""
    if train.zero.stage == 3:
        return passes * (model.weights_used + 4 * model.updated)
    reductions = passes if train.zero.stage == 2 else 1
    gathered = DTYPES[train.precision].itemsize * model.updated if train.zero.stage else 0
    return reductions * 8 * model.updated + gathered
