"""The validation samples as a table, with a row for each prompt and a column for each step."""

import base64
import contextlib
import mimetypes
from dataclasses import dataclass

from vft.runs import paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest, StoredFile
from vft.runs.record_files import Damaged
from vft.spec.rendering import Prompt
from vft.store import Missing, Store

_MOST_COLUMNS = 8


@dataclass(frozen=True)
class Cell:
    source: str | None = None
    """A data URL."""
    problem: str | None = None


@dataclass(frozen=True)
class Table:
    steps: list[int]
    steps_left_out: int
    rows: list[tuple[Prompt, list[Cell]]]


class Gallery:
    """Builds the table. It remembers the last one's previews, so that a refresh fetches only new ones."""

    def __init__(self, output: Store) -> None:
        self._output = output
        self._sources: dict[StoredFile, str] = {}

    def table(self, prompts: list[Prompt]) -> Table:
        every = record_files.committed(self._output, paths.SAMPLES)
        steps = spread(every, _MOST_COLUMNS)
        known, self._sources = self._sources, {}
        columns = [self._column(step, known) for step in steps]
        rows = [(prompt, [column.get(repr(prompt), Cell()) for column in columns]) for prompt in prompts]
        return Table(steps, len(every) - len(steps), rows)

    def cells(self, step: int) -> dict[str, Cell]:
        """By the `repr` of their prompts."""
        return self._column(step, self._sources)

    def _column(self, step: int, known: dict[StoredFile, str]) -> dict[str, Cell]:
        folder = paths.samples(step)

        def cell(sample: RenderedSample) -> Cell:
            if (file := sample.preview) is None:
                return Cell(problem=sample.problem)
            self._sources[file] = known.get(file) or _data_url(file.path, file.read(self._output, folder))
            return Cell(self._sources[file])

        with contextlib.suppress(Damaged, Missing):  # They may be being rendered anew.
            manifest = record_files.load(self._output, f"{folder}/{paths.MANIFEST}", SamplesManifest)
            return {repr(sample.prompt): cell(sample) for sample in manifest.samples}
        return {}


def spread(steps: list[int], most: int) -> list[int]:
    """The first, the last, and some at even distances between."""
    places = {round(column * (len(steps) - 1) / (most - 1)) for column in range(most)}
    return [step for place, step in enumerate(steps) if place in places]


def _data_url(path: str, content: bytes) -> str:
    return f"data:{mimetypes.guess_type(path)[0]};base64,{base64.b64encode(content).decode()}"
