"""Writes a trained run's last files. It needs only the output, so a failed sampler cannot prevent it."""

from vft.report.page import Reporter
from vft.runs import history, paths, ranking, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.ownership import Ownership
from vft.runs.results import EncodeStats, Result
from vft.runs.run_record import Run
from vft.runs.verdict import load_recommendation
from vft.store import Store
from vft_trainer.checkpoints.retention import committed_steps, prune
from vft_trainer.judging.evidence import publish_verdict
from vft_trainer.stages.pod import Pod
from vft_trainer.tracking.dashboards import Dashboards


def run(pod: Pod) -> None:
    # Exports that were kept for samples can go now.
    if steps := history.load_newest_metrics(pod.output):  # Without them, the best would go too.
        prune(pod.output, pod.run, steps, newest=max(committed_steps(pod.output), default=0))
    dashboards = Dashboards(pod.run, pod.output, pod.scratch)
    result = final_result(pod.output, pod.run)
    with pod.progress.keep_alive():
        dashboards.update(history.load_metrics(pod.output))
        dashboards.close()
    pod.output.write(paths.RESULT, record_files.to_json(result))
    progress = result.progress(load_recommendation(pod.output), ranking.load_standing(pod.output))
    pod.progress.report(progress, "steps")


def final_result(output: Store, run: Run) -> Result:
    """Completes the metrics, the verdict and the report, and gives what belongs in result.json."""
    step = record_files.load(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest).step
    # The last checkpoint has a complete copy of the metrics, unless it has been deleted to free space.
    if (steps := history.load_saved_metrics(output, step)) is None:
        steps = history.load_metrics(output)
    else:
        output.write(paths.METRICS, history.to_lines(steps))
    if run.spec.validation.prompts:
        publish_verdict(output, run, steps)
    Reporter(output).publish(steps, finished=True)
    ownership = Ownership(output, run)
    for key in [entry.key for entry in output.list(paths.COMPILER_CACHE) if ownership.owns(entry.key)]:
        output.delete(key)
    encode_stats = record_files.load_all(output, paths.ENCODE_STATS, EncodeStats)
    return Result(
        step=step,
        loss=history.mean_loss(steps),
        held_out=steps[-1].held_out if steps else None,
        gradient_norm=steps[-1].gradient_norm if steps else None,
        latents_encoded=sum(stats.latents_encoded for stats in encode_stats),
        conditions_encoded=sum(stats.conditions_encoded for stats in encode_stats),
        texts_encoded=sum(stats.texts_encoded for stats in encode_stats),
    )
