"""What the operator gives the pod that writes a sweep's sweep.json."""

from typing import Any

from pydantic import field_serializer

from vft.protocol.stages import StageRequest
from vft.protocol.sweep_status import SweepStatus
from vft.spec.sweep import SweepSpec


class RecordRequest(StageRequest):
    """Its `spec` is the sweep's template with the pool's defaults, which says where the output is."""

    name: str
    sweep: SweepSpec
    status: SweepStatus

    @field_serializer("sweep")
    def _as_written(self, sweep: SweepSpec) -> dict[str, Any]:
        return sweep.as_written()

    @field_serializer("status")
    def _in_short(self, status: SweepStatus) -> dict[str, Any]:
        """A pod's annotations must stay under 256 KiB."""
        return status.model_dump(mode="json", exclude_defaults=True)
