"""How a base model is sampled that is distilled, and so are the exports of a run that keeps it so."""

from vft.common.records import Record
from vft.spec.rendering import Rendering


class DistilledBase(Record):
    """A model that is sampled without guidance, and perhaps in a few steps of its own."""

    sigmas: list[float] | None = None
    """The noise levels of its Euler steps, from 1 down. Unset if it has the stock pipeline's steps."""
    omitted_adjustments: list[str] = []
    """The names of the family's adjustments to the stock pipeline that are only for undistilled weights."""

    def completed(self, asked: Rendering) -> Rendering:
        """The rendering with the model's own guidance and steps, where it asks for no others."""
        has_other_steps = asked.sigmas or asked.shift or asked.steps not in {None, len(self.sigmas or ())}
        return asked.but(
            guidance_scale=asked.guidance_scale or 1, sigmas=asked.sigmas if has_other_steps else self.sigmas
        )
