"""Reads nodes. The operator does without them where it may not, as when it serves only some namespaces."""

from collections.abc import Iterable

from vft_operator.api import Api, Body, ForbiddenError, Kind
from vft_operator.config import Pool

_KARPENTER_LABEL = "karpenter.sh/nodepool"


def pool_nodes(api: Api, pool: Pool) -> dict[str, bool]:
    """The names of the pool's nodes, and for each whether Karpenter made it."""
    selector = pool.pod_template.get("spec", {}).get("nodeSelector", {})
    try:
        nodes = api.list(Kind.NODE, "", labels=",".join(f"{key}={value}" for key, value in selector.items()))
    except ForbiddenError:
        return {}
    is_told_by_gpus = pool.gpus_per_node and not pool.gpu_claim_template
    return {
        node["metadata"]["name"]: _KARPENTER_LABEL in _labels(node)
        for node in nodes
        if not is_told_by_gpus or node["status"].get("capacity", {}).get(pool.gpu_resource, "0") != "0"
    }


def label_values(api: Api, names: Iterable[str], label: str) -> dict[str, str]:
    """The value of a label on each of these nodes that can be read, and has it."""
    nodes = {name: _read(api, name) or {} for name in names}
    return {name: _labels(node)[label] for name, node in nodes.items() if label in _labels(node)}


def is_gone(api: Api, name: str) -> bool:
    return _read(api, name) is None


def _read(api: Api, name: str) -> Body | None:
    """None if there is no such node, and empty if the operator may not know."""
    try:
        return api.get(Kind.NODE, "", name)
    except ForbiddenError:
        return {}


def _labels(node: Body) -> dict[str, str]:
    return dict(node.get("metadata", {}).get("labels", {}))
