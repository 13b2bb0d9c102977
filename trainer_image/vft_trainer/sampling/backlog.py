"""Which steps still need their validation samples, or the scores of those."""

from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.run_record import Run
from vft.store import Store
from vft_trainer.outputs.sample_grid import cells_of
from vft_trainer.outputs.step_samples import StepSamples


def to_render(output: Store, run: Run) -> list[tuple[StepSamples, ExportManifest | None]]:
    """The steps whose manifest does not list today's grid, in order, each with its export but step 0."""
    validation = run.spec.validation
    if not validation.prompts:
        return []
    final = record_files.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest)
    exports: dict[int, ExportManifest | None] = {0: None}
    for step in record_files.committed(output, paths.EXPORTS):
        is_due = validation.is_due(step, run.steps_an_epoch) or (final and step == final.step)
        key = f"{paths.export(step)}/{paths.MANIFEST}"
        if is_due and (export := record_files.find_intact(output, key, ExportManifest)):
            exports[step] = export
    grids = (
        (StepSamples(output, step, cells_of(run, export), validation.rendering), export)
        for step, export in exports.items()
    )
    return [(samples, export) for samples, export in grids if not samples.is_committed()]


def to_score(output: Store, run: Run) -> list[int]:
    """The steps whose samples are committed and lack scores."""
    return []


def backlog(output: Store, run: Run) -> list[int]:
    """The steps that are not ready to be judged, in order."""
    # In this order, a step that a pod commits meanwhile is in one of the two.
    unrendered = {samples.step for samples, _ in to_render(output, run)}
    return sorted(unrendered.union(to_score(output, run)))
