"""`train.guidedTarget`."""

from typing import Annotated

from pydantic import Field

from vft.spec.methods.base import MethodSettings


class GuidedTarget(MethodSettings):
    scale: Annotated[float, Field(gt=1, le=100)] = 3.5
    """The guidance that is distilled into the base."""
