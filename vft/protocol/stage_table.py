"""The stages in their order, with what each needs. The operator and `vft run` both follow this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from vft.protocol.stages import Needs, Plan, Stage
from vft.protocol.status import Phase
from vft.spec import Spec


@dataclass(frozen=True)
class StageDefinition:
    phase: Phase
    activity: str
    """The status's message while the stage runs."""
    is_due: Callable[[Plan, Stage], bool]
    """Whether the run needs the stage, given the plan and the stage that has just ended."""
    pods: Callable[[Spec, Plan], int] = lambda spec, plan: 1
    gpus: Literal["one", "node"] | None = None
    """What each pod takes: one GPU, or `compute.gpusPerNode` of them."""
    needs: Callable[[Plan], Needs | None] = lambda plan: None
    skip_warning: str | None = None
    """Set if the run goes on when the stage fails for good."""
    has_independent_pods: bool = False
    """Whether each has its own share of the work, and saves it as it goes."""
    then: Stage | None = None
    """The stage that follows, if it is an earlier one."""


STAGES = {
    Stage.SCAN: StageDefinition(
        Phase.SCANNING,
        "Checking the storage, the model and the clips",
        is_due=lambda plan, last: True,
    ),
    Stage.ANALYZE: StageDefinition(
        Phase.ANALYZING,
        "Finding shots and measuring the footage",
        is_due=lambda plan, last: plan.analyze_pods > 0,
        pods=lambda spec, plan: plan.analyze_pods,
        has_independent_pods=True,
        then=Stage.SCAN,
    ),
    Stage.CAPTION: StageDefinition(
        Phase.CAPTIONING,
        "Writing the captions that are missing",
        is_due=lambda plan, last: plan.caption_pods > 0,
        pods=lambda spec, plan: plan.caption_pods,
        gpus="one",
        needs=lambda plan: plan.caption,
        has_independent_pods=True,
        then=Stage.SCAN,
    ),
    Stage.ENCODE: StageDefinition(
        Phase.ENCODING,
        "Encoding what the cache lacks",
        is_due=lambda plan, last: plan.encode_pods > 0,
        pods=lambda spec, plan: plan.encode_pods,
        gpus="one",
        needs=lambda plan: plan.encode,
        has_independent_pods=True,
    ),
    Stage.SEAL: StageDefinition(
        Phase.ENCODING,
        "Sealing the list of examples",
        is_due=lambda plan, last: last is Stage.ENCODE,  # A scan that finds nothing to encode seals it.
    ),
    Stage.TRAIN: StageDefinition(
        Phase.TRAINING,
        "Training",
        is_due=lambda plan, last: not plan.trained,
        pods=lambda spec, plan: spec.compute.nodes,
        gpus="node",
        needs=lambda plan: plan.train,
    ),
    Stage.SAMPLE: StageDefinition(
        Phase.SAMPLING,
        "Rendering samples; the weights are exported",
        is_due=lambda plan, last: plan.sample is not None,
        pods=lambda spec, plan: plan.sample_pods,
        gpus="one",
        needs=lambda plan: plan.sample,
        has_independent_pods=True,
        skip_warning="the samples were not rendered",
    ),
    Stage.FINISH: StageDefinition(
        Phase.SAMPLING,
        "Writing the report",
        is_due=lambda plan, last: last is Stage.SAMPLE,  # With nothing to render, the gang writes it.
    ),
}


def stage_after(last: Stage, plan: Plan) -> Stage | None:
    """The next stage that is due, or None if the run is complete or has paused."""
    if earlier := STAGES[last].then:
        return earlier
    order = list(STAGES)
    later = [] if plan.complete or plan.paused_at else order[order.index(last) + 1 :]
    return next((stage for stage in later if STAGES[stage].is_due(plan, last)), None)


def gpus_per_pod(stage: Stage, spec: Spec) -> int:
    node = spec.compute.gpus_per_node or 0
    return {"node": node, "one": min(node, 1), None: 0}[STAGES[stage].gpus]
