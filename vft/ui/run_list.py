"""The screen Runs."""

from fastapi import APIRouter, Request, Response

from vft.client.browsing.run_rows import rows_of
from vft.report.comparison import MOST_RUNS
from vft.ui.memory import ServerMemory
from vft.ui.pages import ServedPrefix, page

router = APIRouter()


@router.get("/")
def show_runs(request: Request) -> Response:
    return page(request, "runs.html.jinja", most_runs=MOST_RUNS)


@router.get("/runs")
def list_runs(prefix: ServedPrefix, memory: ServerMemory) -> dict[str, object]:
    """It has no rows until the store has been read once."""
    snapshot = memory.runs.snapshot()
    rows = rows_of(snapshot.listing, prefix).to_dict() if snapshot.listing else {}
    return rows | {"problem": snapshot.problem}
