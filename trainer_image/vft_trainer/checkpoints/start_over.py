"""Keeps a run that has lost its checkpoints from training again from step 0."""

from vft import history, paths, runfiles
from vft.errors import UserError
from vft.manifests import ExportManifest
from vft.runfiles import Result, Run
from vft.store import Store
from vft_trainer.outputs.exports import intact_export


def refuse_to_start_over(output: Store, run: Run) -> None:
    """Raises if a run without checkpoints once had one, since training would overwrite its exports."""
    final = runfiles.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest)
    ends = (each.step for each in (final, runfiles.find_intact(output, paths.RESULT, Result)) if each)
    resumes = (attempt.first_step for attempt in history.load_attempts(output))
    # The newest export proves nothing, since it is written just before its checkpoint.
    exports = runfiles.committed(output, paths.EXPORTS)[:-1]
    if step := max([*ends, *resumes, *exports, run.fork_step]):
        raise UserError(
            f"the run has trained for {step} steps or more, but {output.url(paths.CHECKPOINTS)} has no"
            f" checkpoint to continue from; restore one, or {how_to_start_again(output, run)}"
        )


def how_to_start_again(output: Store, run: Run) -> str:
    steps = reversed(runfiles.committed(output, paths.EXPORTS))
    folders = (paths.FINAL_EXPORT, *map(paths.export, steps))
    advice = "start a new run with another storage.output"
    if (export := next((each for each in folders if intact_export(output, each)), None)) is None:
        return advice
    if run.spec.train.mode == "lora":
        return f"{advice} and train.lora.initial: {output.url(export)}"
    return f"{advice} and model.denoiser: {output.url(export)}"
