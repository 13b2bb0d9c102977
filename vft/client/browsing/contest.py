"""The candidates between which a viewer chooses, the pairs of their samples, and what has been chosen."""

import collections
import itertools
import posixpath
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from vft.client.browsing.choice_book import ChoiceBook, Pair, clip_of
from vft.client.browsing.samples import Sample, SampledRun, load_samples
from vft.client.browsing.tally import Tally, tally_of
from vft.common.errors import UserError
from vft.common.grouping import grouped
from vft.report.gallery import spread
from vft.runs.choices import Choice, Contestant

Between = Literal["checkpoints", "seeds"]

_USUAL_CANDIDATES = 3
_RANDOM = random.SystemRandom()


@dataclass(frozen=True)
class Candidate:
    """One step of one run, at one strength."""

    run: str
    step: int
    strength: float

    @classmethod
    def of(cls, sample: Sample) -> "Candidate":
        return cls(sample.run.name, sample.step, sample.strength)

    @property
    def id(self) -> str:
        return f"{self.step}:{self.strength:g}:{self.run}"


class Contest:
    def __init__(self, runs: Sequence[SampledRun], between: Between, picked: Sequence[str]) -> None:
        """`picked` has the candidates' ids. Without any, it takes those that most viewers would."""
        self.runs = [sampled.run for sampled in runs]
        self.problems = [problem for sampled in runs for problem in sampled.problems]
        self.between = between
        if len({run.record.id for run in self.runs}) < len(runs):
            raise UserError("two of these runs are copies of one, with the same samples; pick one of them")
        self.names = {
            candidate: (f"{sampled.run.title}: " if len(runs) > 1 else "")
            + sampled.run.step_name(candidate.step, candidate.strength)
            for sampled in runs
            for candidate in _candidates(sampled)
        }
        """The name of each candidate that could take part."""
        self.candidates = [candidate for candidate in self.names if candidate.id in picked] or _usual(
            runs, between
        )

    def next_pair(self, book: ChoiceBook, skipped: Sequence[Pair]) -> tuple[Pair | None, int]:
        """A pair that has been neither judged nor skipped, on random sides, and how many there are.

        It is from the two candidates that have met least often, so that their evidence grows evenly.
        """
        judged = {frozenset((choice.left.clip, choice.right.clip)) for choice in book.read(self.runs).choices}
        judged |= {frozenset(map(clip_of, pair)) for pair in skipped}
        met = collections.Counter[frozenset[Candidate]]()
        waiting = []
        for pair in self._pairs():
            if frozenset(map(clip_of, pair)) in judged:
                met[_rivals(pair)] += 1
            else:
                waiting.append(pair)
        if not waiting:
            return None, 0
        first, second = min(waiting, key=lambda pair: (met[_rivals(pair)], _RANDOM.random()))
        return _RANDOM.choice([(first, second), (second, first)]), len(waiting)

    def tally(self, choices: Sequence[Choice]) -> Tally[Candidate] | None:
        """Two candidates meet once for each prompt and seed: a later choice replaces an earlier one."""
        names = {run_id: run.name for run in self.runs for run_id in run.ids}
        names |= {run.record.id: run.name for run in self.runs}  # An original keeps its id beside its copy.

        def candidate(side: Contestant) -> Candidate:
            return Candidate(names[side.run_id], side.step, side.strength)

        results = {}
        for choice in choices:
            first, second = map(candidate, choice.ranked)
            if first != second and first in self.candidates and second in self.candidates:
                meeting = (repr(choice.prompt), choice.left.seed, frozenset((first, second)))
                results[meeting] = (first, second, choice.preferred is None)
        return tally_of(self.candidates, results.values()) if results else None

    def _pairs(self) -> Iterator[Pair]:
        """The samples of a pair have one prompt, and differ either in their candidate or in their seed."""
        steps = dict.fromkeys((candidate.run, candidate.step) for candidate in self.candidates)
        runs = {run.name: run for run in self.runs}
        samples, _ = load_samples((runs[name], step) for name, step in steps)

        def shared(sample: Sample) -> object:
            variant = sample.seed if self.between == "checkpoints" else Candidate.of(sample)
            return sample.subject, variant, posixpath.splitext(sample.key)[1]

        taking_part = (
            sample for sample in samples if sample.file and Candidate.of(sample) in self.candidates
        )
        for alike in grouped(taking_part, shared).values():
            for first, second in itertools.combinations(alike, 2):
                if clip_of(first) != clip_of(second):
                    yield first, second


def _rivals(pair: Pair) -> frozenset[Candidate]:
    return frozenset(map(Candidate.of, pair))


def _candidates(sampled: SampledRun) -> list[Candidate]:
    grid = sampled.run.record.spec.validation.grid
    strengths = sorted({prompt.strength for row in grid for prompt in row if prompt.strength is not None})
    return [
        Candidate(sampled.run.name, step, strength)
        for step in sampled.steps
        for strength in (strengths if step and strengths else [1.0])
    ]


def _usual(runs: Sequence[SampledRun], between: Between) -> list[Candidate]:
    """Of one run, a few steps. Of several, or between seeds, each run's recommended step or else its last."""
    usual = []
    for sampled in (sampled for sampled in runs if sampled.steps):
        steps = [sampled.recommended or sampled.steps[-1]]
        if len(runs) == 1 and between == "checkpoints":
            trained = sampled.steps[1:] if len(sampled.steps) > 2 and not sampled.steps[0] else sampled.steps
            steps = spread(trained, _USUAL_CANDIDATES, including=sampled.recommended)
        by_step = grouped(_candidates(sampled), lambda candidate: candidate.step)
        usual += [min(by_step[step], key=lambda candidate: abs(candidate.strength - 1)) for step in steps]
    return usual
