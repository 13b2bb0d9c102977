"""The files to which `vft sample` writes."""

import os
from collections.abc import Sequence
from pathlib import Path

from vft.common.errors import UserError
from vft.spec import Bucket
from vft.spec.rendering import Prompt
from vft_trainer.decoding import marks
from vft_trainer.sampling.files import extension_for


def sample_files(grid: Sequence[Sequence[Prompt]], file: Path | None, usual: Bucket) -> list[list[Path]]:
    """A file for each variant of each prompt, named after `file` and what sets the variant apart.

    Raises unless they can all be written.
    """
    extensions = [extension_for(variants[0].bucket(usual).frames) for variants in grid]
    file = file or Path(f"sample{extensions[0]}")
    if file.suffix.lower() not in extensions or not file.parent.is_dir():
        raise UserError(f"--file must end in {extensions[0]}, and be in a folder that exists")
    if not os.access(file.parent, os.W_OK | os.X_OK):
        raise UserError(f"cannot write to {file.parent.absolute()}; name a file elsewhere with --file")
    has_seeds = any(len({variant.seed for variant in variants}) > 1 for variants in grid)
    has_strengths = any(len({variant.strength for variant in variants}) > 1 for variants in grid)

    def name(index: int, variant: Prompt) -> Path:
        number = f"-{index + 1:0{len(str(len(grid)))}d}" if len(grid) > 1 else ""
        seed = f"-seed-{variant.seed}" if has_seeds else ""
        strength = f"-strength-{variant.strength}".removesuffix(".0") if has_strengths else ""
        extension = file.suffix if file.suffix.lower() == extensions[index] else extensions[index]
        return file.with_name(file.stem + number + seed + strength + extension)

    files = [[name(index, variant) for variant in variants] for index, variants in enumerate(grid)]
    for of_one_prompt in files:
        for target in of_one_prompt:
            refuse_to_overwrite(target)
    return files


def refuse_to_overwrite(file: Path) -> None:
    """Raises if anything but an earlier sample is there."""
    if (
        file.is_symlink()
        or (file.exists() and not file.is_file())
        or marks.is_someone_elses(file, marks.SAMPLE)
    ):
        raise UserError(f"{file} exists and is not one of our samples; move it, or name another with --file")
