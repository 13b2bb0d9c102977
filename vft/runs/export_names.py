"""Names that may be shown to anyone, and the names of a LoRA's files when they are named after their run."""

import re
from pathlib import PurePosixPath

from vft.common.errors import UserError
from vft.runs import paths

_MOST_CHARACTERS = 60
"""At three bytes a character, a file's name and its draft's then stay below the usual 255 bytes."""
_SUFFIXES = {
    PurePosixPath(paths.LORA_WEIGHTS).stem: "",
    PurePosixPath(paths.COMFYUI_LORA).stem: "_comfyui",
}
"""What follows the chosen name, by the usual name that it replaces."""


def short_name(location: str) -> str:
    """The last part of a URL or a path, fit for a file's name. It never is a bucket's name."""
    path = re.sub(r"^\w+://[^/]*", "", location)
    return _tidied(PurePosixPath(path).name) or "unnamed"


def step_name(run: str, step: int) -> str:
    """A LoRA that no one run has trained is at step 0, and its name then has no step."""
    ending = f"-step-{step}" if step else ""
    return run[: _MOST_CHARACTERS - len(ending)] + ending


def check_name(name: str) -> None:
    if not name or name != _tidied(name) or name.lower().endswith(".safetensors"):
        raise UserError(
            f"the name is {name!r}, and must be at most {_MOST_CHARACTERS} letters, digits, dots, hyphens and"
            " underscores, with a letter or digit at each end, and without .safetensors"
        )


def named_path(usual: str, name: str) -> str:
    """A file's path in an export of this name. Only the denoisers' LoRAs can be loaded under any name."""
    for stem, suffix in _SUFFIXES.items():
        if usual.startswith(stem):
            return name + suffix + usual.removeprefix(stem)
    return usual


def _tidied(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)[:_MOST_CHARACTERS].strip("._-")
