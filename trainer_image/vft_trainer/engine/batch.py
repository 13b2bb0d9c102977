"""What one forward pass is given."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft_trainer.families import Family
from vft_trainer.families.encoders import VisionTextEncoder
from vft_trainer.families.objectives import Noised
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
    expert: int = 0
    """Which of the run's denoisers it is for."""


def blank_batch(
    family: Family, spec: ResolvedSpec, bucket: Bucket, size: int, device: torch.device
) -> MicroBatch:
    """A batch without content, of the largest shapes that this bucket can have."""

    def ones(shapes: Shapes) -> Tensors:
        return {
            name: torch.ones(
                shape, device=device, dtype=torch.bool if name.endswith("mask") else torch.float32
            )
            for name, shape in shapes.items()
        }

    def batched(tensors: Mapping[str, torch.Tensor]) -> Tensors:
        return {name: torch.stack([tensor] * size) for name, tensor in tensors.items()}

    data = spec.data
    task = family.task
    references = [role for role in family.roles if role.is_reference]
    absent = [role for role in references[data.references :] if role.is_optional]
    roles = (role for role in family.roles if not role.joined_to and role not in absent)
    conditions = {role.name: ones(role.encoder.shapes(bucket, data.fps)) for role in roles}
    geometry = family.geometry
    clean = task.clean(geometry.padded(torch.zeros(geometry.latent(bucket), device=device)), conditions)
    noised = task.noised(
        task.completed(conditions, clean), lambda each: Noised(each, each.new_zeros(()), each)
    )

    tokens = data.text_tokens
    if isinstance(family.text_encoder, VisionTextEncoder):
        tokens += family.text_encoder.picture_tokens(bucket) * (len(references) - len(absent))
    text = ones(family.text_encoder.shapes(tokens))
    if spec.train.text_encoder:
        text = ones({"mask": (tokens,)}) | {"ids": torch.zeros(tokens, dtype=torch.long, device=device)}

    latents = torch.stack([clean] * size)
    timestep = torch.full((size,), 500, device=device)
    inputs = Inputs(latents, timestep, batched(text), {role: batched(each) for role, each in noised.items()})
    return MicroBatch(inputs, latents.clone(), torch.ones(size, device=device), 0, str(bucket), [0.5] * size)
