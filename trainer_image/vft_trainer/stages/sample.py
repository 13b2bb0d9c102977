"""Renders the validation prompts for each step that lacks them, from the committed exports."""

import gc
import logging
import tempfile
from pathlib import Path

import torch

from vft.common.errors import Stale, Unavailable
from vft.common.formatting import first_line
from vft.protocol.stages import Progress
from vft.report.page import Reporter
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest, Recipe, RenderedSample, SamplesManifest, StoredFile
from vft.runs.record_files import Damaged
from vft.spec.rendering import Prompt
from vft.store import Missing
from vft_trainer.families import family_of
from vft_trainer.models.lora_pins import read_pinned_loras
from vft_trainer.sampling import files
from vft_trainer.sampling.backlog import backlog
from vft_trainer.sampling.prompts import prompt_conditions
from vft_trainer.sampling.sampler import Sampler
from vft_trainer.stages.gpu import device_of
from vft_trainer.stages.pod import Pod

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    renderer = _Renderer(pod)
    reporter = Reporter(pod.output)
    # Training may add more meanwhile.
    while steps := backlog(pod.output, pod.run.spec.validation, pod.run.steps_an_epoch):
        with tempfile.TemporaryDirectory(dir=pod.scratch) as folder:
            renderer.step(steps[0], Path(folder), steps_left=len(steps))
        gc.collect()  # A pipeline has cycles, and the next one needs its memory.
        reporter.publish()


class _Renderer:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        self._device = device_of(pod)
        self._family = family_of(pod.run.model)
        self._recipe = Recipe.of(pod.run)
        self._validation = pod.run.spec.validation
        self._stacked = read_pinned_loras(pod.run.stacked_loras, self._family, pod.store)
        self._done = 0
        self._warning: str | None = None

    def step(self, step: int, folder: Path, *, steps_left: int) -> None:
        prompts = self._validation.prompts or []
        samples = []
        total = self._done + steps_left * len(prompts)
        try:
            sampler = self._sampler(step, folder)
        except (Damaged, Missing) as error:
            samples = [self._failed(step, prompt, error) for prompt in prompts]
            self._report(total, len(prompts))
        else:
            for number, prompt in enumerate(prompts):
                samples.append(self._sample(sampler, step, number, prompt))
                self._report(total, 1)
        manifest = SamplesManifest(step=step, rendering=self._validation.rendering, samples=samples)
        self._pod.output.write(f"{paths.samples(step)}/{paths.MANIFEST}", record_files.to_json(manifest))

    def _sampler(self, step: int, folder: Path) -> Sampler:
        pod = self._pod
        export = paths.export(step)
        if step:
            for file in record_files.load(pod.output, f"{export}/{paths.MANIFEST}", ExportManifest).files:
                (folder / file.path).parent.mkdir(exist_ok=True)
                file.fetch(pod.output, export, folder / file.path)
        with pod.progress.keep_alive():
            weights = folder if step else None
            sampler = Sampler(
                self._family, pod.model.folder, self._recipe, weights, self._device, self._stacked
            )
        for name in self._family.pipeline.denoisers:
            getattr(sampler.pipeline, name).register_forward_hook(lambda *_: pod.progress.beat())
        return sampler

    def _sample(self, sampler: Sampler, step: int, number: int, prompt: Prompt) -> RenderedSample:
        try:
            recipe = self._recipe
            conditions = prompt_conditions(
                prompt, self._family.task, prompt.bucket(recipe.bucket), recipe.fps, self._pod.store
            )
            return self._store(
                sampler.render(prompt, conditions, self._validation.rendering), step, number, prompt
            )
        except (Stale, Unavailable, torch.AcceleratorError):  # These say nothing of the prompt.
            raise
        except Exception as error:
            return self._failed(step, prompt, error)

    def _store(self, sample: files.Sample, step: int, number: int, prompt: Prompt) -> RenderedSample:
        stored = []
        for name, encode in ((f"{number:03d}", files.full_size), (f"previews/{number:03d}", files.preview)):
            extension, content = encode(sample, self._recipe.fps)
            self._pod.output.write(f"{paths.samples(step)}/{name}{extension}", content)
            stored.append(StoredFile.of_content(content, name + extension))
        return RenderedSample(prompt=prompt, file=stored[0], preview=stored[1])

    def _failed(self, step: int, prompt: Prompt, error: Exception) -> RenderedSample:
        problem = first_line(error)
        self._warning = f"a sample of step {step} failed: {problem}"
        log.warning("Warning: %s", self._warning)
        return RenderedSample(prompt=prompt, problem=problem)

    def _report(self, total: int, more: int) -> None:
        self._done += more
        progress = Progress(done=self._done, total=total, saved=self._done, warning=self._warning)
        self._pod.progress.report(progress, "samples")
