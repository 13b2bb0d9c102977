"""What an administrator lets the runs in a pool ask for."""

from pydantic import ConfigDict

from vft.common.errors import UserError
from vft.common.records import Record
from vft.spec.model import Compute


class Limits(Record):
    """A list that is not set allows anything."""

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


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
