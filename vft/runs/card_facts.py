"""What an export's model card is made from. Its manifest keeps these, so that the card can be made again."""

from typing import Any

from vft.common.records import Record
from vft.runs.record_files import RelativePath


class Usage(Record):
    """Python that loads an export into its stock pipeline. Only the trainer can write it."""

    preamble: str
    """The imports, and any functions that `loading` calls."""
    loading: str
    """The lines that expect `base`, and leave `pipeline` and `settings`. Files have their usual names."""
    call: str
    in_comfyui: str | None = None
    """How to sample there, if the usual settings would be wrong."""
    licence_note: str | None = None
    """Markdown that points to the base model's licence, if that is an unusual one."""


class ShownSample(Record):
    path: RelativePath
    """Its file in the export's folder."""
    prompt: str
    seed: int
    strength: float
    is_checked: bool
    """Whether it was compared with the footage. One that was found to be a copy is never shown."""
    has_conditions: bool
    """Whether it was rendered from a picture or a video of the user's, which it then shows."""
    is_caption: bool = False
    """Whether its prompt is a caption of the footage."""


class ScoreRow(Record):
    """The mean scores of the samples of one strength."""

    strength: float | None = None
    """Unset for the base model."""
    means: dict[str, float]
    intervals: dict[str, tuple[float, float]] = {}
    rejected_for: list[str] = []


class Evidence(Record):
    """What a run has found out about an export, which it can do only after committing it."""

    samples: list[ShownSample] = []
    copies: int = 0
    """How many of the step's samples are copies of the footage."""
    has_stacked_loras: bool = False
    """Whether the samples were rendered with other LoRAs beside this one."""
    scores: list[ScoreRow] = []
    recommended_strength: float | None = None
    """Set if the verdict recommends this step."""


class CardFacts(Record):
    name: str
    """The name of the run, or of the conversion."""
    family: str
    usage: Usage
    settings: dict[str, Any] = {}
    """The `data` and `train` settings with which it was trained."""
    converted_from: list[str] = []
    """A phrase for each LoRA from which `vft convert` made it."""
    conversion_error: float | None = None
    """How far the conversion is from the sum of those LoRAs, relative to that sum."""
    converted_from_a_copier: bool = False
    """Whether one of those LoRAs has rendered copies of its footage."""
    evidence: Evidence | None = None
    license: str | None = None

    @property
    def has_copied_footage(self) -> bool:
        return self.converted_from_a_copier or bool(self.evidence and self.evidence.copies)
