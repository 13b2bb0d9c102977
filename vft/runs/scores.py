"""The scores of a step's samples, as `samples/step-N/scores.json` keeps them."""

from typing import Literal

from vft.common.records import Record, Versioned
from vft.runs import paths, record_files
from vft.runs.manifests import SamplesManifest
from vft.store import Store

Fault = Literal["frozen", "flickering", "blurred", "unlike", "copy", "leak"]


class Scores(Record):
    """One video's scores. A score is unset where it does not apply, or where its scorer failed."""

    motion: float | None = None
    """How much moves in it. It is 0 for a frozen clip."""
    flicker: float | None = None
    sharpness: float | None = None
    drift: float | None = None
    """For a prompt without the trigger: how far its sample is from the base model's."""
    likeness: float | None = None
    """How like the footage it is. Higher is better."""
    adherence: float | None = None
    """How well it follows its prompt, from 0 to 1."""
    nearest: str | None = None
    """The training window that is most like it."""
    similarity: float | None = None
    """How like that window it is."""
    faults: list[Fault] = []
    """The checks that it fails."""


class StepScores(Versioned):
    samples: dict[str, Scores]
    """By the checksum of each sample's file."""
    footage: Scores = Scores()
    """What is usual in the run's own footage."""
    problems: list[str] = []
    """A sentence for each scorer that failed."""


def load_scores(output: Store, manifest: SamplesManifest) -> StepScores:
    """The scores of the manifest's samples, by the paths of their files."""
    stored = record_files.find_intact(output, f"{paths.samples(manifest.step)}/{paths.SCORES}", StepScores)
    stored = stored or StepScores(samples={})
    files = (sample.file for sample in manifest.samples if sample.file)
    return stored.but(
        samples={file.path: stored.samples[file.sha256] for file in files if file.sha256 in stored.samples}
    )
