"""Makes other weights from an export."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from vft.client.arguments import local_path
from vft.client.trainer.loading import trainer_loaded
from vft.common.errors import UserError
from vft.spec.model import Expert

if TYPE_CHECKING:
    from vft_trainer.commands.merge import MergedModel


def merge(
    lora: Path | str,
    folder: Path | str,
    *,
    base: str | None = None,
    denoiser: str | None = None,
    expert: Expert | None = None,
    strength: float = 1,
    endpoint: str | None = None,
) -> "list[MergedModel]":
    """Adds a LoRA to the weights of its base model, and gives each component that it wrote below `folder`."""
    if not math.isfinite(strength):
        raise UserError(f"the strength is {strength}, and must be a number, such as 1")
    if expert not in (None, *get_args(Expert)):
        raise UserError(f"the expert is {expert!r}, and must be one of {', '.join(get_args(Expert))}")
    lora, folder = local_path(lora), local_path(folder)
    with trainer_loaded():
        from vft_trainer.commands import merge as command

        return command.run(lora, folder, base, expert, strength, endpoint, denoiser)
