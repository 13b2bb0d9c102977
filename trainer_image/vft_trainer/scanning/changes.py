"""Tells whether the data of a sealed run has changed since."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vft.dataset_report import Problem
from vft.errors import Stale, Unavailable, UserError
from vft.formatting import counted
from vft.runfiles import Run
from vft.store import OpenStore
from vft_trainer.cache.inventory import Inventory
from vft_trainer.data.example import Example
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning.dataset_scan import find_examples
from vft_trainer.scanning.preparation import Preparation


class PresentData:
    """The data as it is now. It keeps only hashes, so that the sealed examples have room beside it."""

    def __init__(self, run: Run, open_store: OpenStore, scratch: Path, progress: ProgressReporter) -> None:
        self._run = run
        self._is_of_first_release = run.rules.order == "byBucket" and not run.spec.train.parent
        self._contents: Mapping[str, int] = {}
        self._unprepared: set[str] = set()
        """Files that are new, or whose analyses or captions have been collected. They cannot be compared."""
        self._failure: str | None = None
        try:
            preparation = Preparation(run, open_store(run.spec.storage.cache))
            examples, _ = find_examples(run, open_store, scratch, progress, preparation)
            sets = run.spec.data.all_sets
            uncaptioned = (
                sets[each.set_index].place(each.target.media.path) for each in preparation.examples_to_caption
            )
            self._unprepared = preparation.unanalyzed_paths.union(uncaptioned)
            inventory = Inventory(run, open_store(run.spec.storage.cache))
            examples = inventory.list_missing_entries(inventory.with_combined_entries(examples), {}).examples
            self._contents = self._hashed(examples)
        except (UserError, Unavailable, Stale) as error:  # The run itself needs only its cache.
            self._failure = str(error)[:300]

    def warning(self, sealed: Iterable[Example], problems: Iterable[Problem]) -> str | None:
        """How it differs from the sealed examples, beside which `problems` were found."""
        if self._failure:
            return f"the data can no longer be read as it was when this run was sealed: {self._failure}"
        before = self._hashed(sealed)
        now = {**self._contents, **{path: before.get(path, 0) for path in self._unprepared}}
        added = now.keys() - before.keys()
        if self._is_of_first_release:  # An older release rejected files that are usable now.
            added -= {problem.path for problem in problems}
        changes = {
            "added": added,
            "changed": {path for path, content in before.items() if now.get(path, content) != content},
            "gone or unusable": before.keys() - now.keys(),
        }
        found = [
            f"{counted(len(paths), 'clip')} {how}, such as {min(paths)[:200]}"
            for how, paths in changes.items()
            if paths
        ]
        if not found:
            return None
        return (
            f"the data has changed since this run was sealed ({'; '.join(found)});"
            " it keeps the examples that it had, and a fork of it (train.from) or a new run would use the new"
        )

    def _hashed(self, examples: Iterable[Example]) -> dict[str, int]:
        """By file, what is trained on. An older release cut and captioned it differently."""
        sets = self._run.spec.data.all_sets
        contents: dict[str, int] = {}
        for example in examples:
            media = example.target.media
            path = sets[example.set_index].place(media.path)
            if self._is_of_first_release:
                contents[path] = hash((media.identity, media.offset))
                continue
            conditions = sorted(each.media.identity for each in example.conditions.values() if each.media)
            content = (media.identity, media.offset, example.target.start, *conditions, *example.captions)
            contents[path] = contents.get(path, 0) + hash((*content, example.weight, example.repeats))
        return contents
