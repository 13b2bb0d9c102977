"""The administrator's description of the cluster's hardware, as the chart renders it from its values."""

from typing import Any

from pydantic import ConfigDict, Field

from vft.common.errors import UserError
from vft.common.records import Record
from vft.protocol.pool_defaults import PoolDefaults
from vft.protocol.status import Status
from vft.spec import Spec
from vft.spec.model import Compute
from vft_operator.node_affinity import HOSTNAME_LABEL


class _Settings(Record):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Share(_Settings):
    """A pod's resources, in Kubernetes quantities. It gets more where its model needs more."""

    cpu: str = "1"
    memory: str = "0"
    scratch: str = "0"


class Fabric(_Settings):
    """The network devices and settings, which only train pods get."""

    rdma: bool = False
    resources: dict[str, str] = {}
    """The fabric's resources on a whole node."""
    claim_templates: list[str] = []
    pod_template: dict[str, Any] = {}


class Health(_Settings):
    """What a node must measure, and what becomes of one that is blamed."""

    min_teraflops: float | None = None
    min_gigabytes_per_second: float | None = None
    replace_stragglers: bool = False
    exclusion_hours: float = 24
    max_excluded_nodes: int = 4
    node_label: str = HOSTNAME_LABEL
    """A label with another value on each node, by which pods are kept off one."""


class Limits(Record):
    """What an administrator lets the runs in a pool ask for. A list that is not set allows anything."""

    model_config = ConfigDict(extra="forbid")

    namespaces: list[str] | None = None
    queues: list[str] | None = None
    queue_priorities: list[str] | None = None
    priority_classes: list[str] | None = None
    max_nodes: int | None = None

    def serves(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def check(self, compute: Compute, pool: str, pools_queue: str | None, gpus_per_node: int) -> None:
        """Raises if the run asks for more. With `queues`, a run cannot do without a queue."""
        if self.max_nodes is not None and compute.nodes > self.max_nodes:
            raise UserError(f"compute.nodes is {compute.nodes}, and the pool {pool} allows {self.max_nodes}")
        if self.max_nodes is not None and compute.sample_pods > (
            most := self.max_nodes * max(gpus_per_node, 1)
        ):
            raise UserError(f"compute.samplePods is {compute.sample_pods}, and the pool {pool} allows {most}")
        if self.queues is not None and not (compute.queue or pools_queue):
            raise UserError(f"the pool {pool} needs compute.queue, and allows {_listed(self.queues)}")
        for field, value, allowed in (
            ("queue", None if compute.queue == pools_queue else compute.queue, self.queues),
            ("queuePriority", compute.queue_priority, self.queue_priorities),
            ("priorityClassName", compute.priority_class_name, self.priority_classes),
        ):
            if value and allowed is not None and value not in allowed:
                raise UserError(f"compute.{field} is {value}, and the pool {pool} allows {_listed(allowed)}")


class Pool(_Settings, PoolDefaults):
    image: str | None = None
    limits: Limits = Limits()
    gpu_resource: str = "nvidia.com/gpu"
    gpu_claim_template: str | None = None
    """A ResourceClaimTemplate for one GPU, in place of `gpu_resource`."""
    gpus_per_node: int
    per_gpu: Share = Share()
    queue: str | None = None
    volcano_queue: str | None = None
    placement_timeout_seconds: int = 300
    model_cache: dict[str, Any] | None = None
    fabric: Fabric = Fabric()
    health: Health = Health()
    pod_template: dict[str, Any] = {}


class Scan(Share):
    """The resources of the stages that need no GPU."""

    pod_template: dict[str, Any] = {}


class ObjectName(_Settings):
    namespace: str
    name: str


class NetworkPolicy(_Settings):
    peers: list[dict[str, Any]] = Field(default=[], alias="from")
    """The peers that may read a pod's progress."""


class Config(_Settings):
    trainer_image: str
    image_pull_policy: str | None = None
    image_pull_secrets: list[dict[str, str]] = []
    namespaces: list[str] = []
    default_pool: str
    pools: dict[str, Pool]
    scan: Scan = Scan()
    preview_priority_class: str | None = None
    excluded_nodes: ObjectName | None = None
    """The ConfigMap that lists them. Without one, none is excluded."""
    lease: ObjectName | None = None
    """The Lease by which replicas elect their leader. Without one, there must be only one replica."""
    network_policy: NetworkPolicy | None = None
    """If it is set, each run gets a policy of its own."""
    webhook_url: str | None = Field(default=None, repr=False)

    def pool_name(self, spec: Spec) -> str:
        return spec.compute.pool or self.default_pool

    def for_run(self, spec: Spec, status: Status) -> "Config":
        """A run that names no pool stays in its own when the default changes, until it is edited or retried.

        Its plan, its image and its store are those of that pool.
        """
        if status.pool and status.pool in self.pools and not spec.compute.pool:
            return self.but(default_pool=status.pool)
        return self

    def place(self, spec: Spec, namespace: str) -> tuple[Spec, Pool]:
        """The spec with its pool's defaults filled in, and that pool."""
        name = self.pool_name(spec)
        pools = {known: pool for known, pool in self.pools.items() if pool.limits.serves(namespace)}
        if name not in pools:
            choices = (
                f"this namespace's pools are {', '.join(pools)}" if pools else "this namespace has no pool"
            )
            raise UserError(f"compute.pool is {name}, and {choices}")
        pool = pools[name]
        pool.limits.check(spec.compute, name, pool.queue, pool.gpus_per_node)
        if pool.volcano_queue and (spec.compute.queue or pool.queue):
            raise UserError(f"the pool {name} is scheduled by Volcano, and cannot have a Kueue queue too")
        return pool.placed_on(spec, name, pool.gpus_per_node), pool


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
