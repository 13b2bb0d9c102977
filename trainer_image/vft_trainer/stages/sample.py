"""Renders this pod's share of the validation samples, scores the complete steps, and judges the run.

Pods are independent. Whichever adds a step's last sample commits that step.
"""

import logging

from vft.protocol.stages import Progress
from vft.report.page import Reporter
from vft.runs import history
from vft_trainer.judging.evidence import publish_verdict
from vft_trainer.outputs.sample_grid import share_of
from vft_trainer.runtime.library_logging import hide_progress_bars
from vft_trainer.sampling.backlog import to_render, to_score
from vft_trainer.sampling.renderer import Renderer
from vft_trainer.scoring.steps import score_steps
from vft_trainer.stages.gpu import device_of
from vft_trainer.stages.pod import Pod

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    hide_progress_bars()  # diffusers ignores the supervisor's HF_HUB_DISABLE_PROGRESS_BARS.
    worker = _Worker(pod)
    is_busy = True
    while is_busy:  # Training may add steps meanwhile.
        # Scoring comes last, so that a scorer which kills the pod costs no sample.
        is_busy = any([worker.render(), worker.score()])
        worker.judge()


class _Worker:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        self._device = device_of(pod)
        self._renderer = Renderer(
            pod.run, pod.output, pod.cache, pod.model.folder, pod.workspace, self._device
        )
        self._reporter = Reporter(pod.output)
        self._progress = Progress(done=0, total=0)

    def render(self) -> bool:
        """Does its share of each step that lacks samples, and says whether it had any to do."""
        pod = self._pod
        work = []
        for samples, export in to_render(pod.output, pod.run):
            own = share_of(samples.cells, samples.step, pod=pod.index, pods=pod.request.pods)
            work.append((samples, export, [cell for cell in samples.lacking() if cell in own]))
        count = sum(len(cells) for _, _, cells in work)
        self._report(self._progress.but(total=self._progress.done + count))
        for samples, export, cells in work:
            for problem in self._renderer.fill(samples, cells, export):
                if problem:
                    self._warn(f"a sample of step {samples.step} failed: {problem}")
                done = self._progress.done + 1
                self._report(self._progress.but(done=done, saved=done))
            if samples.commit_if_complete():
                self._reporter.publish()
        return count > 0

    def score(self) -> bool:
        """Scores the steps that lack it, and says whether there were any."""
        pod = self._pod
        steps = to_score(pod.output, pod.run)
        if problems := score_steps(pod.run, pod.output, steps, pod.shared_workspace, self._device):
            self._progress = self._progress.but(warning=problems[0])
        return bool(steps)

    def judge(self) -> None:
        output = self._pod.output
        verdict = publish_verdict(output, self._pod.run, history.load_newest_metrics(output))
        self._reporter.publish()
        self._report(self._progress.but(recommendation=verdict.recommendation()))

    def _warn(self, warning: str) -> None:
        log.warning("Warning: %s", warning)
        self._progress = self._progress.but(warning=warning)

    def _report(self, progress: Progress) -> None:
        self._progress = progress
        self._pod.progress.report(progress, "samples")
