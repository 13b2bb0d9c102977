"""Whether the cluster's CRD is one that this operator can work with. Helm never upgrades it."""

from collections.abc import Iterator

from vft.protocol import names
from vft.protocol.crd import structural_schema
from vft.protocol.status import Status
from vft_operator.api import Api, Body

_REMEDY = "run: kubectl apply --server-side --force-conflicts -f crds/"


def crd_problem(api: Api) -> str | None:
    """Why the CRD cannot be used, if so.

    kopf would never notice a CRD that comes later, and an older one refuses every status.
    """
    schemas = (api.openapi() or {}).get("components", {}).get("schemas", {})
    served = next((child for name, child in schemas.items() if name.endswith(f".{names.KIND}")), None)
    if served is None:
        return f"the cluster has no CRD for {names.KIND}; {_REMEDY}"
    known = set(_fields(served.get("properties", {}).get("status", {}), "status"))
    if lacking := [field for field in _fields(structural_schema(Status), "status") if field not in known]:
        return f"the CRD for {names.KIND} is older than the operator, and lacks {lacking[0]}; {_REMEDY}"
    return None


def _fields(schema: Body, path: str) -> Iterator[str]:
    yield path
    for name, inner in schema.get("items", schema).get("properties", {}).items():
        yield from _fields(inner, f"{path}.{name}")
