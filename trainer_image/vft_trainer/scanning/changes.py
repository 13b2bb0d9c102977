"""Tells whether the data of a sealed run has changed since."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vft.common.errors import Stale, Unavailable, UserError
from vft.common.formatting import counted
from vft.runs.dataset_report import DatasetReport
from vft.runs.run_record import Run
from vft.spec.trigger import TRIGGER_MARK, with_plain_marks
from vft_trainer.cache.inventory import Inventory
from vft_trainer.data.example import Example
from vft_trainer.data.source import media_root
from vft_trainer.decoding.media import Media
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.dataset_scan import find_examples


def _file_hash(media: Media) -> int:
    return hash((media.identity, media.offset))


def _without_leading_trigger(example: Example, trigger_word: str | None) -> Example:
    """Where the word goes in a caption is the scan's choice, and no change in the user's files."""
    if not trigger_word:
        return example
    word = " ".join(trigger_word.split())

    def stripped(text: str) -> str:
        text = with_plain_marks(text).replace(TRIGGER_MARK, word)
        while text.startswith(f"{word} "):
            text = text.removeprefix(f"{word} ")
        return text

    first, *others = (replace(caption, text=stripped(caption.text)) for caption in example.captions)
    return replace(example, caption=first.text, other_captions=tuple(others))


class _Contents:
    """Hashes of a dataset's examples, by the names that messages give their files."""

    def __init__(self, run: Run, examples: Iterable[Example]) -> None:
        self.files: dict[str, int] = {}
        self.windows: dict[tuple[str, float], int] = collections.defaultdict(int)
        sets = run.spec.data.all_sets
        for example in examples:
            path = sets[example.set_index].place(example.target.media.path)
            self.files[path] = _file_hash(example.target.media)
            if "captions" not in run.read_differently:
                written = _without_leading_trigger(example, sets[example.set_index].trigger_word)
                self.windows[path, example.target.start] += written.content_hash()

    def are_the_same_as(self, other: "_Contents") -> bool:
        """Whatever the files are called."""
        pairs = ((self.files, other.files), (self.windows, other.windows))
        return all(sorted(ours.values()) == sorted(theirs.values()) for ours, theirs in pairs)


class PresentData:
    """The data as it is now. It keeps only hashes, so that the sealed examples have room beside it."""

    def __init__(self, run: Run, workspace: Workspace) -> None:
        self._run = run
        self._workspace = workspace
        self._contents = _Contents(run, ())
        self._unprepared: set[str] = set()
        """Files that are new, or whose analyses or captions were collected: their windows are unknown."""
        self.failure: str | None = None
        """Why the data cannot be read. The run itself needs only its cache."""
        try:
            self._read()
        except (UserError, Unavailable, Stale) as error:
            self.failure = f"the data can no longer be read as it was when this run was sealed: {error}"[:370]

    def _read(self) -> None:
        run = self._run
        cache = self._workspace.open_store(run.spec.storage.cache)
        examples, _, preparation = find_examples(run, self._workspace)
        self._contents = _Contents(run, Inventory(run, cache).list_missing_entries(examples, {}).examples)
        sets = run.spec.data.all_sets
        uncaptioned = (
            (example.set_index, example.target.media) for example in preparation.examples_to_caption
        )
        unanalyzed = ((file.set_index, file.media) for file in preparation.files_to_analyze.values())
        self._unprepared.update(preparation.unanalyzed_paths)
        for set_index, media in (*uncaptioned, *unanalyzed):
            path = sets[set_index].place(media.path)
            self._unprepared.add(path)
            self._contents.files[path] = _file_hash(media)

    def changes(self, sealed: Sequence[Example], report: DatasetReport) -> str | None:
        """Says how the data differs from the sealed examples, which the `report` is of."""
        if self.failure:
            return None
        before, now = _Contents(self._run, sealed), self._contents
        if not self._unprepared and before.are_the_same_as(now):
            return None
        added = (now.files.keys() | self._unprepared) - before.files.keys()
        gone = before.files.keys() - now.files.keys() - self._unprepared
        changed = {path for path, content in before.files.items() if now.files.get(path, content) != content}
        changed |= {
            path
            for (path, start), content in before.windows.items()
            if path not in self._unprepared and now.windows.get((path, start), content) != content
        }
        if self._unprepared or "windows" in self._run.read_differently:
            # Which windows a file gives may differ through no change of the user's.
            unused = (*report.problems, *report.left_out_windows)
            added -= {problem.path.partition("#t=")[0] for problem in unused}
            gone = self._deleted(gone, sealed)
        else:
            changed |= {path for path, _ in before.windows.keys() ^ now.windows.keys()} - added - gone
        found = [
            f"{counted(len(paths), 'clip')} {how}, such as {min(paths)[:200]}"
            for how, paths in {"added": added, "changed": changed, "gone or unusable": gone}.items()
            if paths
        ]
        return f"the data has changed since this run was sealed ({'; '.join(found)})" if found else None

    def _deleted(self, paths: set[str], sealed: Sequence[Example]) -> set[str]:
        """The files of sealed examples that are no longer in their set's store."""
        deleted: set[str] = set()
        for index, data in enumerate(self._run.spec.data.all_sets):
            media = (example.target.media for example in sealed if example.set_index == index)
            keys = {path: file.key for file in media if (path := data.place(file.path)) in paths}
            present = self._workspace.open_store(media_root(data)).present(keys.values())
            deleted.update(path for path, key in keys.items() if key not in present)
        return deleted
