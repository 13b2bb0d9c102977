"""A window of some footage: as its scan has listed it, and as it is after its edits."""

from dataclasses import dataclass, replace
from enum import StrEnum

from vft.common.records import Record
from vft.runs.footage_edits import WindowEdits

LEFT_OUT_BY_AN_EDIT = "was left out by you"


class WindowState(StrEnum):
    KEPT = "kept"
    LEFT_OUT = "leftOut"
    """The scan has left it out for what it shows, or an edit has."""
    REJECTED = "rejected"
    """The scan or the encoder could not use it, or its file is missing."""


@dataclass(frozen=True, slots=True)
class ListedWindow:
    id: str
    """It stays the same in a later scan of the footage, and so do the window's edits."""
    name: str
    """Its set, its file and its start, as messages give them: `archive: a.mp4#t=2.5`."""
    namesakes: int
    """How many earlier windows have the same name, as when a table lists a clip twice."""
    set_index: int
    state: WindowState
    reason: str | None = None
    """Why it is not kept. It continues a sentence that starts with the window's name."""
    example: str | None = None
    """Its row in the list of examples as JSON, without the captions. The scan keeps none of what it drops."""
    captions: tuple[str, ...] = ()
    bucket: str | None = None
    is_held_out: bool = False
    has_edited_captions: bool = False
    """Whether its captions are as someone typed them, and so may lack the trigger word."""
    lacks_caption: bool = False
    """Whether the scan has rejected a whole clip for having no caption."""
    further_examples: tuple[str, ...] = ()
    """The other windows of such a clip once it is brought back, in the form of `example`."""

    def with_example_from(self, edits: WindowEdits) -> "ListedWindow":
        """The window as an edit has brought it back, unless a later scan has found another fault in it."""
        found = edits.recovered
        if not found or not (self.state is WindowState.LEFT_OUT or self.reason == found.reason):
            return self
        kept = replace(
            self, state=WindowState.KEPT, reason=None, further_examples=tuple(found.further_examples)
        )
        return replace(kept, example=found.example, captions=tuple(found.captions), bucket=found.bucket)

    def after(self, edits: WindowEdits) -> "ListedWindow":
        window = self.with_example_from(edits)
        if edits.is_left_out and window.state is WindowState.KEPT:
            window = replace(window, state=WindowState.LEFT_OUT, reason=LEFT_OUT_BY_AN_EDIT)
        return (
            replace(window, captions=edits.captions, has_edited_captions=True) if edits.captions else window
        )


class ExampleFacts(Record):
    """What a window is to the model."""

    path: str
    is_in_shard: bool
    """Whether its file is a member of a tar shard, which a table cannot name."""
    start: float
    """Seconds into its file."""
    frames: int
    bucket: str
    crop: str | None
    conditions: dict[str, str | None]
    """The file of each role, or None for a condition that is taken from the window itself."""
    has_sound: bool
    """Whether sound is trained with it."""
    preferred_to: str | None
    """The file of a pair's rejected clip."""
    has_mirror: bool
    group: str
    weight: float
    repeats: int


class Window(Record):
    id: str
    name: str
    state: WindowState
    reason: str | None
    """Why it is not kept. It continues a sentence that starts with the window's name."""
    captions: list[str]
    """Each draw takes one. The scan's have their trigger word, and edited ones get it in the saved table."""
    scanned_captions: list[str]
    """The captions without any edit."""
    captions_version: int
    """The number of the edit that last set the captions, or 0."""
    trigger_word: str | None
    is_held_out: bool
    is_edited: bool
    """Whether it differs from what the scan has listed."""
    edits: int
    """How many edits it has had, the undone ones included."""
    facts: ExampleFacts | None
    """None for a window that the scan has dropped, until it is brought back."""
    further_windows: int = 0
    """How many other windows came back with it, if its clip had no caption. They share its edits."""


class WindowPage(Record):
    windows: list[Window]
    offset: int
    """How many of the windows that were asked for come before these."""
    total: int
    counts: dict[str, int]
    """For each choice of `show`, how many windows it has with this search, set and bucket."""
    buckets: list[str]
    """The buckets of all the footage."""
    sets: list[str]
    """The names of the sets, if the job has `data.sets`."""
    fps: float
    version: int
    """The number of the newest edit."""
    notes: list[str]


class SavedTable(Record):
    name: str
    """The name of its file."""
    rows: int
    settings: dict[str, str]
    """What the set needs in order to train on the table, by the spec's names. `source` is the table."""
    outdated: list[str]
    """The set's settings that must then be removed."""


class SavedTables(Record):
    tables: list[SavedTable]
    """One for each set that has a kept window."""
    emptied_sets: list[str]
    """The sets that have no kept window, and must be removed from the job."""
    version: int
    """The number of the newest edit that the tables have."""


@dataclass(frozen=True)
class Playable:
    """A picture or a video that any browser shows."""

    content: bytes

    @property
    def media_type(self) -> str:
        if self.content.startswith(b"\x89PNG"):
            return "image/png"
        return "image/jpeg" if self.content.startswith(b"\xff\xd8") else "video/mp4"
