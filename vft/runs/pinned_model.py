"""The exact files of the model, the captioner and the scoring models that a run uses."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from vft.common.records import Record
from vft.runs.record_files import RelativePath
from vft.spec.model import TaskName


class ModelFile(Record):
    path: RelativePath
    size: int
    identity: str
    stamp: str | None = None
    """The store's stamp when the identity was found. While that stays, the file is not hashed again."""
    location: str | None = None
    """Where it is, if that is neither the model's source nor the Hub."""

    @property
    def is_of_weights(self) -> bool:
        """Whether it has weights, or is an index of files that have."""
        return ".safetensors" in self.path


class PinnedFiles(Record):
    commit: str | None = None
    """Set for Hub models, whose files are then read from their mirror in the cache."""
    fingerprint: str
    files: list[ModelFile]
    spare_files: list[ModelFile] = []
    """Weights in an encoder's folder that no loader reads. They are never fetched, but cache keys cover an
    encoder's whole folder."""
    subfolders: dict[str, str] = {}
    """The source's folder for each component that is not loaded from the folder of its own name."""

    @property
    def unpinned_files(self) -> list[ModelFile]:
        """The files that no `commit` pins, and that may therefore change."""
        return [file for file in self.files if file.location or not self.commit]

    def files_of(self, components: Iterable[str], *, with_spare: bool = False) -> list[ModelFile]:
        folders = tuple(f"{component}/" for component in components)
        files = self.files + self.spare_files if with_spare else self.files
        return [file for file in files if file.path.startswith(folders)]

    def source_path(self, file: ModelFile) -> str:
        """Where the model's source has the file."""
        component, _, name = file.path.partition("/")
        return f"{self.subfolders.get(component, component)}/{name}"


CAPTIONER = "captioner"
"""The one component of a captioner's files."""

FEATURE_MODEL, PROMPT_MODEL = "featureModel", "promptModel"
"""The models that score samples, by their fields. Each name is also its model's one component."""


class ScoringModel(PinnedFiles):
    source: str


class PinnedModel(PinnedFiles):
    """Exactly which files the run trains from."""

    family: str
    task: TaskName
    has_plain_captions: bool = False
    """Whether the run's captions are encoded without the `variant` that the family's text encoder has."""
    denoiser: str
    """The folder of the one that is trained."""
    second_denoiser: str | None = None
    """With `model.expert: both`."""
    configs: dict[str, dict[str, Any]]

    @property
    def denoisers(self) -> list[str]:
        return [self.denoiser, *filter(None, [self.second_denoiser])]


class PinnedLora(Record):
    """Exactly which files a frozen LoRA has, and how strongly it is applied."""

    source: str
    strength: float
    fingerprint: str
    """Covers its files' content, the component that each is for, and its strength, but no file's name."""
    files: list[ModelFile]
    """Each has a `location`. Its `path` is that of a peft adapter in the folder of its component."""


class JoinedAdapter(Record):
    """A frozen LoRA that is part of an export. It has no address, so it can be published."""

    name: str
    strength: float
    trigger_words: list[str] = []
    checksums: dict[str, str]
    """The SHA-256 of its file for each component, by which a later run knows it."""

    def times(self, strength: float) -> "JoinedAdapter":
        return self.but(strength=self.strength * strength)


class PinnedAdapter(PinnedLora):
    """One of `model.adapters`, as the first scan found it. Later stages read the run's copy of its files."""

    checksums: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]
    """The SHA-256 of each file, by its `path`. The copy is named after it."""
    training_only: bool
    ranks: dict[str, int] = {}
    """For each component, the largest rank that it adds to a layer of the export."""
    joined: list[JoinedAdapter] = []
    """What the export gets from it: this LoRA, and any that were joined into it when it was exported."""


def added_rank(adapters: Iterable[PinnedAdapter]) -> int:
    """By how much these adapters raise the rank of an export. Those of different experts do not add up."""
    ranks = sum((Counter(adapter.ranks) for adapter in adapters), Counter[str]())
    return max(ranks.values(), default=0)
