"""Which steps still need their validation samples, or the scores of those."""

from vft.common.prefetch import prefetched
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest, SamplesManifest
from vft.runs.run_record import Run
from vft.runs.scores import is_scored
from vft.store import Store
from vft_trainer.outputs.sample_grid import cells_of
from vft_trainer.outputs.step_samples import StepSamples

_READS_AT_ONCE = 16


def to_render(output: Store, run: Run) -> list[tuple[StepSamples, ExportManifest | None]]:
    """The steps whose manifest does not list today's grid, in order, each with its export but step 0."""
    validation = run.spec.validation
    if not validation.prompts:
        return []
    final = record_files.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest)
    exports: dict[int, ExportManifest | None] = {0: None}
    sampled = set(output.folders(paths.SAMPLES))
    for step in record_files.committed(output, paths.EXPORTS):
        is_due = validation.is_due(step, run.steps_an_epoch) or (final and step == final.step)
        is_due = is_due or paths.samples(step) in sampled  # It was due once, and is still a candidate.
        key = f"{paths.export(step)}/{paths.MANIFEST}"
        if is_due and (export := record_files.find_intact(output, key, ExportManifest)):
            exports[step] = export
    grids = (
        (StepSamples(output, step, cells_of(run, export), run.rendering_at(step)), export)
        for step, export in exports.items()
    )
    return [(samples, export) for samples, export in grids if not samples.is_committed()]


def to_score(output: Store, run: Run) -> list[int]:
    """The steps that can be scored now. Scores compare with the base model's samples, so those come first."""
    unrendered = _unrendered(output, run)
    return [] if 0 in unrendered else sorted(_unscored(output, run) - unrendered)


def backlog(output: Store, run: Run) -> list[int]:
    """The steps that are not ready to be judged, in order."""
    # Read in this order, a step that a pod commits meanwhile is in one of the two.
    return sorted(_unrendered(output, run) | _unscored(output, run))


def judged_manifests(output: Store, run: Run) -> list[SamplesManifest]:
    """The manifests of the steps that were rendered with today's settings, in order."""
    validation = run.spec.validation

    def load(step: int) -> SamplesManifest | None:
        found = record_files.find_intact(output, f"{paths.samples(step)}/{paths.MANIFEST}", SamplesManifest)
        settings = run.rendering_at(step).pipeline_settings
        return found if found and found.rendering.pipeline_settings == settings else None

    steps = record_files.committed(output, paths.SAMPLES) if validation.prompts else []
    return list(filter(None, prefetched(load, steps, ahead=_READS_AT_ONCE)))


def _unrendered(output: Store, run: Run) -> set[int]:
    return {samples.step for samples, _ in to_render(output, run)}


def _unscored(output: Store, run: Run) -> set[int]:
    return {
        manifest.step for manifest in judged_manifests(output, run) if not is_scored(output, run, manifest)
    }
