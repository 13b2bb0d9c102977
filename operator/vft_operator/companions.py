"""Builds the objects that a run's Jobs need beside them."""

from kubernetes.utils import parse_quantity

from vft.protocol import names
from vft_operator.api import Body
from vft_operator.config import NetworkPolicy
from vft_operator.merge import merge
from vft_operator.render import owned_metadata


def render_service(job: Body, owner: Body) -> Body:
    """The headless Service that gives a gang's pods their names."""
    name = job["metadata"]["name"]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned_metadata(name, job["spec"]["template"]["metadata"]["labels"], owner=owner),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {names.JOB_NAME_LABEL: name},
        },
    }


def render_pod_group(job: Body, queue: str, owner: Body, *, least: int | None = None) -> Body:
    """Has Volcano place all of a gang's pods or none, or at `least` so many.

    Without `minResources`, Volcano would skip every check of the queue.
    """
    template = job["spec"]["template"]
    members = least or job["spec"]["completions"]
    totals: dict[str, int] = {}
    for container in template["spec"]["containers"]:
        resources = container.get("resources", {})
        for name, quantity in (resources.get("limits", {}) | resources.get("requests", {})).items():
            totals[name] = totals.get(name, 0) + round(1000 * members * parse_quantity(quantity))
    spec = {
        "minMember": members,
        "minResources": {
            name: f"{total}m" if total % 1000 else str(total // 1000) for name, total in totals.items()
        },
        "queue": queue,
    }
    return {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": owned_metadata(job["metadata"]["name"], template["metadata"]["labels"], owner=owner),
        "spec": merge(spec, {"priorityClassName": template["spec"].get("priorityClassName")}),
    }


def render_network_policy(run: Body, policy: NetworkPolicy) -> Body:
    """Lets only the run's own gang reach its pods, and the policy's peers read their progress."""
    name = run["metadata"]["name"]
    own_pods = {names.RUN_LABEL: name}
    rules: list[Body] = [
        {"from": [{"podSelector": {"matchLabels": own_pods | {names.STAGE_LABEL: "train"}}}]}
    ]
    if policy.peers:  # An empty list would admit everyone.
        rules.append({"from": policy.peers, "ports": [{"port": "progress", "protocol": "TCP"}]})
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        # With a part of the UID, so that it can never be a policy of the user's own.
        "metadata": owned_metadata(f"{name}-{run['metadata']['uid'][:8]}", own_pods, owner=run),
        "spec": {"podSelector": {"matchLabels": own_pods}, "policyTypes": ["Ingress"], "ingress": rules},
    }
