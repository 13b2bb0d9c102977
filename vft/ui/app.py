"""Puts the application together from its screens."""

from importlib import resources
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from vft.client.browsing.prefix import Prefix
from vft.ui import choosing, footage, run_list, run_page, samples
from vft.ui.errors import explain_errors
from vft.ui.guard import Access, Guard
from vft.ui.memory import Memory

_ROUTERS = (run_list.router, run_page.router, samples.router, choosing.router, footage.router)


def create_app(prefix: Prefix, access: Access) -> ASGIApp:
    # A trace of a request would have the token.
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.prefix = prefix
    app.state.access = access
    app.state.memory = Memory(prefix)
    explain_errors(app)
    for router in _ROUTERS:
        app.include_router(router)
    app.add_api_route("/plotly.js", _plotly)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return Guard(app, access)


def _plotly() -> FileResponse:
    file = resources.files("plotly") / "package_data" / "plotly.min.js"
    return FileResponse(str(file), headers={"Cache-Control": "private, max-age=86400"})
