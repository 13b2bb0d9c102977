"""Keeps pods off bad nodes."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vft.protocol import names
from vft_operator.api import Body

HOSTNAME_LABEL = "kubernetes.io/hostname"

_LONGEST_LABEL_VALUE = 63
_SECONDS_ON_A_SILENT_NODE = 60


@dataclass(frozen=True)
class NodeLabel:
    """A label that has another value on each node."""

    key: str = HOSTNAME_LABEL
    values: Mapping[str, str] = field(default_factory=dict)
    """By the name of the node, where it is known."""

    def value_of(self, node: str) -> str | None:
        is_its_name = self.key == HOSTNAME_LABEL and len(node) <= _LONGEST_LABEL_VALUE
        return self.values.get(node) or (node if is_its_name else None)


def leave_silent_nodes_soon(pod: Body) -> None:
    """Adds tolerations after the pool's template, whose own list would replace them. The default is 300 s."""
    tolerations = list(pod.get("tolerations", []))
    for taint in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if all(toleration.get("key") != taint for toleration in tolerations):
            brief = {
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": _SECONDS_ON_A_SILENT_NODE,
            }
            tolerations.append({"key": taint, **brief})
    pod["tolerations"] = tolerations


def avoid_nodes(pod: Body, *, suspects: Sequence[str], barred: Sequence[str], label: NodeLabel) -> None:
    """Has the pod prefer other nodes to the `suspects`, and never take a `barred` one."""
    if not (suspects or barred):
        return
    affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    if suspects:
        key = "preferredDuringSchedulingIgnoredDuringExecution"
        preference = {"matchFields": [_not_named(node) for node in suspects]}
        affinity[key] = [*affinity.get(key, []), {"weight": 100, "preference": preference}]
    if barred:  # Kueue's topology-aware scheduling heeds only what is required. Any one term admits a node.
        required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        required["nodeSelectorTerms"] = [
            _without(term, barred, label) for term in required.get("nodeSelectorTerms", [{}])
        ]


def affinity_patch(waiting: Body, wanted: Body) -> Body:
    """The patch that gives a suspended Job the affinity of the one that would be made now.

    Kueue copies a Job's template into its Workload again only if the tolerations or containers differ. So a
    toleration of no real taint carries a digest of the affinity.
    """
    affinity = wanted["spec"]["template"]["spec"].get("affinity", {}).get("nodeAffinity", {})
    digest = hashlib.sha256(json.dumps(affinity, sort_keys=True).encode()).hexdigest()[:16]
    pod = waiting["spec"]["template"]["spec"]
    tolerations = [
        item for item in pod.get("tolerations", []) if item.get("key") != names.AFFINITY_TOLERATION
    ]
    tolerations.append({"key": names.AFFINITY_TOLERATION, "operator": "Equal", "value": digest})
    removed = dict.fromkeys(pod.get("affinity", {}).get("nodeAffinity", {}))
    barred = wanted["metadata"]["annotations"][names.EXCLUDED_ANNOTATION]
    return {
        "metadata": {"annotations": {names.EXCLUDED_ANNOTATION: barred}},
        "spec": {
            "template": {
                "spec": {"affinity": {"nodeAffinity": removed | affinity}, "tolerations": tolerations}
            }
        },
    }


def _without(term: Body, nodes: Sequence[str], label: NodeLabel) -> Body:
    """Names nodes by their label where it can, because Karpenter provisions nothing for `matchFields`."""
    term = dict(term)
    if values := [value for node in nodes if (value := label.value_of(node))]:
        requirement = {"key": label.key, "operator": "NotIn", "values": values}
        term["matchExpressions"] = [*term.get("matchExpressions", []), requirement]
    if others := [_not_named(node) for node in nodes if not label.value_of(node)]:
        term["matchFields"] = [*term.get("matchFields", []), *others]
    return term


def _not_named(node: str) -> Body:
    return {"key": "metadata.name", "operator": "NotIn", "values": [node]}
