"""What a step's passes are given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.nn.utils.rnn import pad_sequence

from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft.spec.values import Precision
from vft_trainer.families import Family
from vft_trainer.families.encoders import VisionTextEncoder
from vft_trainer.families.objectives import Noised
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import TARGET, TIMESTEP, Conditions, Inputs
from vft_trainer.runtime.devices import DTYPES


@dataclass(frozen=True)
class View:
    """Noised examples for one forward pass. A method may make several views of an example."""

    inputs: Inputs
    target: torch.Tensor
    levels: list[float]
    """Each example's noise level."""

    @classmethod
    def of_one(cls, noised: Noised, level: float, text: Tensors, conditions: Conditions) -> "View":
        inputs = Inputs(noised.latent, noised.timestep, text, conditions)
        return cls(inputs, noised.target, [level]).with_each(lambda tensor, _: tensor[None])

    @classmethod
    def joined(cls, views: Sequence["View"], *, is_pinned: bool = False) -> "View":
        """Makes a batch of single examples. From pinned memory, a GPU copies without the host waiting."""

        def join(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
            rows = [tensor[0] for tensor in tensors]
            batch = pad_sequence(rows, batch_first=True) if rows[0].dim() else torch.stack(rows)
            return batch.pin_memory() if is_pinned else batch

        def join_by_name(entries: Sequence[Tensors]) -> Tensors:
            return {name: join(entry[name] for entry in entries) for name in entries[0]}

        parts = [view.inputs for view in views]
        inputs = Inputs(
            noisy=join(part.noisy for part in parts),
            timestep=join(part.timestep for part in parts),
            text=join_by_name([part.text for part in parts]),
            conditions={
                role: join_by_name([part.conditions[role] for part in parts]) for role in parts[0].conditions
            },
        )
        return cls(inputs, join(view.target for view in views), [view.levels[0] for view in views])

    def on(self, device: torch.device, precision: Precision) -> "View":
        """The view on the device, and in the run's precision. Targets and timesteps are not rounded."""

        def moved(tensor: torch.Tensor, name: str) -> torch.Tensor:
            tensor = tensor.to(device, non_blocking=True)
            is_rounded = tensor.is_floating_point() and name not in {TARGET, TIMESTEP}
            return tensor.to(DTYPES[precision]) if is_rounded else tensor

        return self.with_each(moved)

    def with_each(self, change: Callable[[torch.Tensor, str], torch.Tensor]) -> "View":
        """The view with every tensor changed. `change` is also given the tensor's name."""

        def changed(tensors: Tensors) -> Tensors:
            return {name: change(tensor, name) for name, tensor in tensors.items()}

        inputs = Inputs(
            noisy=change(self.inputs.noisy, ""),
            timestep=change(self.inputs.timestep, TIMESTEP),
            text=changed(self.inputs.text),
            conditions={role: changed(tensors) for role, tensors in self.inputs.conditions.items()},
        )
        return View(inputs, change(self.target, TARGET), self.levels)


Views = Mapping[str, View]
"""The views of the same examples, by the names that their method gives them."""


@dataclass(frozen=True)
class MicroBatch:
    views: Views
    weights: torch.Tensor
    """The weight of each example's loss."""
    seed: int
    """The seed of any dropout inside the denoiser."""
    bucket: str
    is_padding: bool = False
    """Whether it only keeps a rank in step with the others, and counts for nothing."""


def blank_batch(
    family: Family, spec: ResolvedSpec, bucket: Bucket, size: int, device: torch.device, views: Iterable[str]
) -> MicroBatch:
    """A micro-batch with a blank view under each of these names."""
    blanks = {name: blank_view(family, spec, bucket, size, device) for name in views}
    return MicroBatch(blanks, torch.ones(size, device=device), 0, str(bucket))


def blank_view(family: Family, spec: ResolvedSpec, bucket: Bucket, size: int, device: torch.device) -> View:
    """A view without content, of the largest shapes that this bucket can have."""

    def ones(shapes: Shapes) -> Tensors:
        return {
            name: torch.ones(
                shape, device=device, dtype=torch.bool if name.endswith("mask") else torch.float32
            )
            for name, shape in shapes.items()
        }

    data = spec.data
    task = family.task
    references = [role for role in family.roles if role.is_reference]
    absent = [role for role in references[data.references :] if role.is_optional]
    roles = (role for role in family.roles if not role.joined_to and role not in absent)
    conditions = {role.name: ones(role.encoder.shapes(bucket, data.fps)) for role in roles}
    geometry = family.geometry
    clean = task.clean(geometry.padded(torch.zeros(geometry.latent(bucket), device=device)), conditions)
    noised = task.noised(
        task.completed(conditions, clean), lambda latent: Noised(latent, latent.new_zeros(()), latent)
    )

    tokens = data.text_tokens
    if isinstance(family.text_encoder, VisionTextEncoder):
        tokens += family.text_encoder.picture_tokens(bucket) * len(set(family.shown_roles) - set(absent))
    text = ones(family.text_encoder.shapes(tokens))
    if spec.train.text_encoder:
        text = ones({"mask": (tokens,)}) | {"ids": torch.zeros(tokens, dtype=torch.long, device=device)}

    inputs = Inputs(clean, torch.full((), 500, device=device), text, noised)
    return View(inputs, clean, [0.5] * size).with_each(lambda tensor, _: torch.stack([tensor] * size))
