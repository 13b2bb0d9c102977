"""The screen Runs."""

from fastapi import APIRouter, Request, Response

from vft.ui.pages import page

router = APIRouter()


@router.get("/")
def show_runs(request: Request) -> Response:
    return page(request, "base.html.jinja")
