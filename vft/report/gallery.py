"""The validation samples as a table, with a row for each prompt and seed, and a column for each step."""

import base64
import contextlib
import itertools
import mimetypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from vft.report.full_files import Linker, from_the_output
from vft.runs import paths, record_files
from vft.runs.manifests import RenderedSample, SamplesManifest, StoredFile
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.runs.scores import Scores, load_scores
from vft.spec.rendering import Prompt, Rendering
from vft.store import Missing, Store

Item = TypeVar("Item")

_MOST_COLUMNS = 8
_MOST_ROWS = 24


@dataclass(frozen=True)
class Cell:
    source: str | None = None
    """A data URL."""
    link: str | None = None
    """The relative URL of the full-size file."""
    problem: str | None = None
    scores: Scores | None = None
    is_outdated: bool = False
    """Whether it was rendered with other settings than the run has now."""


@dataclass(frozen=True)
class Table:
    steps: list[int]
    steps_left_out: int
    rows: list[tuple[Prompt, list[Cell]]]
    rows_left_out: int


class Gallery:
    """Builds the table. It remembers the last one's previews, so that a refresh fetches only new ones."""

    def __init__(self, output: Store, linker: Linker = from_the_output) -> None:
        self._output = output
        self._linker = linker
        self._sources: dict[StoredFile, str] = {}

    def table(self, run: Run, recommended: int | None) -> Table:
        grid = run.spec.validation.grid
        every = record_files.committed(self._output, paths.SAMPLES)
        steps = spread(every, _MOST_COLUMNS, including=recommended)
        prompts = shown_prompts(grid)
        known, self._sources = self._sources, {}
        columns = [self.column(step, prompts, run.rendering_at(step), known) for step in steps]
        rows = [(prompt, [column[row] for column in columns]) for row, prompt in enumerate(prompts)]
        return Table(steps, len(every) - len(steps), rows, sum(map(len, grid)) - len(rows))

    def column(
        self, step: int, prompts: Sequence[Prompt], rendering: Rendering, known: Mapping[StoredFile, str] = {}
    ) -> list[Cell]:
        """A cell for each prompt. `known` has previews that need not be read again."""
        folder = paths.samples(step)

        def place(prompt: Prompt) -> str:
            return repr(prompt if step else prompt.but(strength=None))  # The base model has no strength.

        def cell(sample: RenderedSample | None) -> Cell:
            if not (sample and sample.file and (file := sample.preview)):
                return Cell(problem=sample.problem if sample else None)
            self._sources[file] = known.get(file) or _data_url(file.path, file.read(self._output, folder))
            link = self._linker(self._output, folder, sample.file)
            return Cell(
                self._sources[file], link, scores=scores.get(sample.file.path), is_outdated=is_outdated
            )

        with contextlib.suppress(Damaged, Missing):  # They may be being rendered anew.
            manifest = record_files.load(self._output, f"{folder}/{paths.MANIFEST}", SamplesManifest)
            is_outdated = manifest.rendering.pipeline_settings != rendering.pipeline_settings
            scores = load_scores(self._output, manifest).samples
            samples = {place(sample.prompt): sample for sample in manifest.samples}
            return [cell(samples.get(place(prompt))) for prompt in prompts]
        return [Cell()] * len(prompts)


def shown_prompts(grid: Sequence[Sequence[Prompt]]) -> list[Prompt]:
    """Every prompt, each with as many of its seeds and strengths as a page has room for."""
    each = max(_MOST_ROWS // max(len(grid), 1), 1)
    return list(itertools.chain.from_iterable(spread(variants, each) for variants in grid))


def spread(items: Sequence[Item], most: int, *, including: Item | None = None) -> list[Item]:
    """The first, the last, and some at even distances between, of which `including` replaces the nearest."""
    places = {round(column * (len(items) - 1) / max(most - 1, 1)) for column in range(most)}
    if including in items and (wanted := items.index(including)) not in places:
        places.remove(min(sorted(places)[1:-1], key=lambda place: abs(place - wanted)))
        places.add(wanted)
    return [item for place, item in enumerate(items) if place in places]


def _data_url(path: str, content: bytes) -> str:
    return f"data:{mimetypes.guess_type(path)[0]};base64,{base64.b64encode(content).decode()}"
