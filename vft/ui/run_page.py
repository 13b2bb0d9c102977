"""The screen of a run, or of several."""

import collections
import math
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from vft.client.browsing.charts import SCORES, charts_of
from vft.client.browsing.overview import Measured, Overview
from vft.client.browsing.shown_run import read_each
from vft.protocol.stages import Stage
from vft.report.comparison import unranked
from vft.runs.kept_logs import read_lines
from vft.runs.log_choice import LogChoice
from vft.spec.chosen import Settings, differing_choices
from vft.ui.memory import ServerMemory
from vft.ui.pages import RunNames, ServedPrefix, page

router = APIRouter()

_LOG_LINES = 1000


@router.get("/run")
def show_run(request: Request, prefix: ServedPrefix, memory: ServerMemory, run: RunNames) -> Response:
    overviews, problems = read_each(prefix, run, lambda shown: Overview.of(shown, memory.curves))
    records = [overview.shown.record for overview in overviews]
    measures = {
        overview.shown.title: overview.curves.evaluated[-1].held_out_measure
        for overview in overviews
        if overview.curves.evaluated
    }
    return page(
        request,
        "run.html.jinja",
        overviews=overviews,
        problems=[*problems, *(problem for overview in overviews for problem in overview.problems)],
        warnings=list(unranked(measures).values()),
        settings=differing_choices([Settings.of(record.spec, record.defaults) for record in records]),
        score_names=SCORES,
        stages=list(Stage),
    )


@router.get("/run/charts")
def get_charts(
    prefix: ServedPrefix, memory: ServerMemory, run: RunNames, start: float = 0, end: float = math.inf
) -> Response:
    measured, _ = read_each(prefix, run, lambda shown: Measured.of(shown, memory.curves))
    return JSONResponse(list(map(asdict, charts_of(measured, start, end))))


@router.get("/run/log")
def get_log(
    prefix: ServedPrefix, run: str, stage: Stage | None = None, failed: bool = False, pod: int | None = None
) -> dict[str, object]:
    output = prefix.output(run)
    log = LogChoice(output).choose(failed=failed, stage=stage, index=pod)
    lines = collections.deque(read_lines(output, log, follow=False), _LOG_LINES)
    cut = (
        f" These are its last {_LOG_LINES:,} lines; vft logs prints all." if len(lines) == _LOG_LINES else ""
    )
    return {"about": f"The log of {log.stage} pod {log.index}.{cut}", "lines": list(lines)}
