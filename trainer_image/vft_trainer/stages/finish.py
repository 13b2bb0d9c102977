"""Writes a trained run's last files. It needs only the output, so a failed sampler cannot prevent it."""

from vft import history, layout, runfiles
from vft.history import StepMetrics
from vft.report.page import Reporter
from vft.runfiles import CheckpointManifest, Damaged, ExportManifest, Result, Tally
from vft.store import Missing, Store
from vft_trainer.checkpoints.shelf import committed_steps, prune
from vft_trainer.pod import Pod
from vft_trainer.tracking.dashboards import Dashboards


def run(pod: Pod) -> None:
    # Exports that were kept for samples can go now.
    prune(pod.output, pod.run.spec, newest=max(committed_steps(pod.output), default=0))
    dashboards = Dashboards(pod.run, pod.output, pod.scratch)
    result = wrap_up(pod.output)
    with pod.waiting():
        dashboards.update(history.load_metrics(pod.output))
        dashboards.close()
    pod.output.write(layout.RESULT, runfiles.to_json(result))
    pod.report(
        result.step, result.step, unit="steps", saved=result.step, loss=result.loss, held_out=result.held_out
    )


def wrap_up(output: Store) -> Result:
    """Completes the metrics and the report, and gives what belongs in result.json."""
    step = runfiles.load(output, f"{layout.FINAL_EXPORT}/{layout.MANIFEST}", ExportManifest).step
    steps = _metrics(output, step)
    losses = [each.loss for each in steps if each.loss is not None][-history.STEPS_IN_THE_MEAN_LOSS :]
    Reporter(output).publish(steps, finished=True)
    for entry in tuple(output.list(layout.COMPILER_CACHE)):
        output.delete(entry.key)
    tallies = runfiles.load_all(output, layout.TALLIES, Tally)
    return Result(
        step=step,
        loss=sum(losses) / len(losses) if losses else None,
        held_out=steps[-1].held_out if steps else None,
        gradient_norm=steps[-1].gradient_norm if steps else None,
        latents_encoded=sum(tally.latents_encoded for tally in tallies),
        texts_encoded=sum(tally.texts_encoded for tally in tallies),
    )


def _metrics(output: Store, step: int) -> list[StepMetrics]:
    """The last checkpoint's copy is sure to be complete, but may since have been deleted to free space."""
    folder = layout.checkpoint(step)
    try:
        checkpoint = runfiles.load(output, f"{folder}/{layout.MANIFEST}", CheckpointManifest)
        content = checkpoint.metrics.read(output, folder)
    except (Damaged, Missing):
        return history.load_metrics(output)
    output.write(layout.METRICS, content)
    return history.from_lines(content, output.url(folder))
