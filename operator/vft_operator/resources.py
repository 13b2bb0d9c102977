"""What a pod requests: its share of the pool, or what its model needs if that is more."""

import math

from kubernetes.utils import parse_quantity

from vft.protocol.stage_table import STAGES, gpus_per_pod
from vft.protocol.stages import Needs, Plan, Stage
from vft.spec import Spec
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
    devices = {pool.gpu_resource: str(gpus)} if gpus and not pool.gpu_claim_template else {}
    if has_fabric(stage, spec, pool):
        devices |= {
            name: str(math.ceil(int(count) * gpus / pool.gpus_per_node)) if count.isdigit() else count
            for name, count in pool.fabric.resources.items()
        }
    claims = [{"name": claim["name"]} for claim in resource_claims(stage, spec, pool)]
    return {"requests": requests, "limits": devices} | ({"claims": claims} if claims else {})


def has_fabric(stage: Stage, spec: Spec, pool: Pool) -> bool:
    """A gang on part of one node has no use for it, and leaves its devices to the node's other pods."""
    gpus = gpus_per_pod(stage, spec)
    return stage is Stage.TRAIN and gpus > 0 and (spec.compute.nodes > 1 or gpus == pool.gpus_per_node)


def resource_claims(stage: Stage, spec: Spec, pool: Pool) -> list[Body]:
    """A pod's claims for dynamic resource allocation. A claim for each GPU serves pods of any size."""
    gpus = gpus_per_pod(stage, spec) if pool.gpu_claim_template else 0
    templates = {f"gpu-{number}": pool.gpu_claim_template for number in range(gpus)}
    if has_fabric(stage, spec, pool):
        templates |= {f"fabric-{number}": name for number, name in enumerate(pool.fabric.claim_templates)}
    return [{"name": name, "resourceClaimTemplateName": template} for name, template in templates.items()]


def _mebibytes(size: float) -> str:
    return f"{math.ceil(size / 2**20)}Mi"
