"""`train.preference`."""

from typing import Annotated

from pydantic import Field

from vft.spec.methods.base import MethodSettings


class Preference(MethodSettings):
    beta: Annotated[float, Field(gt=0, le=100_000)] = 500
    """How closely preference training holds the model to its starting weights. With a higher value, a smaller
    change settles each pair. The default is 500."""
    preferred_weight: Annotated[float, Field(ge=0, le=100_000)] = 1
    """The weight of a plain training loss on the preferred clip, which keeps the model from getting worse at
    both clips of a pair. The default is 1."""

    @property
    def measure(self) -> str:
        return f"preferences with a beta of {self.beta:g} and a preferred weight of {self.preferred_weight:g}"
