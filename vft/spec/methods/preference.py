"""`train.preference`."""

from typing import Annotated

from pydantic import Field

from vft.spec.methods.base import MethodSettings


class Preference(MethodSettings):
    beta: Annotated[float, Field(gt=0, le=100_000)] = 500
    """How closely the model is held to its reference. The higher, the less change settles a pair."""
    preferred_weight: Annotated[float, Field(ge=0, le=100_000)] = 1
    """Multiplies a plain loss on the preferred clip, which keeps the model from getting worse at both."""

    @property
    def measure(self) -> str:
        return f"preferences with a beta of {self.beta:g} and a preferred weight of {self.preferred_weight:g}"
