"""What a pod requests: its share of the pool, or what its model needs if that is more."""

import math

from kubernetes.utils import parse_quantity

from vft.spec import Spec
from vft.stage_table import STAGES, gpus_per_pod
from vft.stages import Needs, Plan, Stage
from vft_operator.api import Body
from vft_operator.config import Config, Pool, Share


def resources(stage: Stage, spec: Spec, plan: Plan, pool: Pool, config: Config) -> Body:
    gpus = gpus_per_pod(stage, spec)
    share: Share = pool.per_gpu if STAGES[stage].gpus else config.scan
    needs = STAGES[stage].needs(plan) or Needs()
    shares = max(gpus, 1)
    requests = {
        "cpu": f"{math.ceil(parse_quantity(share.cpu) * shares * 1000)}m",
        "memory": _mebibytes(max(parse_quantity(share.memory) * shares, needs.memory_bytes)),
        "ephemeral-storage": _mebibytes(max(parse_quantity(share.scratch) * shares, needs.scratch_bytes)),
    }
    # Only devices are limited: a low estimate of memory or disk should not end a run on a node with room.
    devices = {pool.gpu_resource: str(gpus)} if gpus else {}
    if gpus and stage is Stage.TRAIN:
        devices |= pool.fabric.resources
    return {"requests": requests, "limits": devices}


def _mebibytes(size: float) -> str:
    return f"{math.ceil(size / 2**20)}Mi"
