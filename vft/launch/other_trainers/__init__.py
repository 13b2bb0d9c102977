"""Reads the configuration of musubi-tuner, diffusion-pipe or ai-toolkit as the settings of a job."""

from pathlib import Path

from vft.common.errors import UserError
from vft.launch.other_trainers import ai_toolkit, diffusion_pipe, musubi
from vft.launch.other_trainers.conversion import Conversion
from vft.launch.other_trainers.table import read_table


def convert(file: Path, trigger: str | None) -> Conversion:
    """The file's content tells which trainer it is for. `trigger` replaces any trigger word in it."""
    top = read_table(file)
    if top.has("job") and top.has("config"):
        return ai_toolkit.convert(top, trigger)
    if top.has("directory") or top.has("dataset"):
        return diffusion_pipe.convert(top)
    if top.has("datasets"):
        return musubi.convert(top)
    if top.has("dataset_config"):
        raise UserError(f"{file} has musubi-tuner's training options; give the file in its dataset_config")
    raise UserError(
        f"{file} is none of these: a musubi-tuner TOML with [[datasets]], a diffusion-pipe TOML with"
        " [[directory]] or dataset, an ai-toolkit YAML with job and config"
    )
