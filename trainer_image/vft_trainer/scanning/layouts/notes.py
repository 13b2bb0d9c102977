"""What the reading of a dataset has left unused, and what it may have misread."""

import collections
from dataclasses import dataclass, field

from vft.runs.dataset_report import UnusedFiles
from vft_trainer.decoding.media import extension

_MOST_LISTED = 20
"""The most notes that are listed of a kind. A dataset may have an index in each of thousands of folders."""

_Kind = tuple[str, str | None]
"""The kind of a file that is passed over: its extension, or else which of our outputs it is."""


def escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@dataclass
class Notes:
    unused_columns: dict[str, None] = field(default_factory=dict)
    """In the order in which they were met."""
    unused_indexes: list[str] = field(default_factory=list)
    _places: dict[str, str] = field(default_factory=dict)
    _warnings: collections.Counter[str] = field(default_factory=collections.Counter)
    _examples: dict[_Kind, str] = field(default_factory=dict)
    _files: collections.Counter[_Kind] = field(default_factory=collections.Counter)

    def warn(self, place: str, doubt: str) -> None:
        """Notes a doubt about a place. The same doubt about further places is only counted."""
        self._places.setdefault(doubt, place)
        self._warnings[doubt] += 1

    def pass_over(self, path: str, *, ours: str | None = None) -> None:
        """`ours` says what the file is, if one of our commands wrote it."""
        kind = ("" if ours else extension(path), ours)
        self._examples[kind] = min(path, self._examples.get(kind, path))
        self._files[kind] += 1

    def warnings(self) -> list[str]:
        return [
            escape_surrogates(
                f"{self._places[doubt]}{f' (and {count - 1:,} more)' if count > 1 else ''} {doubt}"
            )
            for doubt, count in self._warnings.most_common(_MOST_LISTED)
        ]

    def unused_files(self) -> list[UnusedFiles]:
        """The commonest kinds of a user's files, and then each kind of ours."""
        kinds = [kind for kind, _ in self._files.most_common()]
        shown = [kind for kind in kinds if not kind[1]][:_MOST_LISTED] + [kind for kind in kinds if kind[1]]
        return [
            UnusedFiles(
                extension=escape_surrogates(extension(self._examples[kind])),
                count=self._files[kind],
                example=escape_surrogates(self._examples[kind]),
                ours=kind[1],
            )
            for kind in shown
        ]
