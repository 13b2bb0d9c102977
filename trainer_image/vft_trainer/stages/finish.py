"""Writes a trained run's last files. It needs only the output, so a failed sampler cannot prevent it."""

from vft import history, layout, runfiles
from vft.report.page import Reporter
from vft.runfiles import CheckpointManifest, ExportManifest, Result, Tally
from vft.store import Store
from vft_trainer.checkpoints.shelf import committed_steps, prune
from vft_trainer.pod import Pod
from vft_trainer.tracking.dashboards import Dashboards


def run(pod: Pod) -> None:
    # Exports that were kept for samples can go now.
    prune(pod.output, pod.run.spec, newest=committed_steps(pod.output)[-1])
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
    folder = layout.checkpoint(step)
    checkpoint = runfiles.load(output, f"{folder}/{layout.MANIFEST}", CheckpointManifest)
    content = checkpoint.metrics.read(output, folder)
    steps, losses = history.from_lines(content, output.url(folder)), checkpoint.recent_losses
    output.write(layout.METRICS, content)
    Reporter(output).publish(steps, finished=True)
    for entry in tuple(output.list(layout.COMPILER_CACHE)):
        output.delete(entry.key)
    tallies = runfiles.load_all(output, layout.TALLIES, Tally)
    return Result(
        step=step,
        loss=sum(losses) / len(losses) if losses else None,
        held_out=steps[-1].held_out,
        gradient_norm=steps[-1].gradient_norm,
        latents_encoded=sum(tally.latents_encoded for tally in tallies),
        texts_encoded=sum(tally.texts_encoded for tally in tallies),
    )
