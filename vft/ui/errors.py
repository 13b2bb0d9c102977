"""Turns every failure into a message: a page for the browser, and JSON for a script."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from vft.common.errors import ExplainedError, Stale, Unavailable
from vft.common.formatting import first_line, safe_to_show
from vft.store import Missing
from vft.store.confined import OutsideError
from vft.ui.pages import page

_STATUSES = {OutsideError: 403, Missing: 404, Stale: 409, Unavailable: 503, ExplainedError: 400}


def explain_errors(app: FastAPI) -> None:
    for kind in (ExplainedError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _answer)


def _answer(request: Request, error: Exception) -> Response:
    status, message = _explained(error)
    if "text/html" in request.headers.get("accept", ""):
        return page(request, "error.html.jinja", status=status, message=message)
    return JSONResponse({"message": message}, status)


def _explained(error: Exception) -> tuple[int, str]:
    match error:
        case ExplainedError():
            return next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
        case HTTPException():
            return error.status_code, "There is no such page." if error.status_code == 404 else error.detail
        case RequestValidationError():
            problems = (f"{problem['loc'][:2][-1]}: {problem['msg']}" for problem in error.errors())
            return 422, safe_to_show(f"The request is not valid ({'; '.join(problems)}).")
    return 500, safe_to_show(f"vft ui has failed ({first_line(error)}). Its terminal has the details.")
