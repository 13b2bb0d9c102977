"""Reads the pool of a job from the chart's values, so that `vft check` sees the job as the operator will."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from vft.common.errors import UserError, describe
from vft.protocol.pool_defaults import PoolDefaults
from vft.spec import Spec
from vft.spec.yaml_file import all_documents

_REMEDY = "--values takes what `helm get values RELEASE --all` prints"


class ChartPool(PoolDefaults):
    name: str
    gpus_per_node: Annotated[int, Field(ge=0)]

    def place(self, spec: Spec) -> Spec:
        """The spec with the pool's defaults, its GPUs a node among them."""
        return self.placed_on(spec, self.name, self.gpus_per_node)


def pool_of(spec: Spec, values_file: Path) -> ChartPool:
    """Helm's heading, `COMPUTED VALUES:`, reads as one more key, and is passed over with the other keys."""
    documents = (_without_blanks(document) for document in all_documents(values_file))
    found = [values for values in documents if isinstance(values, dict) and "pools" in values]
    if len(found) != 1 or not isinstance(pools := found[0]["pools"], dict):
        raise UserError(f"{values_file} does not have one table of pools; {_REMEDY}")
    if not (name := str(spec.compute.pool or found[0].get("defaultPool", ""))):
        raise UserError(f"the job has no compute.pool, and {values_file} has no defaultPool; {_REMEDY}")
    if not isinstance(pool := pools.get(name), dict):
        raise UserError(f"the job's pool is {name}, and those in {values_file} are {', '.join(pools)}")
    if isinstance(pool.get("price"), dict) and pool["price"].keys() <= {"currency"}:
        del pool["price"]
    try:
        return ChartPool.model_validate(pool | {"name": name})
    except ValidationError as error:
        raise UserError(f"{values_file}: {describe(error, root=f'pools.{name}')}; {_REMEDY}") from error


def _without_blanks(values: Any) -> Any:
    """In a chart's values, null and empty text both mean unset."""
    if not isinstance(values, dict):
        return values
    return {str(key): _without_blanks(value) for key, value in values.items() if value not in (None, "")}
