"""Whether the cluster's CRD is one that this operator can work with. Helm never upgrades it."""

from collections.abc import Iterator

from pydantic import BaseModel

from vft.protocol import names
from vft.protocol.crd import structural_schema
from vft.protocol.status import Status
from vft.protocol.sweep_status import SweepStatus
from vft_operator.api import Api, ApiError, Body, ForbiddenError, Kind

_REMEDY = "run: kubectl apply --server-side --force-conflicts -f crds/"


def crd_problem(api: Api, kind: str = names.KIND, status: type[BaseModel] = Status) -> str | None:
    """Why the CRD cannot be used, if so.

    kopf would never notice a CRD that comes later, and an older one refuses every status.
    """
    schemas = (api.openapi() or {}).get("components", {}).get("schemas", {})
    served = next((child for name, child in schemas.items() if name.endswith(f".{kind}")), None)
    if served is None:
        return f"the cluster has no CRD for {kind}; {_REMEDY}"
    known = set(_fields(served.get("properties", {}).get("status", {}), "status"))
    if lacking := [field for field in _fields(structural_schema(status), "status") if field not in known]:
        return f"the CRD for {kind} is older than the operator, and lacks {lacking[0]}; {_REMEDY}"
    return None


def sweep_problem(api: Api, namespaces: list[str]) -> str | None:
    """Why sweeps cannot be served, if so. Runs need neither their CRD nor the rights to them."""
    try:
        for namespace in namespaces or [""]:
            api.list(Kind.SWEEP, namespace, fields="metadata.name=-")
    except ForbiddenError as error:
        return str(error)
    except ApiError:
        pass  # The request was allowed. A CRD that has just been made may not be listed yet.
    return crd_problem(api, names.SWEEP_KIND, SweepStatus)


def _fields(schema: Body, path: str) -> Iterator[str]:
    yield path
    for name, inner in schema.get("items", schema).get("properties", {}).items():
        yield from _fields(inner, f"{path}.{name}")
