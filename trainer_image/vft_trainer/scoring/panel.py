"""Makes a run's scorers, and turns a failure of one into a sentence."""

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from vft.common.errors import ExplainedError, Interrupted, UserError
from vft.common.formatting import first_line
from vft.runs.pinned_model import FEATURE_MODEL, PROMPT_MODEL, ScoringModel
from vft.runs.scores import PIXELS, ScorerResults, Scores
from vft.spec.scoring import Scoring
from vft_trainer.models.image_model import ImageModel
from vft_trainer.scoring.feature_scorer import FeatureScorer
from vft_trainer.scoring.footage import Footage
from vft_trainer.scoring.pixel_scorer import PixelScorer
from vft_trainer.scoring.prompt_scorer import PromptScorer
from vft_trainer.scoring.scorer import Scorer, Video

_SCORES = {
    PIXELS: "motion, flicker, sharpness and drift",
    FEATURE_MODEL: "likeness and copies",
    PROMPT_MODEL: "adherence",
}


@dataclass(frozen=True)
class Panel:
    footage: Footage
    settings: Scoring
    models: Mapping[str, ScoringModel]
    folder_of: Callable[[str], Path]
    """Brings the model of that name onto this machine."""
    device: torch.device

    def score(self, name: str, batches: Iterable[Mapping[str, Video]]) -> Iterator[ScorerResults]:
        """Gives the named scorer's results for each batch, under the batch's keys, and then frees its model.

        A video on which it fails gets no scores, and the results say why.
        """
        scorer = None
        usual = Scores()
        failures: list[str] = []
        with _noting_failure(name, failures):
            scorer = self._load(name)
            usual = scorer.usual()
        for videos in batches:
            scores = dict.fromkeys(videos, Scores())
            problems = list(failures)
            if scorer:
                for key, video in videos.items():
                    with _noting_failure(name, problems):
                        scores[key] = scorer.score(video)
            if name != PROMPT_MODEL:
                problems += self.footage.problems()
            yield ScorerResults(samples=scores, footage=usual, problems=problems)
        del scorer
        gc.collect()  # A model has cycles, and the next one needs its memory.

    def _load(self, name: str) -> Scorer:
        if name == PIXELS:
            return PixelScorer(self.footage)
        if name not in self.models:
            raise UserError(f"the scan could not get the default validation.scoring.{name}")
        if name == FEATURE_MODEL and not self.footage.chosen(1):
            return _Idle()
        folder = self.folder_of(name)
        if name == PROMPT_MODEL:
            return PromptScorer(folder, self.device, self.footage.trigger_words, self.settings.class_word)
        model = ImageModel(folder, self.device)
        return FeatureScorer(self.footage, model, self.models[name], self.settings.max_windows)


class _Idle:
    """Stands in for the feature model in a run on prompts alone, which has no footage to be like."""

    def score(self, video: Video) -> Scores:
        return Scores()

    def usual(self) -> Scores:
        return Scores()


@contextlib.contextmanager
def _noting_failure(name: str, problems: list[str]) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        raise
    except Exception as error:
        kind = "" if isinstance(error, ExplainedError) else f"{type(error).__name__}: "
        if (problem := f"scoring {_SCORES[name]} failed: {kind}{first_line(error)}") not in problems:
            problems.append(problem)
