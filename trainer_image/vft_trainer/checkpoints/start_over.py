"""Keeps a run that has lost its checkpoints from training again from step 0."""

from vft.common.errors import UserError
from vft.runs import history, paths, record_files
from vft.spec.resolved import Train
from vft.store import Store
from vft_trainer.outputs.exports import intact_export, step_ended_at


def refuse_to_start_over(output: Store, train: Train, fork_step: int) -> None:
    """Raises if a run without checkpoints once had one, since training would overwrite its exports."""
    resumes = (attempt.first_step for attempt in history.load_attempts(output))
    # The newest export proves nothing, since it is written just before its checkpoint.
    exports = record_files.committed(output, paths.EXPORTS)[:-1]
    if step := max([step_ended_at(output), *resumes, *exports, fork_step]):
        raise UserError(
            f"the run has trained for {step} steps or more, but {output.url(paths.CHECKPOINTS)} has no"
            f" checkpoint to continue from; restore one, or {how_to_start_again(output, train)}"
        )


def how_to_start_again(output: Store, train: Train) -> str:
    steps = reversed(record_files.committed(output, paths.EXPORTS))
    folders = (paths.FINAL_EXPORT, *map(paths.export, steps))
    advice = "start a new run with another storage.output"
    if (export := next((folder for folder in folders if intact_export(output, folder)), None)) is None:
        return advice
    if train.mode == "lora":
        return f"{advice} and train.lora.initial: {output.url(export)}"
    return f"{advice} and model.denoiser: {output.url(export)}"
