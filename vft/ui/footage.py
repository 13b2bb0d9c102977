"""The screen Footage. A request names a run and a window, and never a file."""

import functools
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response

from vft.client.browsing.prefix import Prefix
from vft.client.footage import Footage
from vft.common.records import Record
from vft.runs.footage_edits import Edit
from vft.runs.footage_index import Show
from vft.runs.footage_scan import find_places
from vft.runs.footage_windows import SavedTables, Window, WindowPage
from vft.ui.files import made_media
from vft.ui.pages import RunNames, ServedPrefix, page

router = APIRouter(prefix="/footage")

_MOST_OPEN = 8


class CaptionChange(Record):
    text: str | None
    """A caption on each line, or None to go back to those of the scan."""
    replacing: int


class Decision(Record):
    is_kept: bool


@functools.lru_cache(_MOST_OPEN)
def _opened(prefix: Prefix, run: str) -> Footage:
    return Footage(prefix.output(run), endpoint=prefix.storage.endpoint)


def _footage(prefix: ServedPrefix, run: str) -> Footage:
    return _opened(prefix, run)


NamedFootage = Annotated[Footage, Depends(_footage)]


@router.get("")
def show_footage(request: Request, prefix: ServedPrefix, run: RunNames) -> Response:
    """Shows the footage of the first run that is named, or of the only one. Otherwise it offers a choice."""
    places = [] if run else find_places(prefix.store)
    if not run and len(places) != 1:
        return page(request, "footage_places.html.jinja", places=places)
    name = run[0] if run else places[0].name
    # The other screens are offered only for runs.
    runs = [] if _opened(prefix, name).is_prepared else run or [name]
    return page(request, "footage.html.jinja", name=name, runs=runs, is_chosen=bool(run))


@router.get("/windows")
def list_windows(
    footage: NamedFootage,
    search: str = "",
    show: Show = "all",
    set_name: Annotated[str | None, Query(alias="set")] = None,
    bucket: str | None = None,
    offset: int = 0,
    after: str | None = None,
) -> WindowPage:
    return footage.windows(
        search=search, show=show, set_name=set_name, bucket=bucket, offset=offset, after=after
    )


@router.get("/window")
def get_window(footage: NamedFootage, window: str) -> Window:
    return footage.window(window)


@router.get("/measures")
def get_measures(footage: NamedFootage, window: str) -> dict[str, float]:
    return footage.measures(window)


@router.get("/history", response_model_exclude={"__all__": {"recovered"}})
def get_history(footage: NamedFootage, window: str) -> list[Edit]:
    return footage.history(window)


@router.get("/thumbnail")
def get_thumbnail(request: Request, footage: NamedFootage, window: str) -> Response:
    picture = footage.thumbnail(window)
    return made_media(request, picture.content, picture.media_type)


@router.get("/clip")
def get_clip(request: Request, footage: NamedFootage, window: str, view: str | None = None) -> Response:
    clip = footage.clip(window, view)
    return made_media(request, clip.content, clip.media_type)


@router.post("/captions")
def set_captions(footage: NamedFootage, window: str, change: CaptionChange) -> Window:
    return footage.set_captions(window, change.text, replacing=change.replacing)


@router.post("/keep")
def keep_or_leave_out(footage: NamedFootage, window: str, decision: Decision) -> Window:
    return footage.bring_back(window) if decision.is_kept else footage.leave_out(window)


@router.post("/tables")
def save_tables(footage: NamedFootage) -> SavedTables:
    return footage.save_tables()


@router.get("/table")
def download_table(footage: NamedFootage, name: str) -> Response:
    content = footage.read_table(name)
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    return Response(content, headers=headers, media_type="text/csv")
