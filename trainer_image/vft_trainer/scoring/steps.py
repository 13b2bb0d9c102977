"""Scores a run's stored samples, and keeps the scores beside them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch

from vft.runs import paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest
from vft.runs.run_record import Run
from vft.runs.scores import (
    ScorerResults,
    current_results,
    is_scored,
    prompt_key,
    sample_key,
    scorer_versions,
    store_scores,
)
from vft.spec.rendering import Prompt
from vft.spec.scoring import Scoring
from vft.store import Store
from vft_trainer.models.local import LocalModel
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scoring.footage import Footage
from vft_trainer.scoring.panel import Panel
from vft_trainer.scoring.scorer import Video

log = logging.getLogger(__name__)


def score_steps(
    run: Run, output: Store, steps: Iterable[int], workspace: Workspace, device: torch.device
) -> list[str]:
    """Scores those of the steps' samples that lack scores, and gives a sentence for each problem.

    Afterwards `is_scored` holds for each of the steps, whatever a scorer has done. Each scorer's results are
    stored as soon as it has finished a step.
    """
    manifests = (_manifest(output, step) for step in steps)
    pending = [manifest for manifest in manifests if manifest and not is_scored(output, run, manifest)]
    if not pending:
        return []
    problems: list[str] = []
    with workspace.progress.keep_alive():
        cache = workspace.open_store(run.spec.storage.cache)
        footage = Footage.of(run, output, cache, workspace.open_store)
        panel = Panel(
            footage,
            run.spec.validation.scoring or Scoring(),
            run.scoring_models,
            lambda name: LocalModel(run.scoring_models[name], cache, workspace).folder(name),
            device,
        )
        videos = _videos(output, pending, footage, with_other_seeds=bool(run.spec.train.distillation))
        for name in scorer_versions(run):
            lacking = {}
            for step, its_videos in videos.items():
                done = current_results(output, run, step)[name].samples
                if rest := {key: video for key, video in its_videos.items() if key not in done}:
                    lacking[step] = rest
            if lacking:
                for step, results in zip(lacking, panel.score(name, lacking.values()), strict=True):
                    _add(output, run, step, name, results)
                    problems += results.problems
        # A step may have had all its scores, beside those of a scorer that is now switched off.
        for manifest in pending:
            if not is_scored(output, run, manifest):
                store_scores(output, manifest.step, current_results(output, run, manifest.step))
    problems = list(dict.fromkeys(problems))
    for problem in problems:
        log.warning("Warning: %s", problem)
    return problems


def _manifest(output: Store, step: int) -> SamplesManifest | None:
    return record_files.find_intact(output, f"{paths.samples(step)}/{paths.MANIFEST}", SamplesManifest)


def _videos(
    output: Store, manifests: Iterable[SamplesManifest], footage: Footage, *, with_other_seeds: bool
) -> dict[int, dict[str, Video]]:
    """Each step's samples by their keys, each with the base model's sample for its prompt and seed."""

    def samples_of(manifest: SamplesManifest) -> Iterator[tuple[RenderedSample, Video]]:
        for sample in manifest.samples:
            if sample.file:
                key = f"{paths.samples(manifest.step)}/{sample.file.path}"
                yield sample, Video(partial(footage.read_like_a_window, output, key), sample.prompt)

    first = _manifest(output, 0)
    bases = {prompt_key(sample.prompt): video for sample, video in samples_of(first)} if first else {}

    def videos_of(manifest: SamplesManifest) -> dict[str, Video]:
        found = list(samples_of(manifest))

        def other_seeds(prompt: Prompt) -> Iterator[Video]:
            for sample, video in found if with_other_seeds else ():
                if sample.prompt != prompt and sample.prompt.but(seed=prompt.seed) == prompt:
                    yield video

        return {
            sample_key(sample): replace(
                video,
                base=bases.get(prompt_key(sample.prompt)),
                other_seeds=tuple(other_seeds(sample.prompt)),
            )
            for sample, video in found
        }

    return {manifest.step: videos_of(manifest) for manifest in manifests}


def _add(output: Store, run: Run, step: int, name: str, new: ScorerResults) -> None:
    """Reads the step's scores just before it writes them, since another pod may have added to them."""
    results = current_results(output, run, step)
    old = results[name]
    problems = list(dict.fromkeys([*old.problems, *new.problems]))
    results[name] = old.but(samples=new.samples | old.samples, footage=new.footage, problems=problems)
    store_scores(output, step, results)
