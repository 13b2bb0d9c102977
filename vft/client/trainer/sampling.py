"""Renders prompts with a model on this machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vft.client.arguments import local_path, plain
from vft.client.trainer.loading import explained, trainer_loaded
from vft.spec.rendering import Prompt, Rendering


def sample(
    export: Path | str,
    prompt: str | Mapping[str, Any],
    *,
    rendering: Mapping[str, Any] | None = None,
    file: Path | str | None = None,
    base: str | None = None,
    denoiser: str | None = None,
    endpoint: str | None = None,
) -> Path:
    """Renders a prompt with a fetched export, and gives the file that it wrote.

    The prompt is its text, or has the fields of one of `validation.prompts`. `rendering` has those of
    `validation.rendering`.
    """
    with explained():
        fields = {"text": prompt} if isinstance(prompt, str) else prompt
        valid_prompt = Prompt.model_validate(plain(fields, "prompt"))
        valid_rendering = Rendering.model_validate(plain(rendering or {}, "rendering"))
    with trainer_loaded():
        from vft_trainer.commands import sample as command

        target = local_path(file) if file else None
        return command.run(
            local_path(export), valid_prompt, valid_rendering, target, base, endpoint, denoiser
        )
