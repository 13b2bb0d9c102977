"""The screen Samples, and the files that it plays."""

import math
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from vft.client.browsing.charts import SCORES
from vft.client.browsing.sample_grid import Across, StepChoice, View, grid_of
from vft.client.browsing.samples import SampledRun
from vft.client.browsing.shown_run import ShownRun, read_each
from vft.client.browsing.sources import Window, condition_file, conditions_of, footage_file
from vft.runs import paths
from vft.store.confined import checked_key
from vft.ui.files import media_type_of, stored_media
from vft.ui.pages import RunNames, ServedPrefix, page

router = APIRouter()

_MOST_CELLS = 24
"""So many samples play at once, and further rows are on the next page."""


@router.get("/samples")
def show_samples(
    request: Request,
    prefix: ServedPrefix,
    run: RunNames,
    step: Annotated[list[int], Query(default_factory=list)],
    across: Across | None = None,
    at: StepChoice = "last",
    seed: int | None = None,
    strength: float | None = None,
    page_number: Annotated[int, Query(alias="page", ge=1)] = 1,
) -> Response:
    runs, problems = read_each(prefix, run, SampledRun.of)
    view = View(across or ("run" if len(runs) > 1 else "step"), step, at, seed, strength)
    grid = grid_of(runs, view)
    rows_a_page = max(_MOST_CELLS // max(len(grid.headings), 1), 1)
    pages = max(math.ceil(len(grid.rows) / rows_a_page), 1)
    page_number = min(page_number, pages)
    return page(
        request,
        "samples.html.jinja",
        sampled=runs,
        view=view,
        grid=grid,
        rows=grid.rows[(page_number - 1) * rows_a_page : page_number * rows_a_page],
        page_number=page_number,
        pages=pages,
        all_steps=_steps_of(runs),
        problems=[*problems, *(problem for sampled in runs for problem in sampled.problems), *grid.problems],
        score_names=SCORES,
        conditions_of=conditions_of,
        window_named=Window.named,
        media_type_of=media_type_of,
    )


@router.get("/samples/steps")
def list_steps(prefix: ServedPrefix, run: RunNames) -> list[int]:
    return _steps_of(read_each(prefix, run, SampledRun.of)[0])


@router.get("/samples/file")
def get_sample(request: Request, prefix: ServedPrefix, run: str, step: int, file: str) -> Response:
    return stored_media(request, prefix.output(run), f"{paths.samples(step)}/{checked_key(file)}")


@router.get("/samples/condition")
def get_condition(request: Request, prefix: ServedPrefix, run: str, location: str) -> Response:
    return stored_media(request, *condition_file(prefix, ShownRun.open(prefix, run), location))


@router.get("/samples/footage")
def get_footage(request: Request, prefix: ServedPrefix, run: str, file: str) -> Response:
    return stored_media(request, *footage_file(prefix, ShownRun.open(prefix, run), file))


def _steps_of(runs: list[SampledRun]) -> list[int]:
    return sorted({step for sampled in runs for step in sampled.steps})
