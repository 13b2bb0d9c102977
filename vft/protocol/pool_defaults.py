"""What a pool in the chart's values gives the runs that use it. The operator and `vft check` share it."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from vft.common.errors import UserError
from vft.common.records import Record
from vft.spec import Spec
from vft.spec.model import AddressingStyle, GpuType
from vft.spec.resolved import overlay, with_gpus
from vft.spec.values import Location, ObjectName, Region, Url


class Price(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    per_gpu_hour: Annotated[float, Field(ge=0, strict=True)]
    currency: str = "USD"


class StorageDefaults(Record):
    """The settings of a run's `storage` that belong to the store, and not to the run."""

    model_config = ConfigDict(extra="forbid")

    endpoint: Url | None = None
    region: Region | None = None
    addressing_style: AddressingStyle | None = None
    secret_name: ObjectName | None = None
    cache: Location | None = None

    def under(self, storage: dict[str, Any]) -> dict[str, Any]:
        """A run's `storage` as it was written, with these defaults for what it leaves unset.

        A run that names another endpoint gets none of them, or the pool's credentials would be sent there.
        """
        endpoint = storage.get("endpoint")
        if endpoint and endpoint.rstrip("/") != (self.endpoint or "").rstrip("/"):
            return storage
        return self.to_dict() | storage


class PoolDefaults(Record):
    gpu_type: GpuType | None = None
    storage: StorageDefaults | None = None
    service_account_name: ObjectName | None = None
    price: Price | None = None

    def applied_to(self, spec: Spec) -> Spec:
        """The spec as if its author had written the pool's defaults into the fields that they left unset."""
        written = spec.as_written()
        if self.storage:
            written["storage"] = self.storage.under(written["storage"])
        compute = {"gpuType": self.gpu_type, "serviceAccountName": self.service_account_name}
        if defaults := {field: value for field, value in compute.items() if value}:
            written = overlay({"compute": defaults}, written)
        return Spec.model_validate(written)

    def placed_on(self, spec: Spec, pool: str, gpus_per_node: int) -> Spec:
        """The spec with the defaults of the pool of that name, whose nodes have so many GPUs."""
        wanted = spec.compute.gpus_per_node
        if wanted and wanted > gpus_per_node:
            raise UserError(f"compute.gpusPerNode is {wanted}, and a node of {pool} has {gpus_per_node}")
        return with_gpus(self.applied_to(spec), gpus_per_node if wanted is None else wanted)
