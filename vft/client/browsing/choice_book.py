"""Saves each choice as it is made, and reads them all back."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from vft.client.browsing.prefix import Prefix
from vft.client.browsing.samples import Sample
from vft.client.browsing.shown_run import ShownRun
from vft.client.browsing.sources import condition_file, conditions_of
from vft.common.errors import Stale, UserError
from vft.common.prefetch import prefetched
from vft.runs import choices, paths, record_files
from vft.runs.choices import Choice, Contestant, Side
from vft.runs.record_files import Damaged
from vft.store import Entry, Missing, Store

Pair = tuple[Sample, Sample]
"""The left sample and the right one."""

_READS_AT_ONCE = 16
_COLUMNS = {"image": "first_frame", "last_image": "last_frame"}
"""The column of a prompt's field in a table, where the two have different names."""


@dataclass(frozen=True)
class Chosen:
    choices: list[Choice]
    """From the oldest."""
    problems: list[str]


class ChoiceBook:
    """A choice between two runs is kept with the one whose name comes first."""

    def __init__(self, prefix: Prefix) -> None:
        self._prefix = prefix
        self._known: dict[tuple[str, str], Choice] = {}

    def read(self, runs: Sequence[ShownRun]) -> Chosen:
        """The choices whose samples are both from these runs."""
        files = [
            (folder, entry)
            for folder in map(folder_of, runs)
            for entry in folder.list(choices.RECORDS)
            if choices.RECORD_FILES.fullmatch(entry.key)
        ]
        found = list(prefetched(lambda file: self._load(*file), files, ahead=_READS_AT_ONCE))
        ids = {run_id for run in runs for run_id in run.ids}
        intact = (choice for choice in found if isinstance(choice, Choice))
        ours = (choice for choice in intact if {choice.left.run_id, choice.right.run_id} <= ids)
        return Chosen(
            sorted(ours, key=lambda choice: choice.made_at),
            [str(error) for error in found if isinstance(error, Damaged)],
        )

    def save(self, name: str, pair: Pair, preferred: Side | None) -> None:
        """The record comes last, so every choice has its clips. Only one tab knows the name."""
        contents = list(map(_content_of, pair))
        folder = _folder_for(pair)
        choices.mark(folder)
        left, right = (
            Contestant(
                run_id=sample.run.record.id,
                step=sample.step,
                strength=sample.strength,
                seed=sample.seed,
                clip=choices.keep_clip(folder, content, sample.key),
            )
            for sample, content in zip(pair, contents, strict=True)
        )
        choice = Choice(
            made_at=datetime.now(UTC),
            prompt=pair[0].prompt.but(seed=None, strength=None),
            left=left,
            right=right,
            preferred=preferred,
            conditions=self._keep_conditions(folder, pair),
        )
        folder.write(choices.record_key(name), record_files.to_json(choice))

    def take_back(self, name: str, pair: Pair) -> None:
        _folder_for(pair).delete(choices.record_key(name))

    def _load(self, folder: Store, entry: Entry) -> Choice | Damaged | None:
        version = (folder.url(entry.key), entry.stamp)
        try:
            with contextlib.suppress(Missing):  # Another tab has just taken it back.
                if version not in self._known:
                    self._known[version] = record_files.load(folder, entry.key, Choice)
        except Damaged as error:
            return error
        return self._known.get(version)

    def _keep_conditions(self, folder: Store, pair: Pair) -> dict[str, str] | None:
        """None if a file is gone or has changed, or if the two runs had different files under its name."""
        run, other = (sample.run for sample in pair)
        is_edit = run.record.model.task == "imageEdit"
        kept: dict[str, str] = {}
        for condition in conditions_of(pair[0].prompt):
            if condition.field == "video":  # Training takes that from each clip itself.
                continue
            location = condition.location
            if run.record.prompt_files.get(location) != other.record.prompt_files.get(location):
                return None
            try:
                store, key = condition_file(self._prefix, run, location)
                content = store.read(key)
            except (Stale, UserError):
                return None
            column = _COLUMNS.get(condition.field, condition.field)
            if condition.field == "references" or (is_edit and condition.field == "image"):
                column = f"reference_{sum(name.startswith('reference_') for name in kept)}"
            kept[column] = choices.keep_clip(folder, content, key)
        return kept


def folder_of(run: ShownRun) -> Store:
    return run.output.within(choices.FOLDER)


def clip_of(sample: Sample) -> str:
    """The key that the sample's copy has, or would have."""
    assert sample.file
    return choices.clip_key(sample.file.sha256, sample.file.path)


def _folder_for(pair: Pair) -> Store:
    return folder_of(min((sample.run for sample in pair), key=lambda run: run.name))


def _content_of(sample: Sample) -> bytes:
    assert sample.file
    try:
        return sample.file.read(sample.run.output, paths.samples(sample.step))
    except (Damaged, Missing):  # Their messages would name the step.
        raise Stale("one of the two samples is gone, damaged or rendered anew; skip this pair") from None
