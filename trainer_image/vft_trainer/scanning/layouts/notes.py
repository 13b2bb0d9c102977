"""What the reading of a dataset has left unused, and what it may have misread."""

import collections
from dataclasses import dataclass, field

from vft.dataset_report import UnusedFiles
from vft_trainer.decoding.media import extension

_MOST_LISTED = 20
"""Of each kind of note. A dataset may have an index in each of thousands of folders."""


def escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


@dataclass
class Notes:
    unused_columns: dict[str, None] = field(default_factory=dict)
    """In the order in which they were met."""
    unused_indexes: list[str] = field(default_factory=list)
    _places: dict[str, str] = field(default_factory=dict)
    _warnings: collections.Counter[str] = field(default_factory=collections.Counter)
    _examples: dict[str, str] = field(default_factory=dict)
    _files: collections.Counter[str] = field(default_factory=collections.Counter)

    def warn(self, place: str, doubt: str) -> None:
        """The same doubt about further places is only counted."""
        self._places.setdefault(doubt, place)
        self._warnings[doubt] += 1

    def pass_over(self, path: str) -> None:
        kind = extension(path)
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
        return [
            UnusedFiles(
                extension=escape_surrogates(kind),
                count=count,
                example=escape_surrogates(self._examples[kind]),
            )
            for kind, count in self._files.most_common(_MOST_LISTED)
        ]
