"""`choices/` in a run's output: what viewers chose between samples, with copies of all that they saw.

Each choice is a file of its own, so two viewers cannot overwrite each other. The folder is the viewers' work
and not the run's, so its names are not among the run's own, and `vft delete` keeps it.
"""

import hashlib
import posixpath
import re
from typing import Literal

from pydantic import AwareDatetime

from vft.common.records import Record, Versioned
from vft.runs import record_files
from vft.runs.record_files import RelativePath
from vft.spec.rendering import Prompt
from vft.store import Store
from vft.store.base import exists

FOLDER = "choices"
MARKER = "vft-choices.json"
RECORDS = "records"
_CLIPS = "clips"
RECORD_FILES = re.compile(rf"{RECORDS}/[0-9a-f]{{32}}\.json")
FILES = re.compile(
    rf"{re.escape(MARKER)}|{RECORD_FILES.pattern}|{_CLIPS}/[0-9a-f]{{64}}\.\w+|pairs-[0-9a-f]{{12}}\.csv"
)
"""The names of all that is written within the folder."""

Side = Literal["left", "right"]


class Marker(Versioned):
    """Tells a scan that the clips beside it are no footage."""

    holds: str = "blind choices"


class Contestant(Record):
    """One of the two samples of a choice."""

    run_id: str
    step: int
    strength: float
    seed: int
    clip: RelativePath
    """The sample's copy within the folder, named after its content."""


class Choice(Versioned):
    made_at: AwareDatetime
    prompt: Prompt
    """It has no seed and no strength, which each side has for itself."""
    left: Contestant
    right: Contestant
    preferred: Side | None = None
    """Unset if the viewer preferred neither."""
    conditions: dict[str, RelativePath] | None = None
    """The copy of each of the prompt's files, by its column in a table. Unset if one could not be read."""

    @property
    def ranked(self) -> tuple[Contestant, Contestant]:
        """The preferred side and the other. In a tie the order means nothing."""
        return (self.right, self.left) if self.preferred == "right" else (self.left, self.right)


def record_key(name: str) -> str:
    return f"{RECORDS}/{name}.json"


def clip_key(sha256: str, name: str) -> str:
    return f"{_CLIPS}/{sha256}{posixpath.splitext(name)[1].lower()}"


def mark(folder: Store) -> None:
    folder.create(MARKER, record_files.to_json(Marker()))


def keep_clip(folder: Store, content: bytes, name: str) -> str:
    """Stores a file once, however many choices have it, and gives its key."""
    key = clip_key(hashlib.sha256(content).hexdigest(), name)
    if not exists(folder, key):
        folder.create(key, content)
    return key


def keep_table(folder: Store, content: bytes) -> str:
    """Stores a table under a name of its own, so that one which a run trains on is never changed."""
    key = f"pairs-{hashlib.sha256(content).hexdigest()[:12]}.csv"
    while not folder.create(key, content) and folder.read(key) != content:  # A user has edited that one.
        key = f"pairs-{hashlib.sha256(key.encode()).hexdigest()[:12]}.csv"
    return key
