"""Which steps still need their validation samples."""

import contextlib
from fractions import Fraction

from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest, SamplesManifest
from vft.runs.record_files import Damaged
from vft.spec.model import Validation
from vft.store import Missing, Store


def backlog(output: Store, validation: Validation, steps_an_epoch: Fraction) -> list[int]:
    """The steps that lack samples of the current prompts and settings, in order. Step 0 is the base model."""
    if not validation.prompts:
        return []
    final = record_files.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest)
    steps = [0, *record_files.committed(output, paths.EXPORTS)]
    due = (
        step for step in steps if validation.is_due(step, steps_an_epoch) or (final and step == final.step)
    )
    return [step for step in due if not _is_rendered(output, step, validation)]


def _is_rendered(output: Store, step: int, validation: Validation) -> bool:
    with contextlib.suppress(Damaged, Missing):
        found = record_files.load(output, f"{paths.samples(step)}/{paths.MANIFEST}", SamplesManifest)
        prompts = [sample.prompt for sample in found.samples]
        return (prompts, found.rendering) == (validation.prompts, validation.rendering)
    return False
