"""The administrator's description of the cluster's hardware, as the chart renders it from its values."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from vft.errors import UserError
from vft.records import Record
from vft.spec import Spec
from vft.spec.resolved import with_gpus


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
    pod_template: dict[str, Any] = {}


class Health(_Settings):
    """What a node must measure, and what becomes of one that is blamed."""

    min_teraflops: float | None = None
    min_gigabytes_per_second: float | None = None
    replace_stragglers: bool = False
    exclusion_hours: float = 24
    max_excluded_nodes: int = 4


class Pool(_Settings):
    gpu_resource: str = "nvidia.com/gpu"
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


class Config(_Settings):
    trainer_image: str
    image_pull_secrets: list[dict[str, str]] = []
    namespaces: list[str] = []
    default_pool: str
    pools: dict[str, Pool]
    scan: Scan = Scan()
    preview_priority_class: str | None = None
    excluded_nodes: ObjectName | None = None
    """The ConfigMap that lists them. Without one, none is excluded."""

    @classmethod
    def load(cls, path: Path) -> "Config":
        return cls.model_validate_json(path.read_bytes())

    def pool_name(self, spec: Spec) -> str:
        return spec.compute.pool or self.default_pool

    def place(self, spec: Spec) -> tuple[Spec, Pool]:
        """The spec with its GPUs a node filled in, and its pool."""
        name = self.pool_name(spec)
        if name not in self.pools:
            raise UserError(f"compute.pool is {name}, and this cluster's pools are {', '.join(self.pools)}")
        pool = self.pools[name]
        if pool.volcano_queue and (spec.compute.queue or pool.queue):
            raise UserError(f"the pool {name} is scheduled by Volcano, and cannot have a Kueue queue too")
        wanted = spec.compute.gpus_per_node
        if wanted and wanted > pool.gpus_per_node:
            raise UserError(f"compute.gpusPerNode is {wanted}, and a node of {name} has {pool.gpus_per_node}")
        return with_gpus(spec, pool.gpus_per_node if wanted is None else wanted), pool
