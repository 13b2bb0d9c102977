"""The samples that a run has rendered, each with its scores."""

from collections.abc import Iterable
from dataclasses import dataclass

from vft.client.browsing.shown_run import ShownRun
from vft.common.prefetch import prefetched
from vft.runs import paths, record_files
from vft.runs.manifests import SamplesManifest, StoredFile
from vft.runs.record_files import Damaged
from vft.runs.scores import Scores, load_scores
from vft.runs.verdict import RunVerdict, verdict_or_damage
from vft.spec.rendering import Prompt
from vft.store import Missing

_READS_AT_ONCE = 16


@dataclass(frozen=True)
class SampledRun:
    run: ShownRun
    steps: list[int]
    """The steps whose samples are complete, in order."""
    verdict: RunVerdict | None
    problems: list[str]
    """A sentence if its verdict is damaged."""

    @classmethod
    def of(cls, run: ShownRun) -> "SampledRun":
        return cls(run, record_files.committed(run.output, paths.SAMPLES), *verdict_or_damage(run.output))

    @property
    def recommended(self) -> int | None:
        step = self.verdict.recommended if self.verdict else None
        return step if step in self.steps else None


@dataclass(frozen=True)
class Sample:
    run: ShownRun
    step: int
    prompt: Prompt
    file: StoredFile | None
    problem: str | None
    scores: Scores | None
    is_outdated: bool
    """Whether it was rendered with other settings than the run has now."""

    @property
    def subject(self) -> str:
        """Names the prompt with its conditions and its size, whatever the seed and the strength."""
        return self.prompt.but(seed=None, strength=None).model_dump_json(exclude_none=True)

    @property
    def seed(self) -> int:
        return self.prompt.seed or 0

    @property
    def strength(self) -> float:
        """To the base model a strength means nothing, so its samples all have 1."""
        return self.prompt.strength if self.step and self.prompt.strength is not None else 1.0

    @property
    def key(self) -> str:
        """The file's place in the run's output."""
        assert self.file
        return f"{paths.samples(self.step)}/{self.file.path}"


def load_samples(steps: Iterable[tuple[ShownRun, int]]) -> tuple[list[Sample], list[str]]:
    """The samples of these steps in order, and a sentence for each step that is damaged."""
    samples, problems = [], []
    for found in prefetched(lambda place: _of_step(*place), steps, ahead=_READS_AT_ONCE):
        if isinstance(found, Damaged):
            problems.append(str(found))
        else:
            samples += found
    return samples, problems


def _of_step(run: ShownRun, step: int) -> list[Sample] | Damaged:
    try:
        manifest = record_files.load(run.output, f"{paths.samples(step)}/{paths.MANIFEST}", SamplesManifest)
    except Missing:  # It is being rendered anew.
        return []
    except Damaged as error:
        return error
    scores = load_scores(run.output, manifest).samples
    is_outdated = manifest.rendering.pipeline_settings != run.record.rendering_at(step).pipeline_settings
    return [
        Sample(
            run,
            step,
            rendered.prompt,
            rendered.file,
            rendered.problem,
            scores.get(rendered.file.path) if rendered.file else None,
            is_outdated,
        )
        for rendered in manifest.samples
    ]
