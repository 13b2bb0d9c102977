"""What one forward pass is given."""

from dataclasses import dataclass

import torch

from vft.spec import Bucket
from vft_trainer.families import Family
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import Inputs


@dataclass(frozen=True)
class MicroBatch:
    inputs: Inputs
    target: torch.Tensor
    weights: torch.Tensor
    """Of each example's loss."""
    seed: int
    """For any dropout inside the denoiser."""
    bucket: str
    levels: list[float]
    """Each example's noise level."""
    is_padding: bool = False
    """Whether it only keeps a rank in step with the others, and counts for nothing."""


def blank_batch(
    family: Family, text_tokens: int, bucket: Bucket, size: int, device: torch.device
) -> MicroBatch:
    """A batch without content, of the largest shapes that this bucket can have."""

    def ones(shapes: Shapes) -> Tensors:
        return {
            name: torch.ones(
                size, *shape, device=device, dtype=torch.bool if name == "mask" else torch.float32
            )
            for name, shape in shapes.items()
        }

    geometry = family.geometry
    latents = torch.stack([geometry.padded(torch.zeros(geometry.latent(bucket), device=device))] * size)
    inputs = Inputs(
        latents,
        torch.full((size,), 500, device=device),
        ones(family.text_encoder.shapes(text_tokens)),
        {role.name: ones(role.encoder.shapes(bucket)) for role in family.roles},
    )
    return MicroBatch(inputs, latents.clone(), torch.ones(size, device=device), 0, str(bucket), [0.5] * size)
