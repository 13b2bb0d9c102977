"""Choices as a table that `train.preference` trains on."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass

from vft.client.browsing.choice_book import folder_of
from vft.client.browsing.shown_run import ShownRun
from vft.common.errors import UserError
from vft.common.spreadsheet import as_text
from vft.runs import choices
from vft.runs.choices import Choice
from vft.store import Store

_MARK_OF_ESCAPED_CELLS = "window_shape"
"""A scan takes the apostrophes of `as_text` away only in a table that has this column, which may be empty."""


@dataclass(frozen=True)
class ChoiceTable:
    location: str
    pairs: int
    left_out: int
    """How many choices are not in it because a file of theirs could not be read."""


def write_table(runs: Sequence[ShownRun], chosen: Sequence[Choice]) -> ChoiceTable:
    """Writes a row for the latest choice between each two clips, beside copies of all that it names."""
    latest = {frozenset((choice.left.clip, choice.right.clip)): choice for choice in chosen}
    decided = [choice for choice in latest.values() if choice.preferred]
    folder, *others = map(folder_of, sorted(runs, key=lambda run: run.name))
    at_hand = _gathered({key for choice in decided for key in _files(choice).values()}, folder, others)
    rows = [
        _files(choice) | {"caption": _caption(choice.prompt.text)}
        for choice in decided
        if choice.conditions is not None and at_hand.issuperset(_files(choice).values())
    ]
    if not rows:
        reason = (
            "their clips or conditions could not be read" if decided else "no sample has been preferred yet"
        )
        raise UserError(f"there are no pairs for a table: {reason}")
    choices.mark(folder)
    return ChoiceTable(
        folder.url(choices.keep_table(folder, _as_csv(rows))), len(rows), len(decided) - len(rows)
    )


def _caption(text: str) -> str:
    """A scan may read a cell in brackets as a list of captions, so such text becomes a list's one item."""
    caption = " ".join(text.split())
    return json.dumps([caption], ensure_ascii=False) if caption.startswith(("[", "(")) else caption


def _files(choice: Choice) -> dict[str, str]:
    preferred, other = choice.ranked
    return {"chosen": preferred.clip, "rejected": other.clip} | (choice.conditions or {})


def _gathered(keys: set[str], folder: Store, others: Sequence[Store]) -> set[str]:
    """Copies the clips that only other runs have into the folder, and gives those that are then there."""
    keys = set(filter(choices.FILES.fullmatch, keys))
    present = folder.present(keys)
    for other in others:
        for key in other.present(keys - present):
            folder.create(key, other.read(key))
            present.add(key)
    return present


def _as_csv(rows: Sequence[dict[str, str]]) -> bytes:
    escaped = [{column: as_text(cell) for column, cell in row.items()} for row in rows]
    columns = list(dict.fromkeys(["chosen", "rejected", "caption", *(name for row in rows for name in row)]))
    text = io.StringIO()
    writer = csv.DictWriter(
        text, columns if escaped == rows else [*columns, _MARK_OF_ESCAPED_CELLS], quoting=csv.QUOTE_ALL
    )
    writer.writeheader()
    writer.writerows(escaped)
    return text.getvalue().encode("utf-8-sig")  # Without that mark, Excel reads another encoding.
