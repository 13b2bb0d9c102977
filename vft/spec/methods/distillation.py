"""`train.distillation`."""

from typing import Annotated

from pydantic import Field, StrictInt

from vft.spec.methods.base import MethodSettings


class Distillation(MethodSettings):
    steps: Annotated[StrictInt, Field(ge=1, le=16)] = 4
    """The denoising steps in which the student samples, without guidance."""
