"""The scores of a step's samples, as `samples/step-N/scores.json` keeps them. docs/scores.md defines them."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Literal, get_args

from vft.common.records import Record, Versioned
from vft.runs import paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest
from vft.runs.pinned_model import FEATURE_MODEL, PROMPT_MODEL
from vft.runs.run_record import Run
from vft.spec.rendering import Prompt
from vft.spec.scoring import NO_MODEL
from vft.store import Store

VERSION = 1
"""Raise it when a measure or a threshold changes. Stored samples are then scored again."""

PIXELS = "pixels"
"""The scorer that needs no model. Each of the others has the name of its model."""

Fault = Literal["frozen", "flickering", "blurred", "unlike", "copy", "leak"]


class Scores(Record):
    """One video's scores. A score is unset where it does not apply, or where its scorer failed."""

    motion: float | None = None
    """The speed of its fastest parts, in shorter sides a second. It is 0 for a frozen clip."""
    flicker: float | None = None
    """The share of the change between frames that the next frame takes back."""
    sharpness: float | None = None
    """From 0 to 1: how fine its edges are."""
    drift: float | None = None
    """For a prompt without the trigger: how far its sample is from the base model's, from 0 to 1."""
    variety: float | None = None
    """In a distillation: how far it is from its prompt's samples with other seeds, from 0 to 1."""
    likeness: float | None = None
    """How like the footage it is, up to 1. Higher is better."""
    adherence: float | None = None
    """How well it follows its prompt, from 0 to 1."""
    nearest: str | None = None
    """The training window that is most like it."""
    similarity: float | None = None
    """How like that window it is, pixel for pixel, from 0 to 1."""
    faults: list[Fault] = []
    """The checks that it fails."""

    @classmethod
    def joined(cls, parts: Iterable["Scores"]) -> "Scores":
        """The scores of several scorers as one. Where a model has looked for a leak, only its word counts."""
        parts = list(parts)
        judges_of_leaks = [part for part in parts if part.likeness is not None] or parts
        faults = [
            fault
            for fault in get_args(Fault)
            if any(fault in part.faults for part in (judges_of_leaks if fault == "leak" else parts))
        ]
        figures = {name: value for part in parts for name, value in part if value is not None}
        return cls.model_validate(figures | {"faults": faults})


class ScorerResults(Record):
    """What one scorer has found of a step's samples."""

    version: str = ""
    """Covers all that decides its scores besides the samples."""
    samples: dict[str, Scores] = {}
    """By `sample_key`. A sample on which the scorer failed is here too, without scores."""
    footage: Scores = Scores()
    problems: list[str] = []

    def only_copies(self) -> "ScorerResults":
        copies = {key: scores for key, scores in self.samples.items() if "copy" in scores.faults}
        return ScorerResults(
            samples={key: Scores(nearest=scores.nearest, faults=["copy"]) for key, scores in copies.items()}
        )


class StepScores(Versioned):
    samples: dict[str, Scores]
    """All scorers' scores. They are stored by `sample_key`, and `load_scores` gives them by path."""
    footage: Scores = Scores()
    """What is usual in the run's own footage."""
    problems: list[str] = []
    """A sentence for each scorer that failed."""
    scorers: dict[str, ScorerResults] = {}
    """The parts from which the other fields were joined."""

    @classmethod
    def of(cls, scorers: Mapping[str, ScorerResults]) -> "StepScores":
        parts = scorers.values()
        keys = dict.fromkeys(key for part in parts for key in part.samples)
        return cls(
            samples={key: Scores.joined(part.samples.get(key, Scores()) for part in parts) for key in keys},
            footage=Scores.joined(part.footage for part in parts),
            problems=list(dict.fromkeys(problem for part in parts for problem in part.problems)),
            scorers=dict(scorers),
        )


class ScoredVideo(Scores):
    """The scores that `vft score` gives a file."""

    file: str
    is_copy: bool | None = None
    """None if nothing has looked for copies."""


class ScoredVideos(Record):
    videos: list[ScoredVideo]
    """In the order in which they were given."""
    footage: Scores
    """What is usual in the run's own footage."""
    problems: list[str]
    """A sentence for each scorer that failed."""


def prompt_key(prompt: Prompt) -> str:
    """Names a prompt and its seed, but not its strength: a sample and the base model's have the same."""
    return _digest(prompt.but(strength=None, seed=prompt.seed or 0).to_dict())


def sample_key(sample: RenderedSample) -> str:
    """Names a sample's content and its prompt. Two prompts may give the same file, and other scores."""
    assert sample.file
    return _digest(sample.file.sha256, prompt_key(sample.prompt))


def scorer_versions(run: Run) -> dict[str, str]:
    """The run's scorers in the order in which they work, each with the version that its results must have."""
    validation = run.spec.validation
    # A sample's variety depends on which other seeds its prompt has.
    grid = [list(map(prompt_key, variants)) for variants in validation.grid]
    versions = {PIXELS: _digest(VERSION, grid) if run.spec.train.distillation else _digest(VERSION)}
    if scoring := validation.scoring:
        for name, source, setting in (
            (FEATURE_MODEL, scoring.feature_model, scoring.max_windows),
            (PROMPT_MODEL, scoring.prompt_model, scoring.class_word),
        ):
            if source != NO_MODEL:
                pinned = run.scoring_models.get(name)
                versions[name] = _digest(VERSION, pinned and pinned.fingerprint, setting)
    return versions


def current_results(output: Store, run: Run, step: int) -> dict[str, ScorerResults]:
    """The stored results of each of the run's scorers. They are empty where they are absent or outdated.

    Of a scorer that has been switched off, the copies that it found stay: they are copies still.
    """
    stored = _stored(output, step).scorers
    return {name: results.only_copies() for name, results in stored.items()} | {
        name: stored[name]
        if name in stored and stored[name].version == version
        else ScorerResults(version=version)
        for name, version in scorer_versions(run).items()
    }


def is_scored(output: Store, run: Run, manifest: SamplesManifest) -> bool:
    """Whether today's scorers, and no others, have each scored the manifest's samples or failed to."""
    keys = {sample_key(sample) for sample in manifest.samples if sample.file}
    stored = {name: part for name, part in _stored(output, manifest.step).scorers.items() if part.version}
    is_current = {name: results.version for name, results in stored.items()} == scorer_versions(run)
    return not keys or (is_current and all(keys <= results.samples.keys() for results in stored.values()))


def load_scores(output: Store, manifest: SamplesManifest) -> StepScores:
    """The scores of the manifest's samples, by the paths of their files."""
    stored = _stored(output, manifest.step)
    keys = {sample.file.path: sample_key(sample) for sample in manifest.samples if sample.file}
    return stored.but(
        samples={path: stored.samples[key] for path, key in keys.items() if key in stored.samples}, scorers={}
    )


def store_scores(output: Store, step: int, scorers: Mapping[str, ScorerResults]) -> None:
    output.write(_path(step), record_files.to_json(StepScores.of(scorers)))


def forget_failures(output: Store, run: Run) -> None:
    """Has each scorer that met a problem try its steps again, unless the run still lacks its model."""
    usable = {PIXELS, *run.scoring_models}
    for step in record_files.committed(output, paths.SAMPLES):
        stored = _stored(output, step).scorers
        if failed := [name for name, results in stored.items() if results.problems and name in usable]:
            store_scores(output, step, stored | {name: stored[name].but(version="") for name in failed})


def _stored(output: Store, step: int) -> StepScores:
    return record_files.find_intact(output, _path(step), StepScores) or StepScores(samples={})


def _path(step: int) -> str:
    return f"{paths.samples(step)}/{paths.SCORES}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
