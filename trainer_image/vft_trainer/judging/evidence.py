"""Gathers the scores in a run's output, and writes the verdict on them."""

import collections
from collections.abc import Iterator, Sequence

from vft.runs import paths, ranking, record_files
from vft.runs.history import StepMetrics
from vft.runs.manifests import SamplesManifest
from vft.runs.run_record import Run
from vft.runs.scores import Scores, StepScores, load_scores
from vft.runs.verdict import RunVerdict
from vft.spec.periodic import Validation
from vft.spec.rendering import Prompt
from vft.spec.trigger import trigger_words
from vft.store import Store
from vft_trainer.judging import students
from vft_trainer.judging.contender import Case, Contender
from vft_trainer.judging.rules import judge
from vft_trainer.sampling.backlog import judged_manifests


def publish_verdict(output: Store, run: Run, steps: Sequence[StepMetrics]) -> RunVerdict:
    verdict = current_verdict(output, run, steps)
    output.write(paths.VERDICT, verdict.to_json())
    return verdict


def current_verdict(output: Store, run: Run, steps: Sequence[StepMetrics]) -> RunVerdict:
    """Judges the samples of today's prompts and settings. `steps` are the run's metrics."""
    validation = run.spec.validation
    losses = ranking.current_curve(ranking.on_held_out_clips(steps))
    exported = set(record_files.committed(output, paths.EXPORTS))
    contenders = []
    problems: list[str] = []
    footage = Scores()
    for manifest in judged_manifests(output, run):
        scores = load_scores(output, manifest)
        step = manifest.step
        contenders += [
            Contender(step, strength, samples, losses.get(step), has_export=step in exported)
            for strength, samples in _by_strength(manifest, scores, validation).items()
        ]
        problems += scores.problems
        footage = scores.footage if scores.samples else footage
    base = next((contender for contender in contenders if not contender.step), None)
    trained = [contender for contender in contenders if contender.step]
    verdict = (students.judge_students if run.spec.train.distillation else judge)(base, trained)
    notes = [*dict.fromkeys(problems), *_unchecked(trained, run)]
    for contender in trained:
        if (contender.step, contender.strength) == (verdict.recommended, verdict.strength):
            notes += contender.warnings()
    return verdict.but(footage=footage, notes=notes)


def _by_strength(
    manifest: SamplesManifest, scores: StepScores, validation: Validation
) -> dict[float, dict[Case, Scores]]:
    """The scores of the step's samples, by strength and case. The base model has one strength."""
    wanted = {
        repr(_unless_base(prompt, manifest.step)) for variants in validation.grid for prompt in variants
    }
    found: dict[float, dict[Case, Scores]] = collections.defaultdict(dict)
    for sample in manifest.samples:
        prompt = _unless_base(sample.prompt, manifest.step)
        if sample.file and repr(prompt) in wanted:
            strength = 1 if prompt.strength is None else prompt.strength
            found[strength][repr(prompt.but(strength=None))] = scores.samples.get(sample.file.path, Scores())
    if not manifest.step:
        return found
    found.pop(0, None)  # That is the base model.
    # Prompts with a strength of their own are few, and that strength would be judged on them alone.
    fullest = max(map(len, found.values()), default=0)
    usual = validation.rendering.strengths or [1]
    has_usual = any(strength in usual for strength in found)
    return {
        strength: samples
        for strength, samples in sorted(found.items())
        if (strength in usual if has_usual else len(samples) == fullest)
    }


def _unless_base(prompt: Prompt, step: int) -> Prompt:
    return prompt if step else prompt.but(strength=None)


def _unchecked(contenders: Sequence[Contender], run: Run) -> Iterator[str]:
    """What the verdict could not look for, and what would let it."""
    if not contenders:
        return
    if run.spec.train.distillation:
        yield from students.unchecked(contenders)
        if not run.spec.validation.scoring:
            yield "How well the prompts are followed was not measured; validation.scoring adds that."
        return
    if not run.spec.validation.scoring:
        yield "Copies were not looked for, nor likeness measured; validation.scoring adds both."
    elif run.exported_adapters or run.spec.model.denoiser or run.spec.train.lora.initial:
        yield "Copies were not looked for in the footage of the weights that this run started from."
    has_drift = any(contender.values("drift") for contender in contenders)
    if trigger_words(run.spec.data) and not has_drift:
        yield "Leaks were not looked for; that takes a prompt without the trigger word."
    if max(len(contender.samples) for contender in contenders) == 1:
        yield "Each step has one sample, so chance may decide; add prompts or validation.rendering.seeds."
