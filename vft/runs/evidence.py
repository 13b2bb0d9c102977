"""Gathers the samples, the scores and the verdict of one step, for its export's model card."""

import collections
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from vft.runs import paths, record_files
from vft.runs.card_facts import Evidence, ScoreRow, ShownSample
from vft.runs.manifests import GALLERY, RenderedSample, SamplesManifest
from vft.runs.record_files import Damaged
from vft.runs.run_record import load_run
from vft.runs.scores import Scores, load_scores
from vft.runs.verdict import Candidate, RunVerdict, load_verdict
from vft.spec.rendering import Prompt
from vft.store import Missing, Store

log = logging.getLogger(__name__)

_MOST_SAMPLES = 6
_PLAIN_FIELDS = {"text", "seed", "frames", "height", "width", "strength"}
"""A prompt's other fields name pictures and videos of the user's."""


def evidence_for(output: Store, step: int) -> tuple[Evidence | None, dict[str, bytes]]:
    """The evidence, if the step has been sampled, and the content of each sample that it shows."""
    folder = paths.samples(step)
    manifest = record_files.find_intact(output, f"{folder}/{paths.MANIFEST}", SamplesManifest)
    if manifest is None:
        return None, {}
    scores = load_scores(output, manifest).samples
    verdict = load_verdict(output)
    captions = load_run(output).captions_as_prompts
    recommended = None
    if verdict and verdict.recommended == step:
        recommended = 1 if verdict.strength is None else verdict.strength
    copies = {path for path, score in scores.items() if "copy" in score.faults}
    shown: list[ShownSample] = []
    contents = {}
    for sample in _in_order_of_showing(manifest.samples, 1 if recommended is None else recommended):
        if len(shown) == _MOST_SAMPLES or not sample.file or sample.file.path in copies:
            continue
        path = f"{GALLERY}/{len(shown) + 1}{PurePosixPath(sample.file.path).suffix}"
        try:
            contents[path] = sample.file.read(output, folder)
        except (Missing, Damaged) as error:
            log.warning("Warning: the model card lacks a sample, since %s", error)
        else:
            shown.append(_shown(sample.prompt, path, scores.get(sample.file.path, Scores()), captions))
    evidence = Evidence(
        samples=shown,
        copies=len(copies),
        has_stacked_loras=bool(manifest.rendering.adapters),
        scores=_judged_rows(verdict, step) or _mean_rows(manifest.samples, scores),
        recommended_strength=recommended,
    )
    return evidence, contents


def _strength_of(prompt: Prompt) -> float:
    return 1 if prompt.strength is None else prompt.strength


def _in_order_of_showing(samples: Sequence[RenderedSample], strength: float) -> list[RenderedSample]:
    """Every prompt comes once before any comes again, and nearest to this strength first. No score counts."""
    turns: collections.Counter[str] = collections.Counter()
    numbered = []
    own = [sample for sample in samples if _strength_of(sample.prompt)]  # Strength 0 shows the base model.
    for sample in sorted(own, key=lambda sample: abs(_strength_of(sample.prompt) - strength)):
        turns[sample.prompt.text] += 1
        numbered.append((turns[sample.prompt.text], sample))
    return [sample for _, sample in sorted(numbered, key=lambda pair: pair[0])]


def _shown(prompt: Prompt, path: str, scores: Scores, captions: Sequence[str]) -> ShownSample:
    return ShownSample(
        path=path,
        prompt=prompt.text,
        seed=prompt.seed or 0,
        strength=_strength_of(prompt),
        is_checked=scores.similarity is not None,
        has_conditions=bool(prompt.model_dump(exclude=_PLAIN_FIELDS, exclude_none=True)),
        is_caption=prompt.text in captions,
    )


def _judged_rows(verdict: RunVerdict | None, step: int) -> list[ScoreRow]:
    """The verdict's own figures. Its sentence is left out, since that may name a file of the footage."""

    def row(candidate: Candidate, strength: float | None) -> ScoreRow:
        return ScoreRow(
            strength=strength,
            means=candidate.scores,
            intervals=candidate.intervals,
            rejected_for=list(candidate.rejected_for) if strength is not None else [],
        )

    if verdict is None:
        return []
    rows = [row(candidate, candidate.strength) for candidate in verdict.candidates if candidate.step == step]
    return [*rows, row(verdict.base, None)] if rows and verdict.base else rows


def _mean_rows(samples: Sequence[RenderedSample], scores: Mapping[str, Scores]) -> list[ScoreRow]:
    """The rows of a step that has been scored, and that no verdict has judged yet."""
    values: dict[float, dict[str, list[float]]] = {}
    for sample in samples:
        if sample.file and sample.file.path in scores:
            of_strength = values.setdefault(_strength_of(sample.prompt), {})
            for name, value in scores[sample.file.path].to_dict().items():
                if isinstance(value, float):
                    of_strength.setdefault(name, []).append(value)
    return [
        ScoreRow(strength=strength, means={name: statistics.fmean(found) for name, found in named.items()})
        for strength, named in sorted(values.items())
    ]
