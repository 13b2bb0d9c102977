"""The files outside a run's output that belong to a sample: its conditions, and its nearest window."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from vft.client.browsing.prefix import Prefix
from vft.client.browsing.shown_run import ShownRun
from vft.common.errors import Stale
from vft.spec.rendering import Prompt
from vft.store import Missing, Store, split
from vft.store.base import exists
from vft.store.confined import OutsideError, checked_key, confined

_NOUNS = {
    "image": "Picture",
    "last_image": "Last frame",
    "video": "Given video",
    "control_video": "Control video",
    "control_mask": "Control mask",
    "references": "Reference",
}
_WINDOW = re.compile(r"(?P<key>.*?)(#t=(?P<start>\d+(\.\d+)?(e-\d+)?))?", re.DOTALL)
_NAMES_A_FILE = re.compile(r".*\.(csv|tsv|jsonl?|parquet|txt|tar|mp4|m4v|mov|mkv|webm)", re.IGNORECASE)


@dataclass(frozen=True)
class Condition:
    field: str
    location: str

    @property
    def noun(self) -> str:
        return _NOUNS[self.field]


@dataclass(frozen=True)
class Window:
    """A training window, as a sample's scores name it."""

    key: str
    start: float

    @classmethod
    def named(cls, nearest: str) -> "Window":
        parts = _WINDOW.fullmatch(nearest)
        assert parts
        return cls(parts["key"], float(parts["start"] or 0))


def conditions_of(prompt: Prompt) -> Iterator[Condition]:
    for field, value in prompt.model_dump(include=set(_NOUNS), exclude_none=True, by_alias=False).items():
        yield from (Condition(field, location) for location in ([value] if isinstance(value, str) else value))


def condition_file(prefix: Prefix, run: ShownRun, location: str) -> tuple[Store, str]:
    """A file that a prompt names, if it has the very content that the run's scan pinned.

    So a run.json cannot have a file served by merely naming it.
    """
    if location not in run.record.prompt_files:
        raise OutsideError(f"{location} is not one of the files that the prompts of {run.title} name")
    folder, key = split(run.located(location))
    store = prefix.open(folder)
    if store.identity(key, store.stat(key).stamp) != run.record.prompt_files[location]:
        raise Stale(f"{location} has changed since {run.title} was scanned")
    return store, key


def footage_file(prefix: Prefix, run: ShownRun, key: str) -> tuple[Store, str]:
    """A file of the run's footage. Scores do not name its set, so only one set may have such a file."""
    roots = set()
    for data_set in run.record.spec.data.all_sets:
        folder, name = posixpath.split(data_set.source)
        if data_set.video_root or folder == "s3:" or not _NAMES_A_FILE.fullmatch(name):
            roots.add(run.located(data_set.video_root or data_set.source))
        else:
            roots.add(run.located(folder or "."))
    stores = [store for store in map(confined, map(prefix.open, roots)) if exists(store, checked_key(key))]
    if len(stores) != 1:
        raise Missing(f"{key} is in {'several' if stores else 'none'} of the sets of {run.title}")
    return stores[0], key
